"""The words of the policy."""

from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from typing import NamedTuple

from enforcer.policy.causes import Cause
from enforcer.policy.leaks import Leak, Trend
from enforcer.units import MIB, UNLIMITED, Size

#: No program fits in less, so a smaller declaration says nothing.
IMPLAUSIBLE = 4 * MIB


@dataclass(frozen=True, slots=True)
class Rules:
    """What the limit files say about the whole host."""

    floor: Size | None = None
    kill_attempts: int = 3
    kill_window_s: float = 180
    max_freeze_s: float = 10
    kill_outside: bool = False
    leak_window_s: float = 25 * 60
    ageing_s: float = 60
    cold_start: int = 256 * MIB
    minimum: int = 16 * MIB
    retry_factor: float = 1.5
    retry_step: int = 100 * MIB
    #: The most that one user other than root may have reserved at once.
    user_cap: Size | None = None

    def cap_of(self, user: int, pool_size: int) -> int:
        return self.user_cap.of(pool_size) if user and self.user_cap else UNLIMITED

    def cold_start_in(self, pool_size: int) -> int:
        return min(self.cold_start, pool_size // 4)


@dataclass(frozen=True, slots=True)
class Request:
    """What a task asks for, with its class's settings filled in."""

    name: str
    user: int = 0
    kind: str = ""
    pool: str = "default"
    #: None leaves the size to what the class has needed before.
    memory: int | None = None
    max: int = UNLIMITED
    overboard: float | None = None
    priority: int = 0
    backfill: bool = False
    wait_s: float = 3600
    swap: int = 0
    stop_signal: int = 15
    grace_s: float = 0
    #: At most `slots` tasks of one group run at once; 0 is no limit.
    group: str = ""
    slots: int = 0
    #: Another scheduler has admitted it: it starts now, and is backed when there is room.
    at_once: bool = False
    #: Root stands behind its size, so the size counts in its favour even while not backed.
    vouched: bool = False
    #: Root says that so much shared memory belongs to its scheduler, as Ray's object store does.
    shared_bytes: int = 0
    #: The limit files' class, if it has one.
    rule: str = ""
    #: Track it and record decisions, but carry none out.
    observe: bool = False

    @property
    def declared(self) -> bool:
        """Whether it names a size that means something."""
        return self.memory is not None and self.memory >= IMPLAUSIBLE


class State(StrEnum):
    WAITING = auto()
    RUNNING = auto()
    FROZEN = auto()
    STOPPING = auto()  # in its grace period
    DYING = auto()
    STUCK = auto()
    RESIDUE = auto()
    ENDED = auto()


_OVER = {State.RESIDUE, State.ENDED}
TRANSITIONS = {
    State.WAITING: {State.RUNNING, State.ENDED},
    State.RUNNING: {State.FROZEN, State.STOPPING, State.DYING, *_OVER},
    State.FROZEN: {State.RUNNING, State.STOPPING, State.DYING, *_OVER},
    State.STOPPING: {State.DYING, *_OVER},
    State.DYING: {State.STUCK, *_OVER},
    State.STUCK: _OVER,
    State.RESIDUE: {State.ENDED},
    State.ENDED: set(),
}
ACTIVE = frozenset({State.RUNNING, State.FROZEN})
LEAVING = frozenset({State.STOPPING, State.DYING})


@dataclass(frozen=True, slots=True)
class Verdict:
    cause: Cause
    demand: int = 0
    #: The figure that was passed: a capacity, a floor, or the task's own maximum.
    limit: int = 0
    shortage: int = 0
    #: What to ask for next; None where no size would help.
    next_memory: int | None = None


class Reading(NamedTuple):
    demand: int
    cache: int = 0
    #: The part of the demand that outlives a kill.
    residue: int = 0
    refaulting: bool = False


class HostReading(NamedTuple):
    total: int
    available: int
    #: Free memory that `available` leaves out.
    parked: int = 0


@dataclass(slots=True, eq=False)
class Task:
    id: str
    request: Request
    submitted_at: float
    state: State = State.WAITING
    started_at: float = 0.0
    #: The reservation it is due; `reserved` is less while the pool cannot back that.
    size: int = 0
    reserved: int = 0
    #: What it is thought to need, which admission leaves room for if above the reservation.
    expected: int = 0
    granted: int = 0
    #: The demand at which the controller wants to be woken.
    line: int = 0
    #: Whether the controller also wants to be woken when cache nears the grant.
    cache_line: bool = True

    demand: int = 0
    cache: int = 0
    residue: int = 0
    peak: int = 0
    read_at: float = 0.0
    #: Integrals over time of the demand cubed and to the fourth power; see `sustained`.
    moments: tuple[float, float] = (0.0, 0.0)
    #: The demand from which growth is next noticed, and when it last was.
    level: int = 0
    grew_at: float = -1e9

    marked: bool = False
    frozen_s: float = 0.0
    verdict: Verdict | None = None
    #: The verdict that observe mode held back. From then on the policy takes it for gone.
    would_be: Verdict | None = None
    trend: Trend | None = None
    leak: Leak | None = None
    #: When the state last changed or, for a dying task, when it last gave memory back.
    changed_at: float = 0.0
    kill_attempts: int = 0
    attempted_at: float = 0.0

    @property
    def over(self) -> int:
        return self.demand - self.reserved

    @property
    def backfill(self) -> bool:
        return self.request.backfill and not self.reserved

    @property
    def blameless(self) -> bool:
        """It has kept its word, but the pool could not promise it anything."""
        return self.reserved < self.size and self.demand <= self.size

    def accrue(self, now: float) -> None:
        weight = float(self.demand) ** 3 * (now - self.read_at)
        self.moments = self.moments[0] + weight, self.moments[1] + weight * self.demand
        self.read_at = now

    @property
    def sustained(self) -> int:
        """The high level that it holds for long: above the mean, yet blind to a short spike."""
        return int(self.moments[1] / self.moments[0]) if self.moments[0] else self.demand

    def move(self, state: State, now: float) -> None:
        if state not in TRANSITIONS[self.state]:
            raise ValueError(f"a {self.state} task cannot become {state}")
        if self.state is State.FROZEN:
            self.frozen_s += now - self.changed_at
        self.state, self.changed_at = state, now


class Do(Enum):
    ADMIT = auto()
    TURN_AWAY = auto()
    BACK = auto()  # it was running without its reservation, and now has it
    ADJUST = auto()  # its grant or line has changed
    MARK = auto()  # it has become a borrower, or stopped being one
    FREEZE = auto()
    THAW = auto()
    STOP = auto()
    KILL = auto()
    GIVE_UP = auto()
    SPARE = auto()  # it would have been killed
    SWITCH = auto()  # between being observed and being enforced
    WARN = auto()  # it leaks


LEADS_TO = {
    Do.FREEZE: State.FROZEN,
    Do.THAW: State.RUNNING,
    Do.STOP: State.STOPPING,
    Do.KILL: State.DYING,
    Do.GIVE_UP: State.STUCK,
}


class Action(NamedTuple):
    do: Do
    task: Task
