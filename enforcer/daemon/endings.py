"""Notices that a task has ended, tells its owner, and removes its cgroup."""

import os
import time
from collections import OrderedDict, deque
from collections.abc import Callable

from enforcer.daemon import log, observe, views
from enforcer.daemon.controller import Controller
from enforcer.daemon.handle import Handle
from enforcer.daemon.loop import Workers
from enforcer.kernel.cgroup import Cgroup, unless_gone
from enforcer.policy.model import ACTIVE, State
from enforcer.policy.sizing import Sample
from enforcer.protocol import Message

RECENT_RECEIPTS = 256


def _ended_cleanly(handle: Handle) -> bool:
    """A parent that is not our client may collect a process before its status can be read."""
    unknown = handle.wait_status is None and handle.cage and not handle.owner_pid
    return handle.wait_status == 0 or bool(unknown)


class Endings:
    def __init__(self, controller: Controller, movers: Workers) -> None:
        self._controller, self._movers = controller, movers
        self._loop, self._governor = controller.loop, controller.governor
        self.handles = controller.handles
        self.recent: OrderedDict[str, Handle] = OrderedDict()
        #: Cgroups that a thread is removing.
        self.removing: set[str] = set()
        #: The receipts of stopped tasks that have a tag.
        self.verdicts: deque[Message] = deque(maxlen=RECENT_RECEIPTS)
        #: The cgroups that are governed in place, with their tasks' ids.
        self.places: dict[str, str] = {}
        self.on_ended: list[Callable[[Handle, Sample | None], object]] = []
        self._gone: list[Handle] = []
        self._residue: dict[Handle, None] = {}
        controller.after_step.append(self._after_step)

    def on_leader_exit(self, handle: Handle) -> None:
        now = time.monotonic()
        self._drop_leader(handle)
        self._controller.judge_kernel_kill(handle, now)
        if handle.cage and not handle.cage.cgroup.populated():
            self.note_gone(handle)
        elif handle.task.request.observe and handle.task.state in ACTIVE:
            # What it left running is only watched, and its owner need not wait for that.
            handle.receipt = views.receipt(handle, now)
            self.deliver(handle)
        elif handle.task.state is not State.STOPPING:
            # In a grace period, a script may end at once while its child writes a checkpoint.
            self._governor.finish(handle.task, now)
            self._controller.wake()

    def _drop_leader(self, handle: Handle) -> None:
        if leader := handle.leader:
            self._loop.forget(leader.fd)
            handle.leader = None
            if not leader.alive() and not handle.left:
                handle.wait_status = leader.wait_status()

    def drop_owner(self, handle: Handle) -> None:
        if handle.owner:
            self._loop.forget(handle.owner.fd)
            handle.owner = None

    def on_cgroup_event(self, handle: Handle) -> None:
        assert handle.cage
        populated = False
        with unless_gone():
            populated = b"populated 1" in os.pread(handle.cage.events_fd, 64, 0)
        if not populated:
            self._controller.judge_kernel_kill(handle, time.monotonic())
            self.note_gone(handle)

    def note_gone(self, handle: Handle) -> None:
        """If a step is due, it ends after that, as there may be a verdict on it to report."""
        if handle.cage:
            self._loop.forget(handle.cage.events_fd)
        if handle.cage and handle.task.state is State.RUNNING and self._controller.at_rest:
            self._end(handle, time.monotonic())
        else:
            self._gone.append(handle)
            self._controller.wake()

    def _after_step(self, now: float) -> None:
        for handle in [h for h in self._residue if h.task.state is State.ENDED]:
            del self._residue[handle]
            self.remove_if_done(handle)
        for task_id in self.places.values():
            # Its scheduler's own processes may stay in the cgroup.
            handle = self.handles[task_id]
            if handle.task.state is State.DYING and handle.cage and not handle.cage.cgroup.pids():
                self.note_gone(handle)
        gone, self._gone = self._gone, []
        for handle in dict.fromkeys(gone):
            if handle.task.id in self.handles and handle not in self._residue:
                self._end(handle, now)

    def _end(self, handle: Handle, now: float) -> None:
        task, residue = handle.task, 0
        self._drop_leader(handle)
        self._controller.pools[task.request.pool].elsewhere.pop(handle, None)
        handle.prior = 0
        if cage := handle.cage:
            residue = observe.last_look(handle, cage) * cage.cgroup.ours
            self.places.pop(cage.cgroup.path, None)
            with unless_gone():
                handle.oom_kills = cage.cgroup.count("memory.events", "oom_kill")
        sample = self._governor.gone(task, residue, now, failed=not _ended_cleanly(handle))
        if task.state is State.RESIDUE:
            self._residue[handle] = None
            log.event("residue", task=task.id, name=task.request.name, bytes=residue)
        handle.receipt, self.recent[task.id] = views.receipt(handle, now), handle
        handle.censuses, handle.view, task.trend = [], ((), "", ""), None
        if len(self.recent) > RECENT_RECEIPTS:
            self.recent.popitem(last=False)
        if handle.tag and task.verdict:
            self.verdicts.append(handle.receipt)
        for callback in self.on_ended:
            callback(handle, sample)
        self.deliver(handle)
        if residue or task.verdict or self._governor.anyone_waits:
            self._controller.wake()

    def deliver(self, handle: Handle) -> None:
        if handle.listener:
            handle.tell("ended", receipt=views.ended(handle))
            handle.listener = None
            self.drop_owner(handle)
        self.remove_if_done(handle)

    def remove_if_done(self, handle: Handle) -> None:
        """The cgroup carries the verdict, so it stays until its owner has heard it, or is gone."""
        task = handle.task
        if task.state is not State.ENDED or handle.owner or not self.handles.pop(task.id, None):
            return
        if cage := handle.cage:
            handle.cage = None
            os.close(cage.events_fd)
            cage.watch.close()
            self.remove(cage.cgroup)
            self._controller.pools[task.request.pool].trim()

    def remove(self, cgroup: Cgroup) -> None:
        """If this fails, as when someone has moved a process in, the next audit finds it."""
        self.removing.add(cgroup.name)
        self._movers.ask(cgroup.remove, lambda _: self.removing.discard(cgroup.name))
