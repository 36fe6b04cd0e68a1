"""A small process that outlives the daemon, and looks after the tasks while it is dead or hung.

It holds the BPF links, so the last line stays. Its arguments are the daemon's token, the
descriptor of the shared map (or -1) and the pools' paths; its standard input is the daemon.
"""

import os
import select
import sys
import time
from contextlib import suppress

from enforcer.daemon import tree
from enforcer.daemon.in_place import tasks_of
from enforcer.kernel import bpf, libc
from enforcer.kernel.cgroup import Cgroup, unless_gone

BEAT, QUIT, RESUMED = b"b", b"q", b"r"
#: The daemon beats at least every 1.35 s.
SILENCE_S = 1.6
ROUND_S = 0.05


class Guard:
    def __init__(self, token: str, shared_fd: int, paths: list[str]) -> None:
        self._token, self._paths = token.encode(), paths
        self._shared = bpf.map_shared(shared_fd) if shared_fd >= 0 else None
        self._seen: dict[int, tuple[bytes, bool]] = {}

    def run(self) -> None:
        while True:
            if not select.select([0], [], [], SILENCE_S)[0]:
                self._stand_in(until=[0])
                if (heard := _hear()) and QUIT not in heard:
                    with suppress(OSError):
                        os.write(0, RESUMED)
            else:
                heard = _hear()
            if QUIT in heard:
                return None
            if not heard:
                return self._stand_in(until=[])

    def _stand_in(self, until: list[int]) -> None:
        self._seen.clear()
        for pool in self._pools():
            tasks = tasks_of(pool)
            for task in tasks:
                tree.let_go(task)
            # The pool's brake comes off last, once the kernel would know whom to take.
            self._mark_borrowers(tasks)
            tree.let_go(pool)
        while True:
            began, pools = time.monotonic(), self._pools()
            self._finish_doomed()
            tasks = [task for pool in pools for task in tasks_of(pool)]
            if not until and not any(task.populated() for task in tasks):
                return
            self._mark_borrowers(tasks)
            if select.select(until, [], [], max(ROUND_S, 4 * (time.monotonic() - began)))[0]:
                return

    def _pools(self) -> list[Cgroup]:
        """Those that no newer daemon has taken over."""
        pools = []
        for path in self._paths:
            with unless_gone():
                if (pool := Cgroup(path)).note("daemon") == self._token:
                    pools.append(pool)
        return pools

    def _mark_borrowers(self, tasks: list[Cgroup]) -> None:
        seen = self._seen
        for task in tasks:
            with unless_gone():
                usage, before = task.read("memory.current"), seen.get(task.id)
                if (before and before[0] == usage) or task.note("observed"):
                    continue
                reserved = task.limit("memory.low") or 0
                borrower = int(usage) > reserved and task.memory().demand > reserved
                if not before or before[1] != borrower:
                    tree.mark(task, borrower)
                seen[task.id] = usage, borrower

    def _finish_doomed(self) -> None:
        """The last line kills the processes that move; the rest of the task goes here."""
        if self._shared is None:
            return
        watches = self._shared.watches[0 : self._shared.slots]
        doomed = {w.cgroup_id: w for w in watches if w.doom and w.kind == bpf.C.WATCH_TASK}
        for path in self._paths if doomed else ():
            with unless_gone():
                for task in Cgroup(path).children():
                    watch = doomed.get(task.id)
                    if watch and watch.doom == bpf.C.DOOM_LAST_LINE:
                        task.set_notice("last_line")
                    if watch and (pids := task.pids()):
                        with unless_gone():
                            if watch.leader in pids:
                                os.kill(watch.leader, watch.leader_signal)
                        task.kill()


def _hear() -> bytes:
    try:
        return os.read(0, 4096)
    except ConnectionError:
        return b""


if __name__ == "__main__":
    guard = Guard(sys.argv[1], int(sys.argv[2]), sys.argv[3:])
    libc.stay_ready(1)
    guard.run()
