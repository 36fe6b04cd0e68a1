"""Who waits for a pool, and in what order."""

from collections import OrderedDict
from heapq import nlargest
from itertools import islice

from enforcer.policy.model import Task

#: How many of a user's priorities, and kinds of waiter at each, are considered at a time.
LINES, LANES = 4, 128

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
        self._lines: dict[int, dict[int, Line]] = {}
        self.tasks: dict[Task, None] = {}
        self._tickets = 0

    def add(self, task: Task) -> None:
        self._tickets += 1
        self.tasks[task] = None
        lines = self._lines.setdefault(task.request.user, {})
        lines.setdefault(task.request.priority, Line()).add(task, self._tickets)

    def remove(self, task: Task) -> None:
        del self.tasks[task]
        user, priority = task.request.user, task.request.priority
        self._lines[user][priority].remove(task)
        if not self._lines[user][priority]:
            del self._lines[user][priority]
        if not self._lines[user]:
            del self._lines[user]

    def lines(self) -> list[Line]:
        return [lines[key] for lines in self._lines.values() for key in nlargest(LINES, lines)]
