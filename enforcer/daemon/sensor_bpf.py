"""Wakes by the byte, from the programs in bpf/."""

import heapq
import os
from collections.abc import Callable
from typing import cast

from enforcer.daemon import log
from enforcer.daemon.loop import Loop
from enforcer.daemon.sensor import Watch
from enforcer.kernel import bpf, meminfo
from enforcer.kernel.bpf import C
from enforcer.kernel.cgroup import Cgroup
from enforcer.kernel.libc import PAGE
from enforcer.units import KIB, MIB, UNLIMITED

#: A line is at least one charge batch away. Pages under reclaim pass for demand for a moment,
#: so each wake that finds no growth doubles that, up to the larger figure.
LEAST_ROOM, LEAST_ROOM_WHEN_NOISY = 256 * KIB, 16 * MIB
HOST_PID_NAMESPACE = 0xEFFFFFFC


class BpfWatch:
    def __init__(self, sensor: "BpfSensor", slot: int, task_id: str = "") -> None:
        self._sensor = sensor
        self.slot, self.task_id = slot, task_id
        self.shared = sensor.programs.shared.watches[slot]
        self._noted = self._armed_demand = self._wakes = 0
        self._least_room = LEAST_ROOM
        self._spared = False

    def note(self) -> None:
        self._noted = self.shared.demand

    def room(self, demand: int, line: int) -> int:
        """In pages."""
        if demand - self._armed_demand >= MIB:
            self._least_room, self._armed_demand = LEAST_ROOM, demand
        elif self.shared.wakes != self._wakes:
            self._least_room = min(2 * self._least_room, LEAST_ROOM_WHEN_NOISY)
        self._armed_demand = min(self._armed_demand, demand)
        self._wakes = self.shared.wakes
        return max(line - demand, self._least_room) // PAGE

    def arm(self, demand: int, line: int, usage_line: int | None = None, reserved: int = 0) -> None:
        shared = self.shared
        shared.demand_line = self._noted + self.room(demand, line)
        shared.usage_line = (usage_line or UNLIMITED) // PAGE
        # Each CPU charges a batch ahead; the last line must not take that for borrowing.
        if not self._spared:
            shared.reserved = (reserved + self._sensor.precharged) // PAGE if reserved else 0
        shared.armed = 1

    def raised(self, old_grant: int) -> None:
        if self.shared.demand * PAGE > old_grant:
            self._sensor.on_throttled(self.task_id)

    def doom(self) -> None:
        if not self._spared:
            self.shared.doom = self.shared.doom or C.DOOM_ORDERED

    def spare(self) -> None:
        self._spared = True

    def end_leader_with(self, pid: int, number: int) -> None:
        self.shared.leader_signal, self.shared.leader = number, pid

    def hit_last_line(self) -> bool:
        return bool(self.shared.doom == C.DOOM_LAST_LINE)

    def peak(self) -> int:
        # One taken back after it died has been seen only as an empty cgroup.
        return int(self.shared.peak) * PAGE if self.shared.peak * PAGE > LEAST_ROOM else 0

    def counts(self) -> dict[str, int]:
        shared = self.shared
        return {
            "wakes": shared.wakes,
            "limit_hits": shared.limit_hits,
            "reclaimed_bytes": shared.reclaimed * PAGE,
            "stall_us": shared.stall_ns // 1000,
            "oom_kills": shared.oom_kills,
        }

    def close(self) -> None:
        self._sensor.release(self.slot)


class BpfSensor:
    tier = "bpf"

    def __init__(
        self, loop: Loop, wake: Callable[[], None], on_throttled: Callable[[str], None], cpus: int
    ) -> None:
        self.programs = programs = bpf.Programs()
        self.fds = [programs.shared_fd, *programs.link_fds]
        self.woken: set[str] = set()
        self.on_throttled = on_throttled
        self.precharged = cpus * 64 * PAGE
        self._wake = wake
        self._watches: dict[int, BpfWatch] = {}
        self._free: list[int] = []
        self._host = BpfWatch(self, C.HOST_SLOT)
        self._host.shared.kind = C.WATCH_HOST
        programs.shared.nodes = meminfo.numa_nodes()
        programs.shared.slots = C.HOST_SLOT + 1
        self._on_exec: Callable[[int, int], None] | None = None
        if (namespace := os.stat("/proc/self/ns/pid")).st_ino != HOST_PID_NAMESPACE:
            programs.shared.pid_ns_dev = os.major(namespace.st_dev) << 20 | os.minor(
                namespace.st_dev
            )
            programs.shared.pid_ns_ino = namespace.st_ino
        loop.watch(programs.ring_fd, self._on_events)

    def watch_pool(self, cgroup: Cgroup) -> Watch:
        return self._bind(cgroup, C.WATCH_POOL, 0, "")

    def watch_task(self, cgroup: Cgroup, pool: Watch, task_id: str) -> Watch:
        return self._bind(cgroup, C.WATCH_TASK, cast(BpfWatch, pool).slot, task_id)

    def watch_enclosure(self, cgroup: Cgroup) -> None:
        self.programs.call("bind_watch", C.HOST_SLOT, cgroup.fd)

    def watch_execs(self, on_exec: Callable[[int, int], None] | None) -> None:
        self._on_exec = on_exec
        self.programs.shared.ignored = [0] * C.MAX_IGNORED
        self.programs.shared.watch_execs = on_exec is not None

    def ignore_children(self, parent_key: int) -> None:
        self.programs.shared.ignored[parent_key % C.MAX_IGNORED] = parent_key

    def _bind(self, cgroup: Cgroup, kind: int, pool: int, task_id: str) -> BpfWatch:
        shared = self.programs.shared
        slot = heapq.heappop(self._free) if self._free else shared.slots
        watch = self._watches[slot] = BpfWatch(self, slot, task_id)
        shared.slots = max(shared.slots, slot + 1)
        bpf.clear(watch.shared)
        watch.shared.pool, watch.shared.reserved, watch.shared.kind = pool, UNLIMITED, kind
        self.programs.call("bind_watch", slot, cgroup.fd)
        return watch

    def release(self, slot: int) -> None:
        self.programs.call("unbind_watch", slot)
        del self._watches[slot]
        heapq.heappush(self._free, slot)

    def scan(self) -> list[tuple[str, int | None, int]]:
        count = self.programs.call("scan")
        self._host.note()
        changed = [self._watches[slot] for slot in self.programs.shared.changed[0:count]]
        for watch in changed:
            watch.note()
        return [(w.task_id, w.shared.demand * PAGE, w.shared.usage * PAGE) for w in changed]

    def arm_host(self, room: int | None) -> None:
        if room is None:
            self._host.shared.armed = 0
            return
        # BPF's figure drifts from MemAvailable as cache comes and goes, so close in by halves.
        room = max(room // 2 if room > 32 * MIB else room, 2 * MIB)
        shared = self.programs.shared
        shared.available_line = shared.available - room // PAGE
        self._host.arm(0, room)

    def _on_events(self) -> None:
        events = self.programs.events()
        slots = [slot for kind, slot, _ in events if kind != C.EVENT_EXEC]
        execs = [(pid, parent) for kind, pid, parent in events if kind == C.EVENT_EXEC]
        log.counters["wakes"] += len(slots)
        if (dropped := self.programs.shared.dropped) != log.counters["events_dropped"]:
            log.counters["events_dropped"] = dropped
            execs.append((0, 0))
            slots.append(C.HOST_SLOT)
            # An event only ever says "look", so the watches themselves tell what was missed.
            slots += [
                slot
                for slot, watch in self._watches.items()
                if not watch.shared.armed or watch.shared.doom
            ]
        self.woken.update(self._watches[slot].task_id for slot in slots if slot in self._watches)
        if slots:
            self._wake()
        for pid, parent in execs:
            if self._on_exec:
                self._on_exec(pid, parent)
