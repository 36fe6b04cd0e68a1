"""Notices steady growth.

A leak raises the floor under a task's demand, whatever noise or sawtooth rides on it. So the
lowest demand is kept for each slice of time, and a leak is five floors that rise in even steps.
"""

from array import array
from itertools import pairwise
from typing import NamedTuple

from enforcer.units import MIB

FLOORS, SLICES_PER_FLOOR = 5, 5
SLICES = FLOORS * SLICES_PER_FLOOR
#: Windows, as multiples of the configured one. The shortest counts only against a borrower:
#: honest tasks often grow for minutes on end.
SCALES = (0.2, 1, 8, 64)
#: How far each step may be from the mean step.
LEAST_STEP, MOST_STEP = 0.55, 1.5
#: Over one window. Real tools creep by 90 MiB in 25 minutes; a longer window catches those.
LEAST_GROWTH = 128 * MIB


class Leak(NamedTuple):
    bytes_per_s: float
    #: The demand when it was noticed.
    demand: int


class _Window:
    __slots__ = ("ends_at", "lowest", "lows", "slice_s")

    def __init__(self, window_s: float, now: float) -> None:
        self.slice_s = window_s / SLICES
        self.ends_at = now + self.slice_s
        self.lowest = 0
        self.lows = array("q")

    def rate(self) -> float:
        lows = self.lows
        floors = [
            min(lows[n : n + SLICES_PER_FLOOR]) for n in range(0, len(lows), SLICES_PER_FLOOR)
        ]
        if len(lows) < SLICES or floors[-1] - floors[0] < LEAST_GROWTH:
            return 0
        mean = (floors[-1] - floors[0]) / (FLOORS - 1)
        even = all(LEAST_STEP <= (b - a) / mean <= MOST_STEP for a, b in pairwise(floors))
        return mean / (self.slice_s * SLICES_PER_FLOOR) if even else 0


class Trend:
    __slots__ = ("_due", "_held", "_lowest", "_windows")

    def __init__(self, window_s: float, now: float) -> None:
        self._windows = [_Window(window_s * scale, now) for scale in SCALES]
        self._due = self._windows[0].ends_at
        self._held = self._lowest = 0

    def add(self, demand: int, borrowing: bool, now: float) -> Leak | None:
        """Between readings the demand is taken to have stood still."""
        held, self._held = self._held, demand
        if now < self._due:
            self._lowest = min(self._lowest, demand)
            return None
        rate = 0.0
        for number, window in enumerate(self._windows):
            window.lowest = min(window.lowest, self._lowest)
            if now >= window.ends_at:
                passed = int((now - window.ends_at) / window.slice_s) + 1
                window.lows.extend([window.lowest, *[held] * min(passed - 1, SLICES)])
                del window.lows[:-SLICES]
                window.ends_at += passed * window.slice_s
                window.lowest = min(held, demand)
                if number or borrowing:
                    rate = rate or window.rate()
        self._due, self._lowest = self._windows[0].ends_at, min(held, demand)
        return Leak(rate, demand) if rate else None
