"""A task's way through the daemon: submitted, started, ended, and its cgroup removed."""

import os
import select
import time
from collections import Counter, OrderedDict, deque
from collections.abc import Callable
from functools import partial

from enforcer.daemon import act, enrol, log, observe, views
from enforcer.daemon.controller import Controller
from enforcer.daemon.handle import Cage, Handle, Listener
from enforcer.daemon.knob import Knob
from enforcer.daemon.loop import Workers
from enforcer.errors import EnforcerError, Refused
from enforcer.kernel.cgroup import Cgroup, unless_gone
from enforcer.kernel.process import Process
from enforcer.policy.causes import Cause
from enforcer.policy.model import ACTIVE, Do, Request, State
from enforcer.policy.sizing import Sample
from enforcer.protocol import Message

#: How long an admitted task may take to start.
START_S = 60
RECENT_RECEIPTS = 256
#: Running and waiting together; the last quarter is kept for root.
MOST_TASKS = 4096
MOST_TASKS_PER_USER = 1024


def new_id() -> str:
    """60 random bits, which neither a restart nor a clock jump can bring round again."""
    return "".join("0123456789abcdefghjkmnpqrstvwxyz"[byte % 32] for byte in os.urandom(12))


def _ended_cleanly(handle: Handle) -> bool:
    """A scheduler collects its own processes, often before their status can be read."""
    unknown = handle.wait_status is None and handle.cage and (handle.adopted_by or handle.left)
    return handle.wait_status == 0 or bool(unknown)


class Lifecycle:
    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._loop, self._governor = controller.loop, controller.governor
        self.handles = controller.handles
        self.recent: OrderedDict[str, Handle] = OrderedDict()
        #: Cgroups that a thread is removing.
        self.removing: set[str] = set()
        #: The receipts of stopped tasks that have a tag.
        self.verdicts: deque[Message] = deque(maxlen=RECENT_RECEIPTS)
        #: The cgroups that are governed in place, with their tasks' ids.
        self.places: dict[str, str] = {}
        self.on_enclosed: Callable[[Handle], None] = lambda handle: None
        self.on_ended: list[Callable[[Handle, Sample | None], None]] = []
        # Moves wait for an RCU grace period, which those that overlap can share.
        self._movers = Workers(self._loop, "mover", 4)
        self._submitted: list[Handle] = []
        self._unstarted: dict[Handle, None] = {}
        self._gone: list[Handle] = []
        self._residue: dict[Handle, None] = {}
        controller.on_action.append(self._on_action)
        controller.after_step.append(self._after_step)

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

    def check_room(self, uid: int) -> None:
        full = len(self.handles) >= (MOST_TASKS * 3 // 4 if uid else MOST_TASKS)
        if uid and len(self.handles) >= MOST_TASKS_PER_USER:
            owners = Counter(handle.task.request.user for handle in self.handles.values())
            full = full or owners[uid] >= MOST_TASKS_PER_USER
        if full:
            raise Refused(
                f"too many tasks: the limit is {MOST_TASKS}, and {MOST_TASKS_PER_USER} for a user",
                "wait for some to end, or use `enforcer batch`",
            )

    def stop(self, handle: Handle, cause: Cause) -> None:
        self._governor.stop(handle.task, cause, time.monotonic())
        if handle.task.state in ACTIVE and not (handle.cage or handle.starting):
            self._note_gone(handle)  # An observed task is not stopped, but this one never ran.
        self._controller.wake()

    def hang_up(self, handle: Handle) -> None:
        """Its client's connection is lost. A running task belongs to a process, and goes on."""
        handle.listener = None
        if handle.cage is None and not handle.starting:
            self.stop(handle, Cause.ABANDONED)

    def attach(self, handle: Handle, listener: Listener) -> None:
        handle.listener = listener
        if handle.receipt:
            self._deliver(handle)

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
            self.places[cgroup.path] = task.id
        if handle.prior or not cgroup.ours:
            controller.pools[task.request.pool].elsewhere[handle] = None
        if handle.adopted_by:
            # It has been running unwatched, so its first grant must wait for a reading.
            controller.sensor.woken.add(task.id)
            controller.wake()
        else:
            act.adjust(handle, handle.cage)
        # A file that has not been read yet counts as changed, so an empty cgroup is noticed.
        self._loop.watch(events_fd, partial(self._on_cgroup_event, handle), select.EPOLLPRI)
        if leader:
            handle.leader = leader
            self._loop.watch(leader.fd, partial(self._on_leader_exit, handle))
        elif handle.leader_pid:
            self._on_leader_exit(handle)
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
            self._note_gone(handle)
        elif task.state in ACTIVE:
            if handle.cage and task.reserved and (task.request.at_once or task.request.backfill):
                act.back(handle, handle.cage)  # It may have been backed while it moved.
            handle.tell("started", cgroup=result.path)
        elif handle.cage:
            act.kill(handle, handle.cage, self._controller.chores)

    def _on_leader_exit(self, handle: Handle) -> None:
        now = time.monotonic()
        self._drop_leader(handle)
        self._controller.judge_kernel_kill(handle, now)
        if handle.cage and not handle.cage.cgroup.populated():
            self._note_gone(handle)
        elif handle.task.request.observe and handle.task.state in ACTIVE:
            # What it left running is only watched, and its owner need not wait for that.
            handle.receipt = views.receipt(handle, now)
            self._deliver(handle)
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

    def _on_owner_exit(self, handle: Handle) -> None:
        self._drop_owner(handle)
        if handle.receipt:
            self._remove_if_done(handle)
        else:
            self.stop(handle, Cause.ABANDONED)

    def _drop_owner(self, handle: Handle) -> None:
        if handle.owner:
            self._loop.forget(handle.owner.fd)
            handle.owner = None

    def _on_cgroup_event(self, handle: Handle) -> None:
        assert handle.cage
        populated = False
        with unless_gone():
            populated = b"populated 1" in os.pread(handle.cage.events_fd, 64, 0)
        if not populated:
            self._controller.judge_kernel_kill(handle, time.monotonic())
            self._note_gone(handle)

    def _note_gone(self, handle: Handle) -> None:
        """It ends after the next step, which may still have a verdict on it to report."""
        if handle.cage:
            self._loop.forget(handle.cage.events_fd)
        self._gone.append(handle)
        self._controller.wake()

    def _on_action(self, do: Do, handle: Handle) -> None:
        if do is Do.ADMIT and not (handle.starting or handle.cage):
            self._unstarted[handle] = None
            handle.tell("admitted", reserved_bytes=handle.task.reserved)
        elif do is Do.GIVE_UP:
            handle.receipt = views.receipt(handle, time.monotonic())
            self._deliver(handle)
        elif do in (Do.KILL, Do.STOP, Do.TURN_AWAY) and not (handle.cage or handle.starting):
            self._gone.append(handle)

    def _after_step(self, now: float) -> None:
        submitted, self._submitted = self._submitted, []
        for handle in submitted:
            if handle.task.state is State.WAITING:
                handle.tell("waiting", **views.queue_place(self._governor, handle.task))
        for handle in [h for h in self._unstarted if now - h.task.started_at > START_S]:
            self.stop(handle, Cause.TIMEOUT)
        for handle in [h for h in self._residue if h.task.state is State.ENDED]:
            del self._residue[handle]
            self._remove_if_done(handle)
        for task_id in self.places.values():
            # Its scheduler's own processes may stay in the cgroup.
            handle = self.handles[task_id]
            if handle.task.state is State.DYING and handle.cage and not handle.cage.cgroup.pids():
                self._note_gone(handle)
        gone, self._gone = self._gone, []
        for handle in dict.fromkeys(gone):
            if handle.task.id in self.handles and handle not in self._residue:
                self._end(handle, now)

    def _end(self, handle: Handle, now: float) -> None:
        task, residue = handle.task, 0
        self._unstarted.pop(handle, None)
        self._drop_leader(handle)
        self._controller.pools[task.request.pool].elsewhere.pop(handle, None)
        handle.prior = 0
        if cage := handle.cage:
            observe.note_peak(handle, cage)
            self.places.pop(cage.cgroup.path, None)
            with unless_gone():
                handle.oom_kills = cage.cgroup.count("memory.events", "oom_kill")
                shared = cage.cgroup.memory().shmem if cage.cgroup.ours else 0
                residue = max(0, shared - task.request.shared_bytes)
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
        self._deliver(handle)
        self._controller.wake()

    def _deliver(self, handle: Handle) -> None:
        if handle.listener:
            handle.tell("ended", receipt=views.ended(handle))
            handle.listener = None
            self._drop_owner(handle)
        self._remove_if_done(handle)

    def _remove_if_done(self, handle: Handle) -> None:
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
