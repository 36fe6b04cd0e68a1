"""A task's way through the daemon: submitted, started, watched, and stopped."""

import os
import select
import time
from collections.abc import Callable
from functools import partial

from enforcer.daemon import act, enrol, log, views
from enforcer.daemon.controller import Controller
from enforcer.daemon.endings import Endings
from enforcer.daemon.handle import Cage, Handle, Listener
from enforcer.daemon.knob import Knob
from enforcer.daemon.loop import Workers
from enforcer.errors import EnforcerError, Refused
from enforcer.kernel.cgroup import Cgroup
from enforcer.kernel.process import Process
from enforcer.policy.causes import Cause
from enforcer.policy.model import ACTIVE, Do, Request, State
from enforcer.protocol import TOO_MANY_TASKS

#: How long an admitted task may take to start.
START_S = 60
#: Running and waiting together; the last quarter is kept for root.
MOST_TASKS = 4096
MOST_TASKS_PER_USER = 1024


def new_id() -> str:
    """60 random bits, which neither a restart nor a clock jump can bring round again."""
    return "".join("0123456789abcdefghjkmnpqrstvwxyz"[byte % 32] for byte in os.urandom(12))


class Lifecycle:
    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._loop, self._governor = controller.loop, controller.governor
        self.handles = controller.handles
        self.on_enclosed: Callable[[Handle], None] = lambda handle: None
        # Moves wait for an RCU grace period, which those that overlap can share.
        self._movers = Workers(self._loop, "mover", 4)
        self._submitted: list[Handle] = []
        self._unstarted: dict[Handle, None] = {}
        controller.on_action.append(self._on_action)
        controller.after_step.append(self._after_step)
        self.endings = Endings(controller, self._movers)
        self.endings.on_ended.append(lambda handle, _: self._unstarted.pop(handle, None))

    def submit(
        self, request: Request, user: str, command: list[str], listener: Listener | None
    ) -> Handle:
        task = self._governor.submit(new_id(), request, time.monotonic())
        handle = self.handles[task.id] = Handle(task, user, command, time.time(), listener)
        self._submitted.append(handle)
        self._controller.wake()
        return handle

    def start(
        self,
        handle: Handle,
        move: Callable[[], Cgroup],
        leader: Process | None = None,
        owner: Process | None = None,
    ) -> None:
        """`move` puts the task in its cgroup, and runs on a thread."""
        handle.starting = True
        self._unstarted.pop(handle, None)
        self._movers.ask(move, partial(self._moved_in, handle, leader, owner))

    def leave(self, handle: Handle, then: Callable[[Exception | None], None]) -> None:
        """The leader goes back, alive. What it leaves running stays, as a borrower."""
        assert handle.cage and handle.leader

        handle.left = True

        def left(error: Exception | None) -> None:
            handle.left, handle.tag = not error, handle.tag if error else None
            if not error and handle.cage:
                self._governor.give_up_reservation(handle.task)
                act.back(handle, handle.cage)
                self._controller.wake()
            then(error)

        self._movers.ask(partial(enrol.move_back, handle, handle.leader, handle.cage.cgroup), left)

    def check_room(self, uid: int, can_wait: bool = False) -> None:
        """A batch that is under way can wait, and so leaves a quarter of the room to others."""
        share, count = 3 / 4 if can_wait else 1, len(self.handles)
        full = count >= share * (MOST_TASKS * 3 // 4 if uid else MOST_TASKS)
        if uid and count >= share * MOST_TASKS_PER_USER:
            tasks = self._governor.tasks.values()
            own = sum(t.request.user == uid and t.state is not State.RESIDUE for t in tasks)
            full = full or own >= share * MOST_TASKS_PER_USER
        if full:
            raise Refused(
                f"{TOO_MANY_TASKS}: at most {MOST_TASKS}, and {MOST_TASKS_PER_USER} for a user",
                "wait for some to end, or use `enforcer batch`",
            )

    def stop(self, handle: Handle, cause: Cause) -> None:
        self._governor.stop(handle.task, cause, time.monotonic())
        if handle.task.state in ACTIVE and not (handle.cage or handle.starting):
            self.endings.note_gone(
                handle
            )  # An observed task is not stopped, but this one never ran.
        self._controller.wake()

    def hang_up(self, handle: Handle) -> None:
        """Its client's connection is lost. A running task belongs to a process, and goes on."""
        handle.listener = None
        if handle.cage is None and not handle.starting:
            self.stop(handle, Cause.ABANDONED)

    def attach(self, handle: Handle, listener: Listener) -> None:
        handle.listener = listener
        if handle.receipt:
            self.endings.deliver(handle)

    def enclose(
        self, handle: Handle, cgroup: Cgroup, leader: Process | None, owner: Process | None
    ) -> None:
        """Begins to watch a task that is in its cgroup."""
        controller, task = self._controller, handle.task
        events_fd = cgroup.open("cgroup.events")
        watch = controller.sensor.watch_task(
            cgroup, controller.pools[task.request.pool].watch, task.id
        )
        high = Knob(cgroup, "memory.high", controller.chores)
        handle.cage = Cage(cgroup, watch, high, events_fd)
        if not cgroup.ours:
            watch.spare()
            self.endings.places[cgroup.path] = task.id
        if handle.prior or not cgroup.ours:
            controller.pools[task.request.pool].elsewhere[handle] = None
        if handle.adopted_by:
            # It has been running unwatched, so its first grant must wait for a reading.
            controller.sensor.woken.add(task.id)
            controller.wake()
        else:
            act.adjust(handle, handle.cage)
        # A file that has not been read yet counts as changed, so an empty cgroup is noticed.
        self._loop.watch(events_fd, partial(self.endings.on_cgroup_event, handle), select.EPOLLPRI)
        if leader:
            handle.leader = leader
            self._loop.watch(leader.fd, partial(self.endings.on_leader_exit, handle))
        elif handle.leader_pid:
            self.endings.on_leader_exit(handle)
        if owner:
            handle.owner = owner
            self._loop.watch(owner.fd, partial(self._on_owner_exit, handle))
        elif leader and handle.owner_pid:
            self.stop(handle, Cause.ABANDONED)
        self.on_enclosed(handle)

    def _moved_in(
        self,
        handle: Handle,
        leader: Process | None,
        owner: Process | None,
        result: Cgroup | Exception,
    ) -> None:
        handle.starting = False
        task = handle.task
        if not isinstance(result, Exception):
            try:
                self.enclose(
                    handle, result, leader, owner.copy() if owner and handle.owner_pid else None
                )
            except OSError as error:
                result = error
        if isinstance(result, Exception):
            if not isinstance(result, EnforcerError):
                result = EnforcerError(f"the task could not be started: {result}")
            handle.tell("failed", problem=result.problem, fix=result.fix)
            handle.listener = None
            if handle.adopted_by:
                log.event("not_adopted", task=task.id, why=result.problem)
            else:
                self.stop(handle, Cause.ABANDONED)
            self.endings.note_gone(handle)
        elif task.state in ACTIVE:
            if handle.cage and task.reserved and (task.request.at_once or task.request.backfill):
                act.back(handle, handle.cage)  # It may have been backed while it moved.
            handle.tell("started", cgroup=result.path)
        elif handle.cage:
            act.kill(handle, handle.cage, self._controller.chores)

    def _on_owner_exit(self, handle: Handle) -> None:
        self.endings.drop_owner(handle)
        if handle.receipt:
            self.endings.remove_if_done(handle)
        else:
            self.stop(handle, Cause.ABANDONED)

    def _on_action(self, do: Do, handle: Handle) -> None:
        if do is Do.ADMIT and not (handle.starting or handle.cage):
            self._unstarted[handle] = None
            handle.tell("admitted")
        elif do is Do.GIVE_UP:
            handle.receipt = views.receipt(handle, time.monotonic())
            self.endings.deliver(handle)
        elif do in (Do.KILL, Do.STOP, Do.TURN_AWAY) and not (handle.cage or handle.starting):
            self.endings.note_gone(handle)

    def _after_step(self, now: float) -> None:
        submitted, self._submitted = self._submitted, []
        for handle in submitted:
            if handle.task.state is State.WAITING:
                handle.tell("waiting", **views.queue_place(self._governor, handle.task))
        for handle in [h for h in self._unstarted if now - h.task.started_at > START_S]:
            self.stop(handle, Cause.TIMEOUT)
