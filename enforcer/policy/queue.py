"""Who waits for a pool, and in what order."""

from collections import OrderedDict
from itertools import islice

from enforcer.policy.model import Task

#: How many kinds of waiter of one user are considered at a time, so that the work is bounded.
LANES = 128

Lane = OrderedDict[Task, int]


class Line:
    """One user's waiters of one priority. Those that would be judged alike share a lane."""

    def __init__(self) -> None:
        self._lanes: dict[object, Lane] = {}
        self._front: tuple[Task | None, float] = (None, 0.0)

    def __bool__(self) -> bool:
        return bool(self._lanes)

    @staticmethod
    def lane_of(task: Task) -> object:
        request = task.request
        return request.kind, request.memory, request.max, request.backfill, request.group

    def add(self, task: Task, ticket: int) -> None:
        self._lanes.setdefault(self.lane_of(task), Lane())[task] = ticket

    def remove(self, task: Task) -> None:
        key = self.lane_of(task)
        del self._lanes[key][task]
        if not self._lanes[key]:
            del self._lanes[key]

    def heads(self) -> list[Task]:
        """The first of each lane, in order of arrival."""
        firsts = [next(iter(lane.items())) for lane in islice(self._lanes.values(), LANES)]
        return [task for task, _ in sorted(firsts, key=lambda first: first[1])]

    def front_since(self, task: Task, now: float) -> float:
        """A task ages only at the front, so a long backlog earns its user nothing."""
        if self._front[0] is not task:
            self._front = (task, now)
        return self._front[1]


class Queue:
    def __init__(self) -> None:
        self.lines: dict[tuple[int, int], Line] = {}
        self.tasks: dict[Task, None] = {}
        self._tickets = 0

    def add(self, task: Task) -> None:
        self._tickets += 1
        self.tasks[task] = None
        key = task.request.user, task.request.priority
        self.lines.setdefault(key, Line()).add(task, self._tickets)

    def remove(self, task: Task) -> None:
        del self.tasks[task]
        key = task.request.user, task.request.priority
        self.lines[key].remove(task)
        if not self.lines[key]:
            del self.lines[key]
