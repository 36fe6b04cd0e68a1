"""Kills a runaway that is in no task, where the operator has asked for that."""

import os
import signal
import time
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import partial

from enforcer.daemon import enrol, log
from enforcer.daemon.controller import Controller
from enforcer.kernel import files, process
from enforcer.kernel.cgroup import Cgroup, unless_gone
from enforcer.kernel.process import Process

#: How often the sizes that growth is measured from are taken, while the host is at ease.
BASELINE_S = 30.0
#: Protected only under system accounts, as anyone can take such a name.
FIRST_USER = 1000
SYSTEM_SERVICES = ("systemd*", "init", "sshd*", "dbus-*", "containerd*", "dockerd", "kubelet")


def _outside(pid: int) -> bool:
    with unless_gone():
        return enrol.task_of(pid) is None
    return False


def _sizes(governed: list[Cgroup]) -> dict[int, int]:
    pids = set(process.all_pids()) - {1, os.getpid()}
    pids -= {pid for cgroup in governed for pid in cgroup.pids()}
    return {pid: process.private_bytes(pid) for pid in pids}


class Hunter:
    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        #: The older of the two is used, so that a runaway is never its own baseline.
        self._baselines: list[dict[int, int]] = []
        self._baseline_at = self._hunt_at = 0.0
        self._busy = False
        controller.after_step.append(self._after_step)

    def _after_step(self, now: float) -> None:
        controller, host = self._controller, self._controller.governor.host
        if self._busy or not controller.config.rules.kill_outside or controller.config.observes(""):
            return
        if controller.governor.hunt and now >= self._hunt_at:
            self._busy = True
            protect = controller.config.settings.protect
            work = partial(self._hunt, self._governed(), protect, host.eviction_margin)
            controller.chores.ask(work, self._hunted)
        elif now >= self._baseline_at and not host.near_floor(host.reading.available):
            self._baseline_at = now + BASELINE_S
            controller.chores.do(partial(self._take_baseline, self._governed()))

    def _governed(self) -> list[Cgroup]:
        handles = (each for pool in self._controller.pools.values() for each in pool.elsewhere)
        return [self._controller.site.root, *(each.cage.cgroup for each in handles if each.cage)]

    def _take_baseline(self, governed: list[Cgroup]) -> None:
        self._baselines = [*self._baselines[-1:], _sizes(governed)]

    def _hunt(self, governed: list[Cgroup], protect: Sequence[str], least_growth: int) -> bool:
        """Only the one that grew most may die. If that is protected, no other goes in its place."""
        before = self._baselines[0] if self._baselines else {}
        grown = [(size - before.get(pid, 0), pid) for pid, size in _sizes(governed).items()]
        outside = (each for each in sorted(grown, reverse=True) if _outside(each[1]))
        growth, pid = next(outside, (0, 0))
        if growth < least_growth:
            return False
        with unless_gone():
            prey, name = Process(pid), process.name(pid)
            immune = int(files.read(f"/proc/{pid}/oom_score_adj")) == -1000
            if process.status(pid).uid < FIRST_USER:
                protect = (*protect, *SYSTEM_SERVICES)
            if immune or any(fnmatchcase(name, pattern) for pattern in protect):
                return False
            if process.private_bytes(pid) >= least_growth:
                prey.signal(signal.SIGKILL)
                log.counted("kills_outside", "kill_outside", pid=pid, name=name, grew=growth)
                prey.release_memory()
        return True

    def _hunted(self, killed: bool | Exception) -> None:
        self._busy = False
        self._hunt_at = time.monotonic() + 1
        self._controller.governor.host.prey_at_large = killed is True
        self._controller.wake()
        if isinstance(killed, Exception):
            raise killed
