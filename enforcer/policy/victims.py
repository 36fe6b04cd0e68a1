"""Ranks tasks, and picks the fewest that free enough."""

from collections.abc import Iterable

from enforcer.policy.model import Task

#: How long after its last growth a task still counts as growing.
GROWING_S = 1.0


def growing(task: Task, now: float) -> bool:
    return now - task.grew_at < GROWING_S


def relief(task: Task, now: float) -> int:
    """What its death would free. Stopping a task that is still filling tmpfs is worth as much."""
    return task.demand if growing(task, now) else task.demand - task.residue


def debtors(borrowers: Iterable[Task], now: float) -> list[Task]:
    """Backfill, youngest first; then by lowest priority, then by bytes over what was asked for;
    last, those who are within a reservation that is not backed, if root vouches for it."""

    def rank(task: Task) -> tuple[int, float, float]:
        if task.backfill:
            return 0, -task.started_at, task.demand
        if not task.request.vouched:
            return 1, task.request.priority, -min(task.over, relief(task, now))
        if task.blameless:
            return 2, task.request.priority, -task.started_at
        return 1, task.request.priority, -min(task.demand - task.size, relief(task, now))

    return sorted(borrowers, key=rank)


def bystanders(tasks: Iterable[Task]) -> list[Task]:
    """The lowest priority, then the least work to lose."""
    return sorted(tasks, key=lambda task: (task.request.priority, -task.started_at))


def choose(ranked: Iterable[Task], shortage: int, now: float) -> list[Task]:
    """Goes down the ranks until enough is freed, then spares whoever is not needed after all."""
    chosen, freed = [], 0
    for task in ranked:
        if freed >= shortage:
            break
        gain = relief(task, now)
        if gain >= shortage - freed or 2 * gain > task.demand:
            chosen.append(task)
            freed += gain
    needed = []
    for task in reversed(chosen):
        if freed - relief(task, now) >= shortage:
            freed -= relief(task, now)
        else:
            needed.append(task)
    return needed[::-1]
