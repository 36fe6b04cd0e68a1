"""Checks that a process is a client's own, and moves it into its task. All of it can block."""

import os
import pwd
from typing import NamedTuple

from enforcer.daemon import act, records, tree
from enforcer.daemon.handle import Handle
from enforcer.errors import Refused
from enforcer.kernel import cgroup, process
from enforcer.kernel.cgroup import Cgroup
from enforcer.kernel.process import Process

MOST_GENERATIONS = 64


class Caller(NamedTuple):
    uid: int
    name: str
    process: Process
    #: The task that it is itself part of.
    inside: str | None


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def task_of(pid: int) -> str | None:
    below_pool = (
        cgroup.path_of(pid)
        .removesuffix(" (deleted)")
        .partition(f"/{tree.ROOT}/{tree.POOL_PREFIX}")[2]
    )
    return below_pool.split("/")[1] if "/" in below_pool else None


def identify(pid: int, uid: int) -> Caller:
    try:
        return Caller(uid, user_name(uid), Process(pid), task_of(pid))
    except OSError:
        raise Refused(
            "the daemon cannot see the calling process",
            "run the daemon in this pid namespace, or in one around it",
        ) from None


def _check(leader: Process, caller: Caller) -> None:
    status = process.status(leader.pid)
    pid = leader.pid
    for _ in range(MOST_GENERATIONS):
        if pid in (caller.process.pid, 0):
            break
        pid = process.status(pid).parent
    ours = pid == caller.process.pid and caller.process.alive()
    if not ours or (caller.uid and status.uid != caller.uid):
        raise Refused(
            f"process {leader.pid} is not yours", "enrol yourself or one of your descendants"
        )
    if task := task_of(leader.pid):
        raise Refused(f"process {leader.pid} is already in task {task}", "enrol a process once")


def move_in(handle: Handle, leader: Process, caller: Caller, pool: Cgroup) -> Cgroup:
    _check(leader, caller)
    handle.leader_pid = leader.pid
    handle.owner_pid = caller.process.pid if caller.process.pid != leader.pid else None
    # Others may pass through but not read, which keeps the record's command line private.
    group = pool.child(handle.task.id, 0o711)
    try:
        act.set_up(group, handle.task)
        group.write("memory.high", handle.task.granted)
        group.set_note(records.NOTE, records.encode(handle))
        if not leader.alive():
            raise ProcessLookupError
        process.set_oom_score_adj(leader.pid, 0)
        group.write("cgroup.procs", leader.pid)
    except OSError:
        group.remove()
        raise
    if not leader.alive() and group.pids() == [leader.pid]:
        # It was collected and its pid reused within those few milliseconds.
        outside = os.path.dirname(os.path.dirname(pool.path))
        tree.move_out(group, Cgroup(outside))
    return group
