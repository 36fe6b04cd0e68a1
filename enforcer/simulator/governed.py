"""The pool under enforcer: the very policy that the daemon runs."""

from math import inf

from enforcer.errors import Refused
from enforcer.policy.governor import Governor
from enforcer.policy.model import Do, HostReading, Reading, Request, Rules, Task
from enforcer.simulator.world import Run, World
from enforcer.units import UNLIMITED, Size


class Governed(World):
    def __init__(self, capacity: int, slots: int, retries: int, rules: Rules) -> None:
        super().__init__(capacity, slots, retries)
        self._governor = Governor(rules, {"default": Size(capacity)})
        self._governor.observe_host(HostReading(UNLIMITED, UNLIMITED))
        self._pool = self._governor.pools["default"]
        self._tasks: dict[Run, Task] = {}
        self._runs: dict[Task, Run] = {}

    def submit(self, run: Run) -> None:
        request = Request(
            name=run.job.kind,
            kind=run.job.kind,
            memory=run.attempts.memory or run.job.declared,
            backfill=run.attempts.backfill,
            wait_s=inf,
            group="trace",
            slots=self.slots,
        )
        try:
            task = self._governor.submit(f"{run.number}.{run.attempts.number}", request, self.now)
        except Refused:
            self.result.failed += 1
        else:
            self._tasks[run], self._runs[task] = task, run

    def grew(self, run: Run) -> None:
        self._governor.observe(self._tasks[run], Reading(run.demand), self.now)

    def ended(self, run: Run) -> None:
        task = self._tasks.pop(run)
        del self._runs[task]
        self._governor.gone(task, 0, self.now)

    def react(self) -> None:
        again = True
        while again:
            again, self._pool.demand = False, self.used
            for do, task in self._governor.decide(self.now):
                if do is Do.ADMIT:
                    self.start(self._runs[task])
                elif do is Do.KILL and (verdict := task.verdict):
                    again, run, within = True, self._runs[task], task.over <= 0
                    self.ended(run)
                    self.kill(run, verdict.cause, verdict.next_memory, within)
            again = again or self._governor.more_to_admit

    def reserved(self) -> int:
        return self._pool.reserved

    def next_look(self) -> float:
        """The daemon looks once a second. That matters only to waiters with a slot to go to."""
        if len(self.running) >= self.slots or not self._governor.queues["default"].tasks:
            return inf
        youngest = next(reversed(self.running), None)
        return self.now + max(1, (self.now - youngest.started_at) / 8 if youngest else 0)
