"""The host's floor, and what follows from it for each pool: capacity and kernel limits."""

from collections.abc import Collection
from typing import NamedTuple

from enforcer.policy.ledger import Pool
from enforcer.policy.model import HostReading, Rules
from enforcer.units import GIB, MIB, UNLIMITED


class Limits(NamedTuple):
    #: The capacity, or more while promises or use stand above that.
    base: int
    #: memory.high: trims cache, and slows tasks down if a recall is late.
    brake: int
    #: Where a borrower is killed in the kernel, while lenders still have room.
    last_line: int
    #: memory.max.
    wall: int


class Host:
    def __init__(self) -> None:
        self.reading = HostReading(0, 0)
        self.floor = 0
        #: Between a pool's capacity and its wall. It comes out of the floor, and only for
        #: as long as a recall takes.
        self.headroom = 0
        #: Bytes that kills have freed during this shortage.
        self.freed = 0
        #: False once a hunt has found nobody whom it may kill, until the shortage is over.
        self.prey_at_large = True

    def update(self, reading: HostReading, rules: Rules) -> None:
        self.reading = reading
        default = min(max(reading.total // 20, 128 * MIB), 4 * GIB)
        self.floor = default if rules.floor is None else rules.floor.of(reading.total)
        self.headroom = min(max(self.floor // 2, 32 * MIB), 2 * GIB)
        if not self.near_floor(reading.available):
            self.freed, self.prey_at_large = 0, True

    def near_floor(self, available: int) -> bool:
        """Whether parked memory, which is slow to count, could matter."""
        return available < 2 * self.floor

    @property
    def spare(self) -> int:
        """Available memory above the floor, less what a runaway gains while it is being killed."""
        # What a kill frees may be parked, and must not be taken for a shortage that goes on.
        unseen = min(self.reading.parked, self.freed)
        return self.reading.available + unseen - self.floor - self.headroom // 4

    @property
    def deficit(self) -> int:
        """How far the host is under its floor by the kindest reckoning."""
        return self.floor - self.reading.available - self.reading.parked

    @property
    def eviction_margin(self) -> int:
        """Available memory is an estimate, so the innocent go only well under the floor."""
        return self.floor // 4

    def share_out(self, pools: Collection[Pool]) -> None:
        """Configured pools come first, cut in proportion if need be; the others split the rest."""
        whole = max(0, self.reading.total - self.floor)
        left = spare = max(0, self.spare + sum(pool.demand for pool in pools))
        others = []
        asked = sum(p.configured.of(self.reading.total) for p in pools if p.configured is not None)
        for pool in pools:
            if pool.configured is None:
                others.append(pool)
                continue
            size = pool.configured.of(self.reading.total)
            pool.ceiling = min(size, size * whole // max(asked, 1))
            pool.capacity = min(pool.ceiling, size * spare // max(asked, 1))
            pool.host_bound = pool.capacity < pool.ceiling
            left -= pool.capacity
        whole -= sum(pool.ceiling for pool in pools if pool.configured is not None)
        for pool in others:
            pool.ceiling = max(0, whole) // len(others)
            pool.capacity = min(pool.ceiling, max(0, left) // len(others))
            pool.host_bound = True

    def tolerance(self, pool: Pool) -> int:
        """A kill that leaves its overshoot behind on tmpfs must not cost a second kill."""
        return min(pool.immovable_bytes(), self.headroom // 4) if pool.immovable else 0

    def pool_room(self, pool: Pool) -> int:
        """How far the pool's demand may grow before the controller has something to do."""
        room = pool.capacity - pool.demand + pool.spared_bytes()
        return room + self.tolerance(pool) if pool.borrowers else max(room, 0) + self.headroom // 4

    def room(self, pools: Collection[Pool]) -> int:
        """The same for the host's available memory."""
        spared = sum(pool.spared_bytes() for pool in pools)
        if any(pool.borrowers for pool in pools):
            return self.spare + spared + sum(map(self.tolerance, pools))
        deficit = self.deficit - spared
        return -deficit if deficit < 0 else self.eviction_margin - deficit

    def limits(self, pool: Pool, wall: int | None) -> Limits:
        """Promised memory is never walled off, and the wall never closes in on what is in use."""
        if pool.observed:
            return Limits(*[UNLIMITED] * 4)
        base = max(
            pool.capacity + self.tolerance(pool), min(pool.demand, pool.booked + pool.unowned)
        )
        if not pool.host_bound:
            base = max(base, pool.reserved + pool.immovable_bytes() + pool.unowned)
        if wall is not None:
            standing = wall - self.headroom
            base = max(base, min(standing, pool.demand))
            if abs(base - standing) < self.headroom // 8:
                base = standing
        return Limits(*(base + self.headroom * quarters // 4 for quarters in (0, 2, 3, 4)))
