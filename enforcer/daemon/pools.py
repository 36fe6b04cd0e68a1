"""A pool's cgroup."""

import fcntl
import os
from contextlib import suppress

from enforcer.daemon import tree
from enforcer.daemon.handle import Handle
from enforcer.daemon.knob import Knob
from enforcer.daemon.loop import Workers
from enforcer.daemon.sensor import Sensor
from enforcer.errors import EnforcerError
from enforcer.kernel import files
from enforcer.kernel.cgroup import Cgroup, unless_gone
from enforcer.policy.host import Host
from enforcer.policy.ledger import Pool
from enforcer.units import MIB

#: A removed cgroup lives on in the kernel for as long as any of its cache does.
MOST_DYING = 64


def claim(root: Cgroup, name: str) -> Cgroup:
    """Opens a pool's cgroup, and locks it for as long as it stays open."""
    cgroup = root.child(tree.POOL_PREFIX + name)
    # Any user could lock a directory, but only root can open this file.
    lock = os.open("cgroup.kill", os.O_WRONLY, dir_fd=cgroup.fd)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(lock)
        raise EnforcerError(
            f"another daemon already governs pool {name}",
            "stop that one first, or give this one pools of other names",
        ) from None
    tree.enable_controllers(cgroup)
    return cgroup


class PoolGroup:
    def __init__(self, books: Pool, cgroup: Cgroup, sensor: Sensor, workers: Workers) -> None:
        self.books, self.cgroup = books, cgroup
        #: Tells this pool from every other, on any host, whatever their names and addresses.
        self.identity = (
            f"{files.read('/proc/sys/kernel/random/boot_id').decode().strip()}/{cgroup.id}"
        )
        #: Tasks with memory that is not charged under this cgroup.
        self.elsewhere: dict[Handle, None] = {}
        self.watch = sensor.watch_pool(cgroup)
        self._workers = workers
        self._brake = Knob(cgroup, "memory.high", workers)
        self._wall = Knob(cgroup, "memory.max", workers)
        self._last_wall = cgroup.limit("memory.max")
        self._trimming = False

    def read(self) -> None:
        self.watch.note()
        memory = self.cgroup.memory()
        self.books.demand, self.books.cache = memory.demand, memory.cache
        for handle in self.elsewhere:
            if handle.cage and not handle.cage.cgroup.ours:
                self.books.demand += handle.task.demand
                self.books.cache += handle.task.cache
            else:
                self.books.demand += handle.prior

    def apply(self, host: Host) -> None:
        pool = self.books
        base, brake, last_line, self._last_wall = host.limits(pool, self._last_wall)
        self._wall.set(self._last_wall, pool.demand + pool.cache)
        self._brake.set(brake, pool.demand + pool.cache)
        self.watch.arm(pool.demand, pool.demand + host.pool_room(pool), last_line, base)

    def forget(self) -> None:
        self._brake.forget()
        self._wall.forget()

    def trim(self) -> None:
        """Keeps removed cgroups from piling up."""
        with unless_gone():
            dying = self.cgroup.count("cgroup.stat", "nr_dying_descendants")
            if dying > MOST_DYING and not self._trimming:
                self._trimming = True
                self._workers.do(self._trim)

    def _trim(self) -> None:
        # Reclaim empties removed cgroups first, and spares cache within a reservation.
        for _ in range(4):
            with suppress(OSError):
                self.cgroup.write("memory.reclaim", 2 * MIB)
        self._trimming = False
