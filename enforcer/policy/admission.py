"""Decides who starts: by priority, then fair share, with ageing."""

from collections.abc import Iterator
from typing import NamedTuple

from enforcer.errors import Refused
from enforcer.policy.forecast import Forecast, urgency
from enforcer.policy.ledger import Pool
from enforcer.policy.model import Request, Rules, Task
from enforcer.policy.queue import Line, Queue
from enforcer.policy.sizing import Sizing
from enforcer.units import format_size


def refuse_the_impossible(request: Request, pool: Pool, rules: Rules) -> None:
    size = request.memory or 0
    for most, whose in (
        (request.max, "the task's max"),
        (pool.ceiling, f"pool {pool.name} can ever hold"),
        (rules.cap_of(request.user, pool.ceiling), "one user may reserve"),
    ):
        if size > most or not most:
            raise Refused(
                f"a reservation of {format_size(size)} can never fit: "
                f"it is more than {whose} ({format_size(most)})",
                f"ask for {format_size(min(most, pool.advisable) * 0.99)} or less",
            )


class Front(NamedTuple):
    """The waiters of one line that could start, were there room."""

    line: Line
    since: float
    heads: list[Task]


class Admission:
    """One pass over a pool's queue. The caller posts each task yielded before asking again."""

    def __init__(self, pool: Pool, queue: Queue, sizing: Sizing, now: float) -> None:
        self.pool, self.queue, self.sizing, self.now = pool, queue, sizing, now
        self.rules = sizing.rules
        self._forecast: Forecast | None = None
        self._passed_over: set[Task] = set()
        #: What has started since the blocker came to the front; None until it is needed.
        self._jumped: int | None = None

    def promotions(self) -> Iterator[Task]:
        """Backs running tasks' reservations, oldest first."""
        if not self.pool.unbacked:
            return
        waiting = [head for line in self.queue.lines() for head in line.heads()]
        entitled = [task.submitted_at for task in waiting if not task.request.backfill]
        for task in list(self.pool.unbacked):
            if task.backfill and entitled and min(entitled) < task.started_at:
                continue
            extra = max(0, task.size - self.pool.entries[task].booked)
            if self._over_cap(task, extra) or self._crowds_out(task, extra, waiting):
                continue
            if extra > max(0, self.pool.free):
                if task.backfill:
                    return
                continue
            task.reserved = task.size
            yield task

    def starts(self) -> Iterator[Task]:
        fronts = {line: self._front(line) for line in self.queue.lines()}
        while found := self._next(sorted(filter(None, fronts.values()), key=self._rank)):
            task, line = found
            yield task
            fronts[line] = self._front(line)

    def _rank(self, front: Front) -> tuple[int, int, float]:
        first = front.heads[0]
        priority = first.request.priority + int((self.now - front.since) / self.rules.ageing_s)
        share = self.pool.booked_by_user[first.request.user] + first.size
        return -priority, share, first.submitted_at

    def _next(self, fronts: list[Front]) -> tuple[Task, Line] | None:
        blocker, self._jumped = None, None
        for front in fronts:
            for task in front.heads:
                if not self._has_slot(task):
                    continue
                if task not in self._passed_over and self._try(task, front, blocker):
                    return task, front.line
                self._passed_over.add(task)
                blocker = blocker or front._replace(heads=[task])
        return None

    def _has_slot(self, task: Task) -> bool:
        return not 0 < task.request.slots <= self.pool.running_by_group[task.request.group]

    def _front(self, line: Line) -> Front | None:
        pool, heads = self.pool, []
        # One that could not fit even with every task gone holds nobody up.
        reachable = pool.reachable
        for task in line.heads():
            request = task.request
            if not self._has_slot(task):
                continue
            if task not in self._passed_over:
                task.size, task.expected = self.sizing.plan(task, pool, self.now)
                if request.memory is None:
                    cap = self.rules.cap_of(request.user, pool.ceiling)
                    task.size = task.expected = min(task.size, cap)
            if task.size <= reachable and (request.backfill or not self._over_cap(task, task.size)):
                heads.append(task)
        if not heads:
            return None
        if heads[0].request.backfill and (group := heads[0].request.group):
            batch = [task for task in heads if task.request.group == group]
            batch.sort(key=lambda task: -urgency(self.sizing.habits(task.request), self.now))
            heads = [batch.pop(0) if task.request.group == group else task for task in heads]
        return Front(line, line.front_since(heads[0], self.now), heads)

    def _try(self, task: Task, front: Front, blocker: Front | None) -> bool:
        pool, need = self.pool, max(task.size, task.expected)
        # Others' borrowing never holds up a task whose own word is good.
        honest = task.request.declared and need == task.size
        free = pool.free - (0 if honest else pool.likely_loans)
        backed = need <= free and not self._over_cap(task, task.size)
        if backed and blocker:
            backed = self._may_pass(task, need, front, blocker)
        if task.request.backfill:
            backed = backed and not pool.unbacked
            self._forecast = self._forecast or Forecast(pool, self.sizing, self.now)
            if not self._forecast.take(task.request, task.size) and pool.running_by_group:
                return False
        elif backed:
            self._forecast = None
        else:
            return False
        task.reserved = task.size if backed else 0
        return True

    def _may_pass(self, task: Task, need: int, front: Front, blocker: Front) -> bool:
        """Those who jump the queue must fit beside its head, who then starts, at the latest,
        when the tasks before it end. Another user waits for that only so long."""
        pool, head = self.pool, blocker.heads[0]
        if task.request.user != head.request.user:
            waited = self.now - front.since >= self.rules.ageing_s / 4
            if waited and self._is_fair(task, need, [head]):
                return True
        if self._jumped is None:
            self._jumped = sum(
                entry.booked
                for other, entry in pool.entries.items()
                if other.started_at >= blocker.since and other.submitted_at >= head.submitted_at
            )
        return self._jumped + need + max(head.size, head.expected) <= pool.capacity

    def _crowds_out(self, task: Task, more: int, waiting: list[Task]) -> bool:
        """Anyone can start at once. Only root's word puts that before other users in the queue."""
        request = task.request
        if request.vouched or not request.at_once:
            return False
        others = [
            each
            for each in waiting
            if each.request.user != request.user
            and self._has_slot(each)
            and each.size <= self.pool.reachable
        ]
        return bool(others) and not self._is_fair(task, more, others)

    def _is_fair(self, task: Task, more: int, waiting: list[Task]) -> bool:
        booked, user = self.pool.booked_by_user, task.request.user
        users = {*booked, user, *(each.request.user for each in waiting)}
        return booked[user] + more <= self.pool.capacity // len(users)

    def _over_cap(self, task: Task, more: int) -> bool:
        user = task.request.user
        return self.pool.booked_by_user[user] + more > self.rules.cap_of(user, self.pool.ceiling)
