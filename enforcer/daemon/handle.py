"""All that the daemon holds for one task, beside the policy's view of it."""

from array import array
from collections.abc import Callable
from dataclasses import dataclass, field

from enforcer.daemon.knob import Knob
from enforcer.daemon.sensor import Watch
from enforcer.kernel.cgroup import Cgroup
from enforcer.kernel.process import Process
from enforcer.policy.model import Task
from enforcer.protocol import Message

Listener = Callable[[Message], None]
TIMELINE_POINTS = 128


class Timeline:
    """Demand over a task's life in bounded space: steps merge as it ages, keeping their peaks."""

    __slots__ = ("_points", "_step_ms")

    def __init__(self) -> None:
        self._points = array("q")  # millisecond, bytes, millisecond, bytes, ...
        self._step_ms = 50

    def add(self, age_s: float, demand: int) -> None:
        points, at_ms = self._points, int(age_s * 1000)
        if points and at_ms // self._step_ms == points[-2] // self._step_ms:
            points[-1] = max(points[-1], demand)
        elif not points or demand != points[-1]:
            points.extend((at_ms, demand))
        while len(self._points) > 2 * TIMELINE_POINTS:
            old, self._points = self.points(), array("q")
            self._step_ms *= 2
            for at_s, held in old:
                self.add(at_s, held)

    def points(self) -> list[tuple[float, int]]:
        return [(at / 1000, held) for at, held in zip(*[iter(self._points)] * 2, strict=True)]


@dataclass(slots=True, eq=False)
class Cage:
    """A task's place in the kernel."""

    cgroup: Cgroup
    watch: Watch
    high: Knob
    events_fd: int
    reclaimable_slab: int = 0
    refaulted_pages: int = 0
    marking: bool = False
    #: Shared memory charged to the cgroup that is not held against the task.
    exempt: int = 0


@dataclass(slots=True, eq=False)
class Handle:
    task: Task
    user_name: str
    command: list[str]
    #: Wall-clock time, for people; the policy runs on the monotonic clock.
    submitted: float
    #: The connection that is told how the task fares.
    listener: Listener | None = None
    cage: Cage | None = None
    starting: bool = False
    #: The task ends when its leader does, and is abandoned when its owner does.
    leader: Process | None = None
    owner: Process | None = None
    leader_pid: int | None = None
    owner_pid: int | None = None
    #: The cgroup that its leader came from, and whether it has gone back there.
    origin: str | None = None
    left: bool = False
    #: A client's own name for the work, by which it can ask for the verdict.
    tag: str | None = None
    #: "rule", or the scheduler that the rule names.
    adopted_by: str | None = None
    #: Memory taken before adoption: charged elsewhere, but booked to the task.
    prior: int = 0
    log_path: str | None = None
    stderr_pipe: int | None = None
    stderr_file: int | None = None
    wait_status: int | None = None
    timeline: Timeline = field(default_factory=Timeline)
    #: The top consumers in it and beside it when its verdict fell.
    processes: list[Message] | None = None
    rivals: list[Message] | None = None
    runners_up: list[Message] | None = None
    #: Whether its verdict has been logged, and handed to the kill hook.
    reported: bool = False
    hooked: bool = False
    oom_kills: int = 0
    #: The last forecast, and the sizes of its processes at earlier moments.
    leak: Message | None = None
    censuses: list[dict[int, int]] = field(default_factory=list)
    census_demand: int = 0
    receipt: Message | None = None
    #: Its entry in `inspect`: the figures it was made from, and its JSON for owner and others.
    view: tuple[object, str, str] = ((), "", "")

    def tell(self, event: str, **fields: object) -> None:
        if self.listener:
            self.listener({"event": event, "task": self.task.id, **fields})
