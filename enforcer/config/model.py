"""What the limit files say, once read."""

from dataclasses import dataclass, field

from enforcer.policy.model import Rules
from enforcer.units import Size


@dataclass(frozen=True, slots=True)
class Match:
    """Shell-style patterns. Each condition that is given must hold; any of its patterns will do."""

    user: tuple[str, ...] = ()
    command: tuple[str, ...] = ()
    env: tuple[tuple[str, tuple[str, ...]], ...] = ()
    kind: tuple[str, ...] = ()
    parent: tuple[str, ...] = ()
    unit: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.user or self.command or self.env or self.kind or self.parent or self.unit)


@dataclass(frozen=True, slots=True)
class TaskClass:
    name: str = ""
    match: Match = field(default_factory=Match)
    pool: str | None = None
    memory: Size | None = None
    max: Size | None = None
    overboard: float | None = None
    priority: int = 0
    swap: Size = field(default_factory=Size)
    stop_signal: int = 15
    grace_s: float = 0
    #: None follows the host.
    observe: bool | None = None


@dataclass(frozen=True, slots=True)
class AdoptRule:
    name: str
    match: Match = field(default_factory=Match)
    scheduler: str | None = None
    pool: str | None = None
    #: Templates, filled from the process's environment.
    memory: str | None = None
    kind: str | None = None
    task: str | None = None
    user: str | None = None
    in_place: str | None = None
    members: str = ""


@dataclass(frozen=True, slots=True)
class Settings:
    """Those that concern the daemon, and not the policy."""

    cgroup: str | None = None
    bpf: bool = True
    observe: bool = False
    protect: tuple[str, ...] = ()
    max_priority: int = 0
    history_path: str = "/var/lib/enforcer/history.db"
    keep_s: float = 90 * 86400
    keep_attempts: int = 1_000_000
    on_warning: str | None = None
    on_kill: str | None = None
    on_stuck: str | None = None
    on_host_full: str | None = None
    on_host_free: str | None = None
    hook_timeout_s: float = 60


@dataclass(frozen=True, slots=True)
class Config:
    files: tuple[str, ...]
    rules: Rules
    settings: Settings
    pools: dict[str, Size | None]
    defaults: TaskClass
    classes: tuple[TaskClass, ...]
    adopt: tuple[AdoptRule, ...]
    #: Observe everything, whatever the files say.
    dry_run: bool = False

    @property
    def default_pool(self) -> str:
        return self.defaults.pool or (
            "default" if "default" in self.pools else next(iter(self.pools))
        )

    def observes(self, class_name: str) -> bool:
        own = next(
            (each for each in self.classes if each.name == class_name), self.defaults
        ).observe
        return self.dry_run or (self.settings.observe if own is None else own)
