"""Learns what each class needs."""

from collections import deque
from statistics import fmean, median_low
from typing import NamedTuple

from enforcer.policy.ledger import Pool
from enforcer.policy.model import IMPLAUSIBLE, Request, Rules, Task
from enforcer.units import MIB

#: After this long, a task's use says something about its class.
PROBATION_S = 3.0
SAMPLES = 32
CLASSES_PER_USER = 512
MARGIN = 1.15
#: A rare peak this many times the median is taken for a leak.
OUTLIER = 3


class Sample(NamedTuple):
    """An attempt that ran to its end."""

    peak: int
    sustained: int
    duration_s: float
    declared: int | None


def retry_size(rules: Rules, used: int, most: int) -> int | None:
    """In whole MiB; None if there is no more to be had."""
    wanted = max(int(used * rules.retry_factor), used + rules.retry_step)
    wanted = min(-(-wanted // MIB) * MIB, most // MIB * MIB)
    return wanted if wanted > used else None


class Habits:
    """What is known of one class."""

    def __init__(self) -> None:
        self.samples: deque[Sample] = deque(maxlen=SAMPLES)
        #: The mean, and a high peak, of the samples that are not taken for leaks.
        self.usual = Sample(0, 0, 0, None)
        self.high_peak = 0
        self.median_by_declared: dict[int | None, int] = {}
        #: What a kill suggested; it fades as tasks finish with less.
        self.raised = 0
        #: A task that is later than this does not behave as its class has.
        self.overdue_s = PROBATION_S
        #: Its usual peak, over what it declares.
        self.understatement = 0.0
        self.learned_at = 0.0
        self.running: dict[Task, None] = {}
        self._survey = (-1e9, 0)

    def add(self, sample: Sample) -> None:
        self.samples.append(sample)
        self.raised = max(min(self.raised, sample.peak), self.raised * 3 // 4)
        bound = OUTLIER * median_low(each.peak for each in self.samples)
        normal = [each for each in self.samples if each.peak <= bound]
        if 4 * len(normal) < 3 * len(self.samples) and len(self.samples) >= 8:
            normal = list(self.samples)
        peaks, levels, durations, _ = zip(*normal, strict=True)
        self.usual = Sample(int(fmean(peaks)), int(fmean(levels)), fmean(durations), None)
        self.high_peak = sorted(peaks)[len(peaks) * 9 // 10]
        self.overdue_s = max(PROBATION_S, 2 * max(durations))
        self.understatement = median_low(
            each.peak / each.declared if each.declared else 0 for each in normal
        )
        alike = [each.sustained for each in self.samples if each.declared == sample.declared]
        if len(alike) >= 3:
            if len(self.median_by_declared) >= SAMPLES:
                self.median_by_declared.clear()
            self.median_by_declared[sample.declared] = median_low(alike)

    def running_peak(self, now: float) -> int:
        """The median peak of the tasks past their probation; 0 if there are none."""
        if now - self._survey[0] >= 1:
            peaks = [task.peak for task in self.running if now - task.started_at >= PROBATION_S]
            self._survey = (now, median_low(peaks or [0]))
        return self._survey[1]


class Sizing:
    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        self._users: dict[int, dict[str, Habits]] = {}
        self._understatements: dict[int, float] = {}

    def habits(self, request: Request) -> Habits:
        """Users share nothing here, so none can poison or crowd out another's classes."""
        classes = self._users.setdefault(request.user, {})
        habits = classes.get(request.kind)
        if habits is None:
            if len(classes) >= CLASSES_PER_USER:
                classes.pop(next((k for k, old in classes.items() if not old.running), ""), None)
            habits = classes[request.kind] = Habits()
        return habits

    def plan(self, task: Task, pool: Pool, now: float) -> tuple[int, int]:
        """The reservation for a waiting task, and what it is expected to need."""
        request = task.request
        rules, habits, declared = self.rules, self.habits(request), request.memory
        most = max(1, min(request.max, pool.reachable))
        if declared and request.declared:
            # What a class really uses may delay a declaration that fits, but never bar it.
            if now - max(task.submitted_at, habits.learned_at) > habits.overdue_s:
                return declared, 0
            return declared, min(habits.median_by_declared.get(declared, 0), most)
        cold_start = rules.cold_start_in(pool.ceiling)
        seen = int(MARGIN * (habits.high_peak or habits.running_peak(now)))
        if declared is not None and not seen:
            return max(declared, 1), min(cold_start, most)
        if declared is None and not habits.samples:
            seen = max(seen, cold_start)
        size = min(
            max(seen, min(habits.raised, self._raise_cap(habits, pool)), rules.minimum), most
        )
        return size, size

    def settle(self, task: Task, now: float) -> bool:
        """Once seen at work, a task is booked by its own use. Returns whether it now has been."""
        age_s = now - task.started_at
        if task.size >= IMPLAUSIBLE:
            if age_s > self.habits(task.request).overdue_s:
                task.expected = min(task.expected, task.peak)
                return True
            return False
        if age_s < PROBATION_S:
            return False
        least = min(IMPLAUSIBLE, self.rules.minimum)
        use = min(max(int(task.peak * MARGIN), least), task.request.max)
        task.size = min(use, max(task.expected, task.size))
        task.expected = use
        return True

    def next_memory(self, task: Task, pool: Pool) -> int | None:
        """For an offender's retry. None if it has already had all that it can get."""
        cap = self.rules.cap_of(task.request.user, pool.ceiling)
        most = min(task.request.max, pool.advisable, cap)
        return retry_size(self.rules, max(task.peak, task.size), most)

    def learn(self, request: Request, sample: Sample, now: float) -> None:
        habits = self.habits(request)
        habits.add(sample)
        classes = self._users[request.user]
        classes[request.kind] = classes.pop(request.kind)  # The least recent is forgotten first.
        habits.learned_at = now
        self._understatements.pop(request.user, None)

    def understatement(self, user: int) -> float:
        """From 1 to 2: how far this user's declarations have been seen to fall short."""
        if user not in self._understatements:
            worst = max(each.understatement for each in self._users[user].values())
            self._understatements[user] = min(max(worst, 1), 2)
        return self._understatements[user]

    def raise_class(self, request: Request, size: int) -> None:
        habits = self.habits(request)
        habits.raised = max(habits.raised, size)

    def _raise_cap(self, habits: Habits, pool: Pool) -> int:
        """A killed task may have been a leak, so it can raise its class only so far."""
        if habits.samples:
            return max(2 * habits.high_peak, habits.high_peak + self.rules.retry_step)
        return pool.ceiling // 2
