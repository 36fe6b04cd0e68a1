"""The pool as it is run today. Both baselines start tasks in order, and retry those killed."""

from collections import deque

from enforcer.policy.causes import Cause
from enforcer.policy.model import Rules
from enforcer.policy.sizing import retry_size
from enforcer.simulator.world import Run, World


class InOrder(World):
    """Starts the next task when its declaration fits beside the others'."""

    def __init__(self, capacity: int, slots: int, retries: int, rules: Rules) -> None:
        super().__init__(capacity, slots, retries)
        self._rules = rules
        self._queue: deque[Run] = deque()
        self._reserved = 0

    def size(self, run: Run) -> int:
        return run.attempts.memory or run.job.declared or self._rules.cold_start_in(self.capacity)

    def submit(self, run: Run) -> None:
        if self.size(run) > self.capacity:
            self.result.failed += 1
        else:
            self._queue.append(run)

    def ended(self, run: Run) -> None:
        self._reserved -= self.size(run)

    def reserved(self) -> int:
        return self._reserved

    def start_those_that_fit(self) -> None:
        queue = self._queue
        while queue and len(self.running) < self.slots:
            if self._reserved + self.size(queue[0]) > self.capacity:
                return
            self._reserved += self.size(queue[0])
            self.start(queue.popleft())

    def strike(self, run: Run) -> None:
        size = self.size(run)
        more = retry_size(self._rules, max(size, run.demand), self.capacity)
        self.ended(run)
        self.kill(run, Cause.KERNEL, more, within=run.demand <= size)


class HardLimits(InOrder):
    """A task dies as it passes its declaration."""

    def __init__(self, capacity: int, slots: int, retries: int, rules: Rules) -> None:
        super().__init__(capacity, slots, retries, rules)
        self._over: dict[Run, None] = {}

    def grew(self, run: Run) -> None:
        if run.demand > self.size(run):
            self._over[run] = None

    def react(self) -> None:
        for run in self._over:
            if run in self.running:
                self.strike(run)
        self._over.clear()
        self.start_those_that_fit()


class NoLimits(InOrder):
    """Nothing holds a task to its declaration, and the biggest dies when the pool is full."""

    def grew(self, run: Run) -> None:
        """Only the total matters."""

    def react(self) -> None:
        while self.used > self.capacity:
            self.strike(max(self.running, key=lambda run: run.demand))
        self.start_those_that_fit()
