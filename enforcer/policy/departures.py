"""Follows up on releases in flight, and holds growing borrowers still meanwhile."""

from collections.abc import Iterator

from enforcer.policy import shortage, victims
from enforcer.policy.host import Host
from enforcer.policy.ledger import Pool
from enforcer.policy.model import Action, Do, Rules, State


def follow_up(pool: Pool, host: Host, rules: Rules, now: float) -> Iterator[Action]:
    """The caller books each action before asking for the next."""
    short = max(shortage.excess(pool, host), -host.spare)
    retry_s = rules.kill_window_s / rules.kill_attempts
    for task in list(pool.leaving):
        if task.state is State.STOPPING:
            # Grace is paid from the headroom, and ends before the pool's brake would bite.
            too_dear = max(short, task.demand - task.request.max) > host.headroom * 3 // 8
            if too_dear or now - task.changed_at >= task.request.grace_s:
                yield Action(Do.KILL, task)
        elif now - max(task.attempted_at, task.changed_at) >= retry_s:
            yield Action(Do.KILL if task.kill_attempts < rules.kill_attempts else Do.GIVE_UP, task)

    hold = short > 0 and pool.returning(now) > 0
    for task in list(pool.frozen):
        spent = task.frozen_s + now - task.changed_at >= rules.max_freeze_s
        if spent or not hold or task.over <= 0:
            yield Action(Do.THAW, task)
    for task in list(pool.borrowers) if hold else ():
        may_freeze = task.state is State.RUNNING and task.frozen_s < rules.max_freeze_s
        if may_freeze and not task.request.observe and victims.growing(task, now):
            yield Action(Do.FREEZE, task)
