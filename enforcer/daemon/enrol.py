"""Checks that a process is a client's own, and moves it into its task. All of it can block."""

import errno
import os
import pwd
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from enforcer.config.adoption import kept_in_place
from enforcer.config.model import AdoptRule
from enforcer.daemon import act, records, tree
from enforcer.daemon.handle import Handle
from enforcer.daemon.in_place import InPlace
from enforcer.errors import Refused
from enforcer.kernel import cgroup, files, process
from enforcer.kernel.cgroup import Cgroup, unless_gone
from enforcer.kernel.process import Process
from enforcer.units import MIB

MOST_GENERATIONS = 64
#: Less than this, taken before an adoption, is not worth following.
LEAST_PRIOR = 4 * MIB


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


def identify(pid: int, uid: int, places: dict[str, str]) -> Caller:
    """`places` are the cgroups governed in place, with their tasks' ids."""
    try:
        path = f"{cgroup.mount_point() if places else ''}{cgroup.path_of(pid)}/"
        placed = (task for place, task in places.items() if path.startswith(f"{place}/"))
        return Caller(uid, user_name(uid), Process(pid), next(placed, task_of(pid)))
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


def _settle(handle: Handle, group: Cgroup) -> None:
    act.set_up(group, handle.task)
    group.set_note(records.NOTE, records.encode(handle))


def _home(handle: Handle, pool: Cgroup) -> Cgroup:
    # Others may pass through but not read, which keeps the record's command line private.
    return pool.child(handle.task.id, 0o711)


def _move(each: Process, group: Cgroup, handle: Handle) -> None:
    if not each.alive():
        raise ProcessLookupError(errno.ESRCH, "the process has ended")
    if not handle.task.request.observe:
        process.set_oom_score_adj(each.pid, 0)
    group.write("cgroup.procs", each.pid)
    if not each.alive() and each.pid in group.pids():
        # It was collected and its pid reused within those few milliseconds.
        tree.beside(group).write("cgroup.procs", each.pid)


def _move_leader(handle: Handle, leader: Process, pool: Cgroup) -> Cgroup:
    handle.leader_pid, handle.origin = leader.pid, cgroup.path_of(leader.pid)
    group = _home(handle, pool)
    try:
        _settle(handle, group)
        if not handle.task.request.observe:
            group.write("memory.high", handle.task.granted)
        _move(leader, group, handle)
    except OSError:
        group.remove()
        raise
    return group


def move_in(
    handle: Handle, leader: Process, caller: Caller, pool: Cgroup, rules: Sequence[AdoptRule]
) -> Cgroup:
    _check(leader, caller)
    if kept_in_place(rules, cgroup.path_of(leader.pid)):
        raise Refused(f"process {leader.pid} belongs to another scheduler", "run it as it is")
    handle.owner_pid = caller.process.pid if caller.process.pid != leader.pid else None
    return _move_leader(handle, leader, pool)


def move_back(handle: Handle, leader: Process, group: Cgroup) -> None:
    """To where the leader came from, or else to just outside the tree."""
    try:
        Cgroup(f"{cgroup.mount_point()}{handle.origin}").write("cgroup.procs", leader.pid)
    except OSError:
        tree.beside(group).write("cgroup.procs", leader.pid)
    process.set_oom_score_adj(leader.pid, 0)


def _gather(handle: Handle, group: Cgroup, find: Callable[[], Iterable[int]]) -> None:
    """Those found may fork before they are moved, so it looks until nothing is left behind."""
    for _ in range(MOST_GENERATIONS):
        inside, moved = set(group.pids()), False
        for pid in find():
            with unless_gone():
                if pid not in inside and pid != os.getpid() and not task_of(pid):
                    _move(Process(pid), group, handle)
                    moved = True
        if not moved:
            break


def gather_strays(handle: Handle, leader: Process, group: Cgroup, variable: str) -> None:
    """Moves orphans that had left the leader's session before it was adopted. They are known by
    a variable that only this task has, in the cgroup that it came from."""

    def strays() -> Iterator[int]:
        for pid in map(int, origin.read("cgroup.procs").split()):
            with unless_gone():
                if process.status(pid).uid in uids and files.environment(pid).get(variable) == mark:
                    yield pid

    with suppress(OSError):
        origin = Cgroup(f"{cgroup.mount_point()}{handle.origin}")
        uids = process.status(leader.pid).uid, handle.task.request.user
        if (mark := files.environment(leader.pid).get(variable)) and leader.alive():
            _gather(handle, group, strays)


def adopt(handle: Handle, leader: Process, pool: Cgroup) -> Cgroup:
    """Moves a running process, and then all that it has forked."""
    if task_of(leader.pid):
        raise Refused("the process has joined another task")
    group = _move_leader(handle, leader, pool)
    _gather(handle, group, partial(process.family, leader.pid))
    # In this order growth makes the figure too high, and each later reading can lower it.
    pids, charged = group.pids(), group.memory().anon
    if sum(map(process.private_bytes, pids)) - charged >= LEAST_PRIOR:
        handle.prior = max(0, sum(map(process.own_share_bytes, pids)) - charged)
    return group


def govern(handle: Handle, path: str, members: str, pool: Cgroup) -> Cgroup:
    """Takes on a cgroup where it stands."""
    group = _home(handle, pool)
    try:
        group = InPlace.claim(group, path, members)
        _settle(handle, group)
    except OSError:
        group.remove()
        raise
    return group
