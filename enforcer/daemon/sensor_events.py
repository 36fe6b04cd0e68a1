"""Wakes where BPF is forbidden: `memory.events`, and polling that quickens near a line."""

import os
import select
import time
from collections.abc import Callable

from enforcer.daemon import log, netlink
from enforcer.daemon.loop import Alarm, Loop
from enforcer.daemon.sensor import Watch
from enforcer.kernel import files
from enforcer.kernel.cgroup import Cgroup, unless_gone
from enforcer.units import GIB

#: The growth that polling allows for, in bytes a second.
FASTEST_GROWTH = 4 * GIB
SHORTEST_POLL_S, LONGEST_POLL_S = 0.01, 1.0


class EventsWatch:
    def __init__(self, sensor: "EventsSensor", cgroup: Cgroup, task_id: str = "") -> None:
        self._sensor, self.cgroup, self.task_id = sensor, cgroup, task_id
        self.usage = -1
        self._wakes = 0
        self._fd = cgroup.open("memory.events.local")
        sensor.loop.watch(self._fd, self._on_event, select.EPOLLPRI)

    def _on_event(self) -> None:
        try:
            os.pread(self._fd, 512, 0)
        except OSError:
            self._sensor.loop.forget(self._fd)
        self._wakes += 1
        log.counters["wakes"] += 1
        self._sensor.woken.add(self.task_id)
        self._sensor.wake()

    def note(self) -> None:
        """Nothing to note: the grant itself is the line."""

    def arm(self, demand: int, line: int, usage_line: int | None = None, reserved: int = 0) -> None:
        if not self.task_id:
            self._sensor.arm_host(line - demand)

    def raised(self, old_grant: int) -> None:
        with unless_gone():
            if int(self.cgroup.read("memory.current")) > old_grant:
                self._sensor.on_throttled(self.task_id)

    def doom(self) -> None:
        """Only BPF can do this."""

    def spare(self) -> None:
        """There is no last line."""

    def end_leader_with(self, pid: int, number: int) -> None:
        """There is no last line."""

    def hit_last_line(self) -> bool:
        return False

    def peak(self) -> int:
        return 0

    def counts(self) -> dict[str, int]:
        counts = {"wakes": self._wakes}
        with unless_gone():
            events = files.pairs(self.cgroup.read("memory.events"))
            counts["limit_hits"] = int(events[b"high"]) + int(events[b"max"])
            counts["oom_kills"] = int(events[b"oom_kill"])
        return counts

    def close(self) -> None:
        self._sensor.tasks.pop(self.task_id, None)
        self._sensor.loop.forget(self._fd)
        os.close(self._fd)


class EventsSensor:
    tier = "events"

    def __init__(
        self, loop: Loop, wake: Callable[[], None], on_throttled: Callable[[str], None]
    ) -> None:
        self.loop, self.wake, self.on_throttled = loop, wake, on_throttled
        self.fds: list[int] = []
        self.woken: set[str] = set()
        self.tasks: dict[str, EventsWatch] = {}
        self._poll = Alarm(loop, wake)
        self._scan_at = 0.0
        self._listening = False

    def watch_pool(self, cgroup: Cgroup) -> Watch:
        return EventsWatch(self, cgroup)

    def watch_task(self, cgroup: Cgroup, pool: Watch, task_id: str) -> Watch:
        watch = self.tasks[task_id] = EventsWatch(self, cgroup, task_id)
        return watch

    def watch_enclosure(self, cgroup: Cgroup) -> None:
        """Polling covers it."""

    def watch_execs(self, on_exec: Callable[[int, int], None] | None) -> None:
        if on_exec and not self._listening:
            self._listening = True
            netlink.listen(self.loop, on_exec)

    def ignore_children(self, parent_key: int) -> None:
        """The connector has no such filter."""

    def scan(self) -> list[tuple[str, int | None, int]]:
        changed: list[tuple[str, int | None, int]] = []
        if (now := time.monotonic()) < self._scan_at:
            self._poll.within(self._scan_at - now)
            return changed
        # A scan reads every task, so the more there are, the rarer it must be.
        self._scan_at = now + len(self.tasks) / 5000
        for watch in self.tasks.values():
            with unless_gone():
                if (usage := int(watch.cgroup.read("memory.current"))) != watch.usage:
                    watch.usage = usage
                    changed.append((watch.task_id, None, usage))
        return changed

    def arm_host(self, room: int | None) -> None:
        if room is not None and self.tasks and room / FASTEST_GROWTH < LONGEST_POLL_S:
            self._poll.within(max(room / FASTEST_GROWTH, SHORTEST_POLL_S))
