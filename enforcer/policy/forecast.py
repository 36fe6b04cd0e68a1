"""Predicts what running tasks will use, to find room for backfill.

The constants come from replaying two real workflows and variants of them (bench/traces.py).
"""

from math import inf, sqrt
from typing import NamedTuple

from enforcer.policy.ledger import Pool
from enforcer.policy.model import Request
from enforcer.policy.sizing import PROBATION_S, Habits, Sizing

#: Tasks seldom spike together, so they share one margin: this much of their pooled spikes.
MARGIN = 0.2
#: Until one of its tasks has ended, a class is booked at this share of its declaration...
UNKNOWN_SHARE = 0.3
#: ...which gives way, by up to half and over about this long, to what its tasks are seen to use.
TRUST_S = 30.0
#: A task this many times shorter than another is worth waiting out, to make room for it.
BRIEF = 8


class Outlook(NamedTuple):
    sustained: float
    peak: float
    duration_s: float


def urgency(habits: Habits, now: float) -> float:
    """A batch ends soonest if its long tasks start first. An untried class may be the longest."""
    if habits.samples:
        return habits.usual.duration_s
    oldest = next(iter(habits.running), None)
    return 2 * (now - oldest.started_at) if oldest else inf


class Forecast:
    """The pool's predicted use, as of one moment."""

    def __init__(self, pool: Pool, sizing: Sizing, now: float) -> None:
        self._sizing, self._now = sizing, now
        self._outlooks: dict[tuple[Habits, int], Outlook] = {}
        self._capacity = pool.capacity
        self._load = float(pool.demand)
        self._variance = 0.0
        self._bookings: list[tuple[float, float]] = []
        for task in pool.active():
            outlook = self._outlook(task.request, task.size)
            booking = max(task.demand, outlook.sustained)
            self._load += booking - task.demand
            self._variance += (max(outlook.peak, task.peak, booking) - booking) ** 2
            self._bookings.append((outlook.duration_s, booking))

    def _outlook(self, request: Request, size: int) -> Outlook:
        habits = self._sizing.habits(request)
        if habits.samples:
            return Outlook(habits.usual.sustained, habits.usual.peak, habits.usual.duration_s)
        if (habits, size) not in self._outlooks:
            declared = size * self._sizing.understatement(request.user) ** 2
            self._outlooks[habits, size] = self._guess(habits, declared)
        return self._outlooks[habits, size]

    def _guess(self, habits: Habits, declared: float) -> Outlook:
        seen = [task for task in habits.running if self._now - task.started_at >= PROBATION_S]
        if not seen:
            return Outlook(UNKNOWN_SHARE * declared, declared, 0)
        age_s = self._now - seen[0].started_at
        trust = age_s / (age_s + TRUST_S) / 2
        level, peak = max(task.demand for task in seen), max(task.peak for task in seen)
        return Outlook(
            max(level, trust * level + (1 - trust) * UNKNOWN_SHARE * declared),
            max(peak, trust * peak + (1 - trust) * declared),
            2 * age_s,
        )

    def take(self, request: Request, size: int) -> bool:
        """Counts a newcomer in, if it is predicted to fit."""
        sustained, peak, duration_s = self._outlook(request, size)
        variance = self._variance + (peak - sustained) ** 2
        # Where declarations are too low, a shortage kills reserved tasks too: be more careful.
        caution = self._sizing.understatement(request.user) ** 4
        over = self._load + sustained + MARGIN * caution * sqrt(variance) - self._capacity
        if over <= 0:
            self._load += sustained
            self._variance = variance
            self._bookings.append((duration_s, sustained))
        elif over <= sum(held for lasts_s, held in self._bookings if BRIEF * lasts_s < duration_s):
            self._load += sustained  # Keeps the room that brief tasks are about to leave.
        return over <= 0
