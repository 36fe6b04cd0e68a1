"""The kernel is the truth: takes back the tasks found in it, at start and from then on."""

import os
import time

from enforcer.daemon import act, enrol, log, observe, records
from enforcer.daemon.controller import Controller
from enforcer.daemon.handle import Handle
from enforcer.daemon.in_place import governed
from enforcer.daemon.lifecycle import Lifecycle
from enforcer.daemon.pools import PoolGroup
from enforcer.kernel.cgroup import Cgroup, unless_gone
from enforcer.kernel.process import Process
from enforcer.policy.model import ACTIVE
from enforcer.policy.negotiation import LEAD

AUDIT_S = 10.0
#: How many tasks have their limits checked in one audit.
SPOT_CHECKS = 16


def _leader_and_owner(handle: Handle) -> tuple[Process | None, Process | None]:
    """A pid may have been reused. The leader, even as a zombie, is known by its cgroup. The owner
    matters only while the leader is there, and a stranger in its place only delays a clean-up."""
    leader = owner = None
    with unless_gone():
        if handle.leader_pid:
            found = Process(handle.leader_pid)
            leader = found if handle.left or enrol.task_of(found.pid) == handle.task.id else None
        if leader and handle.owner_pid:
            owner = Process(handle.owner_pid)
    return leader, owner


class Reconciler:
    def __init__(self, controller: Controller, lifecycle: Lifecycle) -> None:
        self._controller, self._lifecycle = controller, lifecycle
        self._audit_at = time.monotonic() + AUDIT_S
        self._to_check: list[str] = []
        for group in controller.pools.values():
            for cgroup in group.cgroup.children():
                self._take_back(group, cgroup)
        controller.after_step.append(self._audit)

    def _take_back(self, group: PoolGroup, cgroup: Cgroup) -> None:
        controller, now = self._controller, time.monotonic()
        with unless_gone():
            cgroup = governed(cgroup)
            try:
                handle = records.decode(cgroup.name, cgroup.note(records.NOTE) or b"")
            except (ValueError, KeyError, TypeError):
                log.repair("cgroup without a record", cgroup=cgroup.path)
                if not cgroup.populated():
                    self._lifecycle.endings.remove(cgroup)
                    return
                handle = records.improvise(cgroup, group.books.name, now)
                act.set_up(cgroup, handle.task)
            task = handle.task
            cgroup.freeze(False)
            task.demand, task.cache, *_ = cgroup.memory()
            task.granted = min(task.demand + task.cache + LEAD, task.request.max)
            # Whatever its processes were last marked as, have them marked afresh.
            task.marked = task.over <= 0
            controller.handles[task.id] = handle
            controller.governor.take_on(task, now)
            controller.follow_mode(handle)
            self._lifecycle.enclose(handle, cgroup, *_leader_and_owner(handle))
            controller.judge_kernel_kill(handle, now)
            controller.sensor.woken.add(task.id)
            controller.wake()
            log.counted("tasks_taken_back", "take_back", task=task.id, reserved=task.reserved)

    def _audit(self, now: float) -> None:
        if now < self._audit_at:
            return
        self._audit_at = now + AUDIT_S
        controller = self._controller
        controller.site.find_enclosures()
        for group in controller.pools.values():
            group.forget()
            group.trim()
            unannounced = [controller.handles[task.id] for task in group.books.immovable]
            for each in unannounced + [each for each in group.elsewhere if each.prior]:
                observe.exactly(controller.governor, each, now)
            with unless_gone():
                names = {entry.name for entry in os.scandir(group.cgroup.path) if entry.is_dir()}
                for name in names - controller.handles.keys() - self._lifecycle.endings.removing:
                    self._take_back(group, Cgroup(f"{group.cgroup.path}/{name}"))
        live = [task_id for task_id in self._to_check if task_id in controller.handles]
        self._to_check = live or list(controller.handles)
        for _ in range(min(SPOT_CHECKS, len(self._to_check))):
            handle = controller.handles[self._to_check.pop()]
            if (cage := handle.cage) and handle.task.state in ACTIVE:
                with unless_gone():
                    if cage.high.differs():
                        log.repair("memory.high was changed", task=handle.task.id)
                        cage.high.forget()
                        act.adjust(handle, cage)
