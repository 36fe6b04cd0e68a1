"""What the controller needs from either source of wakes."""

from collections.abc import Callable
from typing import Protocol

from enforcer.kernel.cgroup import Cgroup


class Watch(Protocol):
    """On one task's or one pool's cgroup."""

    def note(self) -> None:
        """Call just before reading the cgroup: the next `arm` counts from this moment."""

    def arm(self, demand: int, line: int, usage_line: int | None = None, reserved: int = 0) -> None:
        """Asks for one wake, when the demand has gone from `demand` to `line`."""

    def raised(self, old_grant: int) -> None:
        """The task's grant has been raised."""

    def doom(self) -> None:
        """Keeps each process of the task from making another move."""

    def spare(self) -> None:
        """The cgroup holds processes that are not the task's: never kill in the kernel."""

    def end_leader_with(self, pid: int, number: int) -> None:
        """The signal for the task's leader, should the last line get to it first."""

    def hit_last_line(self) -> bool: ...

    def peak(self) -> int:
        """The most that the task has held between readings; 0 if that is not known."""

    def counts(self) -> dict[str, int]: ...

    def close(self) -> None: ...


class Sensor(Protocol):
    tier: str
    #: What the guard must hold to keep the last line alive; the shared map comes first.
    fds: list[int]
    #: The ids of the tasks that have asked for attention. The controller empties it.
    woken: set[str]

    def watch_pool(self, cgroup: Cgroup) -> Watch: ...

    def watch_task(self, cgroup: Cgroup, pool: Watch, task_id: str) -> Watch: ...

    def watch_enclosure(self, cgroup: Cgroup) -> None: ...

    def watch_execs(self, on_exec: Callable[[int, int], None] | None) -> None:
        """Calls back with the pid and a key for its parent; with 0 if events were lost."""

    def ignore_children(self, parent_key: int) -> None: ...

    def scan(self) -> list[tuple[str, int | None, int]]:
        """Each task whose memory has moved: its id, a quick guess at its demand, its usage."""

    def arm_host(self, room: int | None) -> None:
        """Asks for one wake when `room` more bytes have been taken since the last scan."""
