"""Why a task was stopped, and what that means for trying it again."""

from enum import StrEnum, auto


class Cause(StrEnum):
    POOL = auto()
    HOST = auto()
    MAX = auto()
    OVERBOARD = auto()
    LAST_LINE = auto()
    KERNEL = auto()
    BACKFILL = auto()
    UNBACKED = auto()
    BYSTANDER = auto()
    TIMEOUT = auto()
    CANCELLED = auto()
    ABANDONED = auto()


OFFENCES = frozenset(
    {Cause.POOL, Cause.HOST, Cause.MAX, Cause.OVERBOARD, Cause.LAST_LINE, Cause.KERNEL}
)
EVICTIONS = frozenset({Cause.BACKFILL, Cause.UNBACKED, Cause.BYSTANDER})

#: After this many evictions a task waits for its reservation, so that it is sure to finish.
BACKFILL_TRIES = 3
MOST_EVICTIONS = 10


class Attempts:
    """The memory and the mode of each attempt at one command."""

    def __init__(self, retries: int, backfill: bool) -> None:
        self.retries_left = retries
        self.backfill = backfill
        self.number = 1
        #: None on the first attempt: whatever was asked for.
        self.memory: int | None = None
        self._evictions = 0

    def again(self, cause: str, next_memory: int | None) -> bool:
        """Moves on to the next attempt, if there is to be one."""
        if cause in EVICTIONS and self._evictions < MOST_EVICTIONS:
            self._evictions += 1
            self.backfill = self.backfill and self._evictions < BACKFILL_TRIES
        elif cause in OFFENCES and next_memory is not None and self.retries_left:
            self.retries_left -= 1
            self.backfill = False
        else:
            return False
        self.number += 1
        self.memory = next_memory
        return True
