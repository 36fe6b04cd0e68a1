"""A pool's books."""

from collections import Counter
from typing import NamedTuple, TypeVar

from enforcer.policy.model import ACTIVE, LEAVING, State, Task
from enforcer.units import MIB, Size

#: A dying task that has given nothing back for this long is no longer counted on.
PROGRESS_S = 1.0
UNOWNED_NOISE = 32 * MIB

_Key = TypeVar("_Key")


class Entry(NamedTuple):
    reserved: int = 0
    booked: int = 0
    slots: int = 0
    likely_loan: int = 0


def entry_of(task: Task) -> Entry:
    if task.state in ACTIVE or task.state is State.STOPPING:
        booked = max(task.reserved, task.expected) if task.reserved else 0
        if task.request.declared:
            return Entry(task.reserved, task.reserved, 1, booked - task.reserved)
        return Entry(task.reserved, booked, 1)
    if task.state in (State.WAITING, State.ENDED):
        return Entry()
    # Its reservation is void, but what it still holds cannot be promised to another.
    return Entry(0, task.demand, int(task.state is State.DYING))


class Pool:
    """Totals are only ever changed by `post`, which can be repeated without harm."""

    def __init__(self, name: str, configured: Size | None) -> None:
        self.name = name
        self.configured = configured
        self.capacity = 0
        #: The most that the capacity could be, were nothing else running on the host.
        self.ceiling = 0
        #: Whether the capacity is what the host can spare, and not a configured figure.
        self.host_bound = False
        #: Measured for the pool as a whole, so that they include memory that no task owns.
        self.demand = 0
        self.cache = 0

        self.reserved = 0
        self.booked = 0
        #: What tasks of classes that outgrow their declarations are expected to borrow.
        self.likely_loans = 0
        self._owned = 0
        self._demands: dict[Task, int] = {}
        self.booked_by_user: Counter[int] = Counter()
        self.running_by_group: Counter[str] = Counter()

        # Dictionaries, for their order: oldest first.
        self.entries: dict[Task, Entry] = {}
        self.borrowers: dict[Task, None] = {}
        self.unbacked: dict[Task, None] = {}
        self.frozen: dict[Task, None] = {}
        self.leaving: dict[Task, None] = {}
        self.immovable: dict[Task, None] = {}
        self.observed: dict[Task, None] = {}
        self.spared: dict[Task, None] = {}

    def post(self, task: Task) -> None:
        """Brings the books into line with the task as it now is."""
        new, old = entry_of(task), self.entries.get(task, Entry())
        if new != old:
            self.reserved += new.reserved - old.reserved
            self.booked += new.booked - old.booked
            self.likely_loans += new.likely_loan - old.likely_loan
            _add(self.booked_by_user, task.request.user, new.booked - old.booked)
            _add(self.running_by_group, task.request.group, new.slots - old.slots)
        state = task.state
        if state in (State.WAITING, State.ENDED):
            self.entries.pop(task, None)
            self._owned -= self._demands.pop(task, 0)
        else:
            self.entries[task] = new
            self._owned += task.demand - self._demands.get(task, 0)
            self._demands[task] = task.demand
        active = state in ACTIVE
        for members, belongs in (
            (self.borrowers, active and task.demand > task.reserved and not task.would_be),
            (self.observed, active and task.request.observe),
            (self.spared, active and task.would_be is not None),
            (self.unbacked, active and task.reserved < task.size),
            (self.frozen, state is State.FROZEN),
            (self.leaving, state in LEAVING),
            (self.immovable, state is State.STUCK or state is State.RESIDUE),
        ):
            if belongs:
                members[task] = None
            else:
                members.pop(task, None)

    def returning(self, now: float) -> int:
        """Memory on its way back. It counts as free, so one shortage costs one round of kills."""
        return sum(
            task.demand
            for task in self.leaving
            if task.state is State.STOPPING or now - task.changed_at < PROGRESS_S
        )

    def spared_bytes(self) -> int:
        """What would be free, had observe mode not held kills back."""
        return sum(task.demand for task in self.spared)

    @property
    def unowned(self) -> int:
        """Charged to the pool and to no task, beyond the noise between two readings."""
        return max(0, self.demand - self._owned - UNOWNED_NOISE)

    @property
    def free(self) -> int:
        """What can still be promised; negative if more has been than there now is."""
        return self.capacity - self.unowned - self.booked

    @property
    def reachable(self) -> int:
        """What could be promised with every task gone."""
        return self.capacity - self.immovable_bytes() - self.unowned

    @property
    def advisable(self) -> int:
        """The most that is worth asking for: what the host can spare is never quite steady."""
        return self.capacity * 19 // 20 if self.host_bound else self.ceiling

    def immovable_bytes(self) -> int:
        return sum(task.demand for task in self.immovable)

    def active(self) -> list[Task]:
        return [task for task in self.entries if task.state in ACTIVE and not task.would_be]


def _add(totals: Counter[_Key], key: _Key, change: int) -> None:
    totals[key] += change
    if not totals[key]:
        del totals[key]
