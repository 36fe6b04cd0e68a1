"""Turns the policy's leak warning into one that names the process."""

from collections.abc import Callable
from functools import partial

from enforcer import explanation
from enforcer.daemon import log, views
from enforcer.daemon.controller import Controller
from enforcer.daemon.handle import Handle
from enforcer.kernel import process
from enforcer.kernel.cgroup import Cgroup
from enforcer.policy.leaks import LEAST_GROWTH
from enforcer.policy.model import Do
from enforcer.protocol import Message

#: Growing tasks have their processes sized this many times in a leak window.
CENSUSES, KEPT = 25, 4
MOST_PROCESSES = 64


def _census(cgroup: Cgroup) -> dict[int, int]:
    sizes = sorted(((process.private_bytes(pid), pid) for pid in cgroup.pids()), reverse=True)
    return {pid: size for size, pid in sizes[:MOST_PROCESSES]}


def _culprit(cgroup: Cgroup, earlier: list[dict[int, int]]) -> Message | None:
    """The one that has grown most since the oldest census; a newcomer, since its first."""
    now = _census(cgroup)

    def growth(pid: int) -> tuple[int, int]:
        before = next((sizes[pid] for sizes in earlier if pid in sizes), now[pid])
        return now[pid] - before, now[pid]

    pid = max(now, key=growth, default=None)
    return None if pid is None else {"pid": pid, "name": process.name(pid), "bytes": now[pid]}


class LeakReporter:
    def __init__(self, controller: Controller, on_warning: Callable[[Message], None]) -> None:
        self._controller, self._on_warning = controller, on_warning
        self._census_at = 0.0
        controller.on_action.append(self._on_action)
        controller.after_step.append(self._take_census)

    def _take_census(self, now: float) -> None:
        if now < self._census_at:
            return
        self._census_at = now + self._controller.config.rules.leak_window_s / CENSUSES
        for handle in self._controller.handles.values():
            if (
                handle.cage
                and abs(handle.task.demand - handle.census_demand) >= LEAST_GROWTH // KEPT
            ):
                handle.census_demand = handle.task.demand
                self._controller.chores.ask(
                    partial(_census, handle.cage.cgroup), partial(_keep, handle)
                )

    def _on_action(self, do: Do, handle: Handle) -> None:
        if do is Do.WARN and handle.cage:
            work = partial(_culprit, handle.cage.cgroup, list(handle.censuses))
            self._controller.chores.ask(work, partial(self._warn, handle))

    def _warn(self, handle: Handle, culprit: Message | Exception | None) -> None:
        task = handle.task
        if task.leak is None or handle.receipt:
            return
        handle.leak = {
            "bytes_per_s": round(task.leak.bytes_per_s),
            "seconds_left": round(self._controller.governor.room_for(task) / task.leak.bytes_per_s),
            "process": None if isinstance(culprit, Exception) else culprit,
        }
        log.counters["leak_warnings"] += 1
        self._controller.journal.note("leak", handle, why=explanation.leak(handle.leak))
        self._on_warning(views.live(handle))


def _keep(handle: Handle, sizes: dict[int, int] | Exception) -> None:
    if not isinstance(sizes, Exception):
        handle.censuses = [*handle.censuses[1 - KEPT :], sizes]
