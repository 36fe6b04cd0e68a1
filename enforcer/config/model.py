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

    def __bool__(self) -> bool:
        return bool(self.user or self.command or self.env)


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


@dataclass(frozen=True, slots=True)
class Settings:
    """Those that concern the daemon, and not the policy."""

    cgroup: str | None = None
    bpf: bool = True
    protect: tuple[str, ...] = ()
    max_priority: int = 0
    history_path: str = "/var/lib/enforcer/history.db"
    keep_s: float = 90 * 86400
    keep_attempts: int = 1_000_000


@dataclass(frozen=True, slots=True)
class Config:
    files: tuple[str, ...]
    rules: Rules
    settings: Settings
    pools: dict[str, Size | None]
    defaults: TaskClass
    classes: tuple[TaskClass, ...]
