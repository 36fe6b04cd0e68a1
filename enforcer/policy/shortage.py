"""Works out who must go, and why. Changes nothing."""

from collections.abc import Collection
from typing import NamedTuple

from enforcer.policy import victims
from enforcer.policy.causes import Cause
from enforcer.policy.host import Host
from enforcer.policy.ledger import Pool
from enforcer.policy.model import Rules, Task
from enforcer.policy.negotiation import overboard_at


class Sentence(NamedTuple):
    cause: Cause
    limit: int
    shortage: int = 0


class Plan(NamedTuple):
    sentences: dict[Task, Sentence]
    #: Whether a process outside every task is to be killed.
    hunt: bool


def breach(task: Task) -> Sentence | None:
    """The limits that hold even on an idle host."""
    if task.demand > task.request.max:
        return Sentence(Cause.MAX, task.request.max)
    overboard = overboard_at(task)
    if overboard is not None and task.demand > overboard:
        return Sentence(Cause.OVERBOARD, overboard)
    return None


def excess(pool: Pool, host: Host) -> int:
    return pool.demand - pool.capacity - host.tolerance(pool)


def plan(
    pools: Collection[Pool], host: Host, rules: Rules, fresh: Collection[Task], now: float
) -> Plan:
    """`fresh` are the active tasks read since the last decision."""
    sentences = {task: sentence for task in fresh if (sentence := breach(task))}

    def recall(among: Collection[Pool], short: int, cause: Cause, limit: int) -> None:
        short -= sum(pool.returning(now) + pool.spared_bytes() for pool in among)
        names = {pool.name for pool in among}
        short -= sum(victims.relief(task, now) for task in sentences if task.request.pool in names)
        if short <= 0:
            return
        if cause is Cause.BYSTANDER:
            ranked = victims.bystanders(task for pool in among for task in pool.active())
        else:
            ranked = victims.debtors((task for pool in among for task in pool.borrowers), now)
        for task in victims.choose((t for t in ranked if t not in sentences), short, now):
            sentences[task] = Sentence(cause, limit, short)

    for pool in pools:
        if (short := excess(pool, host)) > 0 and not pool.host_bound:
            recall([pool], short, Cause.POOL, pool.capacity)
    if (short := -host.spare - sum(map(host.tolerance, pools))) > 0:
        recall(pools, short, Cause.HOST, host.floor)
    for pool in pools:
        # Only where several pools split the host can this differ from the host's shortage.
        if (short := excess(pool, host)) > 0 and pool.host_bound and len(pools) > 1:
            recall([pool], short, Cause.POOL, pool.capacity)

    if host.deficit <= 0:
        return Plan(sentences, False)
    coming = sum(pool.returning(now) + pool.spared_bytes() for pool in pools)
    coming += sum(victims.relief(task, now) for task in sentences)
    enforcing = not any(pool.observed for pool in pools)
    # A hunt gets the first three quarters of the floor to find its prey.
    margin = host.eviction_margin * (3 if rules.kill_outside and host.prey_at_large else 1)
    if host.deficit - coming > margin:
        # Before any bystander, those whose memory only seemed to outlive them.
        for task in (task for pool in pools for task in pool.borrowers):
            if task not in sentences and task.over >= host.deficit - coming > 0:
                sentences[task] = Sentence(Cause.HOST, host.floor, host.deficit)
                return Plan(sentences, False)
        recall(pools, host.deficit, Cause.BYSTANDER, host.floor)
    return Plan(sentences, rules.kill_outside and host.deficit > coming and enforcing)
