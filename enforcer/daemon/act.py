"""Makes the kernel do what the policy has decided about a task."""

import signal

from enforcer.daemon import farewell, records, tree
from enforcer.daemon.handle import Cage, Handle
from enforcer.daemon.loop import Workers
from enforcer.integrations import opencue
from enforcer.kernel import process
from enforcer.kernel.cgroup import Cgroup, unless_gone
from enforcer.kernel.process import Process
from enforcer.policy.causes import Cause
from enforcer.policy.model import Task
from enforcer.policy.negotiation import lead
from enforcer.protocol import Message
from enforcer.units import UNLIMITED

#: Sizing up a process delays its kill by a tenth of a millisecond.
MOST_PROCESSES = 24


def set_up(cgroup: Cgroup, task: Task) -> None:
    """The limits that do not move; for an observed task, none."""
    enforced = not task.request.observe
    cgroup.set_note("observed", b"" if enforced else b"1")
    if cgroup.ours:
        cgroup.write("memory.oom.group", int(enforced))
        tree.limit_processes(cgroup, share=1 / 3 if enforced else 1)
    if not enforced:
        return cgroup.restore()
    cgroup.write("memory.low", task.reserved)
    if cgroup.has("memory.swap.max"):
        cgroup.write("memory.swap.max", task.request.swap)
    return None


def switch(handle: Handle, cage: Cage, workers: Workers) -> None:
    cage.high.forget()
    with unless_gone():
        set_up(cage.cgroup, handle.task)
    record(handle, cage)
    adjust(handle, cage)
    mark(handle.task, cage, workers)


def record(handle: Handle, cage: Cage) -> None:
    with unless_gone():
        cage.cgroup.set_note(records.NOTE, records.encode(handle))


def back(handle: Handle, cage: Cage) -> None:
    with unless_gone():
        if not handle.task.request.observe:
            cage.cgroup.write("memory.low", handle.task.reserved)
    record(handle, cage)
    if cage.high.value:
        adjust(handle, cage)


def adjust(handle: Handle, cage: Cage) -> None:
    task = handle.task
    if handle.adopted_by:
        cause = Cause.UNBACKED if task.blameless else Cause.LAST_LINE
        cage.watch.end_leader_with(handle.leader_pid or 0, leader_signal(handle, cause))
    if task.request.observe:
        return cage.watch.arm(task.demand, task.line, None, UNLIMITED)
    old_grant = cage.high.value
    cage.high.set(task.granted + cage.exempt, task.demand + task.cache)
    usage_line = cage.high.value - lead(task) // 2 if task.cache_line else None
    cage.watch.arm(task.demand, task.line, usage_line, task.reserved + cage.exempt)
    if 0 < old_grant < cage.high.value:
        cage.watch.raised(old_grant)
    return None


def mark(task: Task, cage: Cage, workers: Workers) -> None:
    def wanted() -> bool:
        return task.marked and not task.request.observe

    def done(marked: bool | Exception) -> None:
        cage.marking = False
        if isinstance(marked, Exception):
            raise marked
        if marked != wanted():
            mark(task, cage, workers)

    def work() -> bool:
        borrower = wanted()
        tree.mark(cage.cgroup, borrower)
        return borrower

    if not cage.marking:
        cage.marking = True
        workers.ask(work, done)


def members(cgroup: Cgroup, pids: list[int]) -> list[Process]:
    """Holds those of `pids` that are, once held, still in the cgroup."""
    held = []
    for pid in pids:
        with unless_gone():
            held.append(Process(pid))
    inside = set(cgroup.pids())
    return [each for each in held if each.pid in inside]


def top_consumers(pids: list[int]) -> list[Message]:
    sample = pids if len(pids) <= MOST_PROCESSES else pids[:4] + pids[4 - MOST_PROCESSES :]
    sizes = sorted(((process.private_bytes(pid), pid) for pid in sample), reverse=True)
    return [{"pid": p, "name": process.name(p), "bytes": size} for size, p in sizes[:3] if size]


def testify(handle: Handle, cage: Cage) -> list[int]:
    """Records the verdict, which must be safe before any signal. Returns the task's pids."""
    pids = cage.cgroup.pids()
    verdict = handle.task.verdict
    if (verdict or handle.task.would_be) and not handle.reported:
        handle.processes = top_consumers(pids) or handle.processes
        record(handle, cage)
        with unless_gone():
            if verdict:
                cage.cgroup.set_notice(verdict.cause)
    return pids


def stop(handle: Handle, cage: Cage, workers: Workers) -> None:
    pids = testify(handle, cage)

    def signal_all() -> None:
        for first in range(0, len(pids), 256):
            for each in members(cage.cgroup, pids[first : first + 256]):
                each.signal(handle.task.request.stop_signal)

    workers.do(signal_all)


def leader_signal(handle: Handle, cause: Cause | None) -> int:
    if handle.adopted_by == "opencue" and opencue.is_memory_failure(cause):
        return opencue.MEMORY_FAILURE
    return signal.SIGKILL


def kill(handle: Handle, cage: Cage, reapers: Workers) -> None:
    """The one routine that kills a task."""
    try:
        pids = testify(handle, cage)
        if handle.adopted_by and handle.task.verdict and handle.task.kill_attempts == 1:
            farewell.before_kill(handle)
    finally:
        # The leader goes first, or it could report its child's death as an exit of its own.
        if handle.leader and not handle.left:
            verdict = handle.task.verdict
            handle.leader.signal(leader_signal(handle, verdict.cause if verdict else None))
        cage.watch.doom()
        cage.cgroup.kill()

    def release_memory() -> None:
        # Only a process that has been killed can be reaped, so a reused pid is harmless.
        for pid in pids:
            with unless_gone():
                Process(pid).release_memory()

    reapers.do(release_memory)
