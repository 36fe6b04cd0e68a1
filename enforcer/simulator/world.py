"""The simulated host: time passes, running attempts grow and end, and a manager reacts."""

import heapq
from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import dataclass, field
from math import inf

from enforcer.policy.causes import Attempts
from enforcer.simulator.trace import Job

MOST_SAMPLES = 2000


@dataclass(slots=True, eq=False)
class Run:
    """A job, and its current attempt. A manager reads only `demand`, never the job's future."""

    job: Job
    number: int
    attempts: Attempts
    started_at: float = 0.0
    step: int = 0
    demand: int = 0


@dataclass
class Result:
    makespan_s: float = 0.0
    completed: int = 0
    failed: int = 0
    kills: int = 0
    kills_within_reservation: int = 0
    lost_work_s: float = 0.0
    work_s: float = 0.0
    kills_by_cause: Counter[str] = field(default_factory=Counter)
    #: Time, bytes in use and bytes reserved, for the picture.
    samples: list[tuple[float, int, int]] = field(default_factory=list)


class World(ABC):
    def __init__(self, capacity: int, slots: int, retries: int) -> None:
        self.capacity, self.slots, self.retries = capacity, slots, retries
        self.now = 0.0
        self.used = 0
        self.running: dict[Run, None] = {}
        self.result = Result()
        self._events: list[tuple[float, int, int, Run]] = []
        self._sample_s = 0.01

    @abstractmethod
    def submit(self, run: Run) -> None: ...

    @abstractmethod
    def grew(self, run: Run) -> None: ...

    @abstractmethod
    def ended(self, run: Run) -> None: ...

    @abstractmethod
    def react(self) -> None:
        """Starts and kills, after all that happened at one moment."""

    @abstractmethod
    def reserved(self) -> int: ...

    def next_look(self) -> float:
        """When to react even if nothing happens."""
        return inf

    def start(self, run: Run) -> None:
        run.started_at, run.step = self.now, 0
        self.running[run] = None
        self._schedule(run)

    def kill(self, run: Run, cause: str, next_memory: int | None, within: bool) -> None:
        self._vacate(run)
        result = self.result
        result.kills += 1
        result.kills_by_cause[cause] += 1
        result.kills_within_reservation += within
        result.lost_work_s += self.now - run.started_at
        if run.attempts.again(cause, next_memory):
            self.submit(run)
        else:
            result.failed += 1

    def replay(self, jobs: list[Job], backfill: bool = False) -> Result:
        for number, job in enumerate(jobs):
            self.submit(Run(job, number, Attempts(self.retries, backfill)))
        events, result = self._events, self.result
        self.react()
        while result.completed + result.failed < len(jobs):
            self.now = min(events[0][0] if events else inf, self.next_look())
            if self.now == inf:
                raise RuntimeError("tasks wait, but nothing runs")
            while events and events[0][0] <= self.now:
                _, _, attempt, run = heapq.heappop(events)
                if run in self.running and attempt == run.attempts.number:
                    self._advance(run)
            self.react()
            if not result.samples or self.now - result.samples[-1][0] >= self._sample_s:
                self._sample()
        result.makespan_s = self.now
        result.work_s = sum(job.duration_s for job in jobs)
        return result

    def _schedule(self, run: Run) -> None:
        job = run.job
        at_s = job.seconds[run.step] if run.step < len(job.seconds) else job.duration_s
        due = run.started_at + min(at_s, job.duration_s)
        heapq.heappush(self._events, (due, run.number, run.attempts.number, run))

    def _advance(self, run: Run) -> None:
        job = run.job
        if run.step < len(job.seconds) and (not run.step or job.seconds[run.step] < job.duration_s):
            self.used += job.usage[run.step] - run.demand
            run.demand = job.usage[run.step]
            run.step += 1
            self.grew(run)
            self._schedule(run)
        elif self.now < run.started_at + job.duration_s:
            self._schedule(run)
        else:
            self._vacate(run)
            self.result.completed += 1
            self.ended(run)

    def _vacate(self, run: Run) -> None:
        del self.running[run]
        self.used -= run.demand
        run.demand = 0

    def _sample(self) -> None:
        samples = self.result.samples
        samples.append((self.now, self.used, self.reserved()))
        if len(samples) > MOST_SAMPLES:
            del samples[1::2]
            self._sample_s = max(2 * self._sample_s, self.now / MOST_SAMPLES)
