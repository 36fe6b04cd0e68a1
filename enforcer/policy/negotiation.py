"""Keeps a task's grant ahead of its demand."""

from collections.abc import Iterator, Mapping

from enforcer.policy.ledger import Pool
from enforcer.policy.model import ACTIVE, IMPLAUSIBLE, Action, Do, State, Task
from enforcer.units import MIB

#: From the wake line to the grant. A hog gains 1 to 5 MiB before the controller answers,
#: and an emulated one with huge pages ten times that.
LEAD = 64 * MIB
#: The least between two wake lines, when the pool has room and when it has none.
STRIDE, SHORT_STRIDE = 32 * MIB, 4 * MIB
RELAX_S = 10.0


def lead(task: Task) -> int:
    return max(LEAD, task.demand // 8)


def stride(size: int) -> int:
    """Growing by a share keeps the number of wakes logarithmic."""
    return max(STRIDE, size // 4)


def overboard_at(task: Task) -> int | None:
    share = task.request.overboard
    # A reservation of next to nothing, or one given up, is no word to hold a task to.
    return None if share is None or task.size < IMPLAUSIBLE else int(task.size * (1 + share))


def due(task: Task) -> bool:
    near_line = task.demand + SHORT_STRIDE >= task.line
    return near_line or task.demand + task.cache + lead(task) > task.granted


def negotiate(task: Task, pool: Pool, refaulting: bool) -> None:
    """Sets the line and raises the grant.

    Room is the capacity less all demand: idle memory, lenders' unused reservations and cache.
    The kernel hands them out in that order, as it reclaims cache only at the pool's brake.
    """
    room = pool.capacity - pool.demand
    line = task.demand + min(stride(task.demand), max(room, SHORT_STRIDE))
    if task.demand <= task.reserved:
        # Become a borrower in plain sight, and do not wake for less.
        line = min(task.reserved, max(line, task.reserved - lead(task)))
    task.line = min(line, task.request.max, overboard_at(task) or line)
    if task.would_be:
        task.line = task.demand + stride(task.demand)
    grant = max(task.granted, task.reserved, task.line + lead(task))

    usage = task.demand + task.cache
    idle = room - pool.cache
    if usage + lead(task) > grant:
        if refaulting:
            grant = max(grant, min(grant + stride(usage), task.demand + room))
        if idle > 0:
            grant = max(grant, usage + min(stride(usage) + lead(task), idle))
    task.granted = min(grant, task.request.max)
    task.cache_line = usage + lead(task) <= task.granted < task.request.max


def relax(task: Task) -> bool:
    """Takes back a quarter of a grant that is no longer needed; never what is in use."""
    needed = task.demand + task.cache + stride(task.demand) + lead(task)
    excess = task.granted - max(task.reserved, needed)
    if excess <= 0:
        return False
    task.granted -= min(excess, max(excess // 4, STRIDE))
    task.line = min(task.line, task.granted - lead(task))
    return True


class Negotiator:
    def __init__(self) -> None:
        #: Those whose grants may be more than they need.
        self._loose: dict[Task, None] = {}
        self._relax_at = 0.0

    def round(
        self, fresh: Mapping[Task, bool], pools: Mapping[str, Pool], now: float
    ) -> Iterator[Action]:
        """`fresh` are the tasks just read, and whether their cache is refaulting."""
        for task, refaulting in fresh.items():
            if task.state not in ACTIVE and task.state is not State.STOPPING:
                continue
            self._loose[task] = None
            turned = task.marked != (task.over > 0)
            if turned or due(task):
                negotiate(task, pools[task.request.pool], refaulting)
                yield Action(Do.ADJUST, task)
            if turned:
                task.marked = not task.marked
                yield Action(Do.MARK, task)
        if now >= self._relax_at:
            self._relax_at = now + RELAX_S
            self._loose = {
                task: None for task in self._loose if task.state in ACTIVE and relax(task)
            }
            yield from (Action(Do.ADJUST, task) for task in self._loose)
