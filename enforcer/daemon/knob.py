"""A limit file of one cgroup."""

from enforcer.daemon.loop import Workers
from enforcer.kernel.cgroup import Cgroup, unless_gone
from enforcer.kernel.libc import PAGE
from enforcer.units import UNLIMITED


class Knob:
    """Setting a limit under the usage makes the writer reclaim, which took up to 350 ms.
    Such writes go to a thread, and the last value set wins."""

    __slots__ = ("_busy", "_cgroup", "_name", "_workers", "value")

    def __init__(self, cgroup: Cgroup, name: str, workers: Workers, value: int = 0) -> None:
        self._cgroup, self._name, self._workers = cgroup, name, workers
        self.value = value
        self._busy = False

    def set(self, value: int, usage: int) -> None:
        if value == self.value:
            return
        raising = value > max(self.value, usage)
        self.value = value
        if raising:
            self._write(value)
        elif not self._busy:
            self._write_slowly()

    def differs(self) -> bool:
        return (
            bool(self.value)
            and not self._busy
            and self._cgroup.limit(self._name) != self.value // PAGE * PAGE
        )

    def forget(self) -> None:
        """Someone else may have written the file."""
        self.value = 0

    def _write(self, value: int) -> int:
        with unless_gone():
            self._cgroup.write(self._name, "max" if value >= UNLIMITED else value)
        return value

    def _write_slowly(self) -> None:
        self._busy = True
        # The value is taken when its turn comes: an old wall could be under the usage by then.
        self._workers.ask(lambda: self.value and self._write(self.value), self._written)

    def _written(self, written: int | Exception) -> None:
        self._busy = False
        if isinstance(written, Exception):
            raise written
        if self.value and written != self.value:
            self._write_slowly()
