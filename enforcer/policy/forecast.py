"""Predicts what running tasks will use, to find room for backfill."""

from math import sqrt
from statistics import fmean

from enforcer.policy.ledger import Pool
from enforcer.policy.model import Request
from enforcer.policy.sizing import PROBATION_S, Habits, Sizing

#: Tasks seldom peak together, so they share one margin: this many pooled deviations.
DEVIATIONS = 0.6


class Forecast:
    """The pool's predicted use, as of one moment."""

    def __init__(self, pool: Pool, sizing: Sizing, now: float) -> None:
        self._sizing, self._now = sizing, now
        self._classes: dict[Habits, tuple[float, float, float]] = {}
        self._capacity = pool.capacity
        self._load = float(pool.demand)
        self._variance = 0.0
        for task in pool.active():
            mean, peak = self.usual(task.request, task.size)
            booking = max(task.demand, mean)
            self._load += booking - task.demand
            self._variance += (max(peak, task.peak, booking) - booking) ** 2

    def usual(self, request: Request, size: int) -> tuple[float, float]:
        """A task's mean and peak: its declaration, giving way to evidence as that grows."""
        habits = self._sizing.habits(request)
        if habits not in self._classes:
            self._classes[habits] = self._evidence(habits)
        mean, peak, trust = self._classes[habits]
        doubt = (1 - trust) * size
        return trust * mean + doubt / 2, trust * peak + doubt

    def _evidence(self, habits: Habits) -> tuple[float, float, float]:
        if habits.normal:
            mean = fmean([sample.mean for sample in habits.normal])
            return mean, fmean([sample.peak for sample in habits.normal]), 1.0
        seen = [task for task in habits.running if self._now - task.started_at >= PROBATION_S]
        if not seen:
            return 0, 0, 0
        oldest_s = self._now - seen[0].started_at
        trust = oldest_s / (oldest_s + 10 * PROBATION_S)
        return fmean([task.demand for task in seen]), max(task.peak for task in seen), trust

    def take(self, request: Request, size: int) -> bool:
        """Counts a newcomer in, if it is predicted to fit."""
        mean, peak = self.usual(request, size)
        variance = self._variance + (peak - mean) ** 2
        if self._load + mean + DEVIATIONS * sqrt(variance) > self._capacity:
            return False
        self._load += mean
        self._variance = variance
        return True
