"""Reads tasks' memory into the policy."""

from enforcer.daemon.handle import Cage, Handle
from enforcer.kernel import meminfo, process
from enforcer.kernel.cgroup import unless_gone
from enforcer.policy.causes import Cause
from enforcer.policy.governor import Governor
from enforcer.policy.model import Reading, State
from enforcer.units import MIB

#: Fewer refaults than this between two readings are not a working set that does not fit.
REFAULTING_PAGES = 256
MOST_SIZED = 256


def exactly(governor: Governor, handle: Handle, now: float) -> None:
    if (cage := handle.cage) is None:
        return None
    with unless_gone():
        cage.watch.note()
        memory = cage.cgroup.memory()
        refaulting = memory.refaulted_pages - cage.refaulted_pages >= REFAULTING_PAGES
        cage.reclaimable_slab, cage.refaulted_pages = (
            memory.reclaimable_slab,
            memory.refaulted_pages,
        )
        demand = memory.shmem if handle.task.state is State.RESIDUE else memory.demand
        cage.exempt = min(memory.shmem, handle.task.request.shared_bytes)
        if handle.prior and len(pids := cage.cgroup.pids()) <= MOST_SIZED:
            uncharged = sum(map(process.private_bytes, pids)) - memory.anon
            handle.prior = max(0, min(handle.prior, uncharged))
        demand = max(0, demand - cage.exempt) + handle.prior
        residue = min(demand, max(0, memory.unmapped_shmem - cage.exempt))
        if residue > MIB:
            # A memfd looks the same as a tmpfs file, but is on no mount, and a kill frees it.
            residue = min(residue, meminfo.tmpfs_used())
        return _take(governor, handle, Reading(demand, memory.cache, residue, refaulting), now)
    if handle.task.state is State.RESIDUE:
        _take(governor, handle, Reading(0), now)
    return None


def roughly(governor: Governor, handle: Handle, demand: int, usage: int, now: float) -> bool:
    """Takes the sensor's guess, unless something could hang on it."""
    task, cage = handle.task, handle.cage
    if cage is None or task.state is not State.RUNNING or cage.reclaimable_slab > 4 * MIB:
        return False
    if handle.prior or task.request.shared_bytes or task.request.swap:
        return False
    demand = max(0, demand - cage.reclaimable_slab)
    if demand >= task.line or (demand > task.reserved) != task.marked:
        return False
    if not task.cache_line and now - task.read_at >= 0.5:
        return False
    _take(governor, handle, Reading(demand, max(0, usage - demand), min(demand, task.residue)), now)
    return True


def _take(governor: Governor, handle: Handle, reading: Reading, now: float) -> None:
    governor.observe(handle.task, reading, now)
    handle.timeline.add(now - handle.task.started_at, reading.demand)


def killed_in_kernel(cage: Cage) -> Cause | None:
    """Whether the last line or the OOM killer got to the task before the controller."""
    with unless_gone():
        if cage.cgroup.count("memory.events", "oom_kill"):
            # One that hit a limit of its own making, in a sub-cgroup, has no complaint.
            own = cage.cgroup.count("memory.events", "oom")
            if not own:
                return Cause.KERNEL
        if cage.watch.hit_last_line() or cage.cgroup.notice() == Cause.LAST_LINE:
            return Cause.LAST_LINE
    return None


def last_look(handle: Handle, cage: Cage) -> int:
    """Catches a peak that came and went between two readings. Returns the shared memory that
    the task still holds."""
    with unless_gone():
        memory, task = cage.cgroup.memory(), handle.task
        exempt = min(memory.shmem, task.request.shared_bytes)
        if seen := cage.watch.peak():
            peak = seen - max(cage.reclaimable_slab, memory.reclaimable_slab)
        else:
            # A guess, which is too high if cache has been reclaimed; none before 5.19.
            peak = (cage.cgroup.limit("memory.peak") or 0) - memory.cache
        task.peak = max(task.peak, peak - exempt)
        return memory.shmem - exempt
    return 0
