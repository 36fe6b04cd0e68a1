"""A cgroup that someone else made, governed where it stands."""

import json
from contextlib import suppress
from fnmatch import fnmatchcase

from enforcer.kernel.cgroup import Cgroup, unless_gone

_LIMITS = ("memory.high", "memory.low", "memory.swap.max")


class InPlace(Cgroup):
    """An empty cgroup in the pool, its `home`, holds the notes and points here."""

    ours = False

    def __init__(self, home: Cgroup, pointer: bytes) -> None:
        self._home, saved = home, json.loads(pointer)
        self._members: str = saved["members"]
        self._limits: dict[str, str] = saved["limits"]
        super().__init__(saved["path"])
        if self.id != saved["id"]:
            raise FileNotFoundError(2, "another cgroup has its name")

    @classmethod
    def claim(cls, home: Cgroup, path: str, members: str) -> "InPlace":
        place = Cgroup(path)
        if not place.has("memory.high"):
            raise OSError(f"the memory controller is not enabled for {path}")
        limits = {name: place.read(name).decode() for name in _LIMITS if place.has(name)}
        pointer = json.dumps({"path": path, "id": place.id, "members": members, "limits": limits})
        home.set_note("place", pointer.encode())
        return cls(home, pointer.encode())

    @property
    def name(self) -> str:
        return self._home.name

    def _parts(self) -> list[Cgroup]:
        """Where the task's own processes are, apart from its scheduler's. Slurm's batch script
        sorts before the steps that it waits for, so it is the first to be killed."""
        parts = [Cgroup(self.path)]
        for pattern in filter(None, self._members.split("/")):
            parts = [c for part in parts for c in part.children() if fnmatchcase(c.name, pattern)]
        return sorted(parts, key=lambda part: part.path, reverse=True)

    def pids(self) -> list[int]:
        with unless_gone():
            return [pid for part in self._parts() for pid in part.pids()]
        return []

    def kill(self) -> None:
        with unless_gone():
            for part in self._parts():
                part.kill()

    def freeze(self, frozen: bool) -> None:
        """The freezer is the scheduler's, for suspending jobs."""

    def lift(self) -> None:
        with unless_gone():
            self.write("memory.high", self._limits["memory.high"])

    def note(self, key: str) -> bytes | None:
        return self._home.note(key)

    def set_note(self, key: str, value: bytes) -> None:
        self._home.set_note(key, value)

    def notice(self) -> str | None:
        return self._home.notice()

    def set_notice(self, text: str) -> None:
        self._home.set_notice(text)

    def restore(self) -> None:
        for name, value in self._limits.items():
            with unless_gone():
                self.write(name, value)

    def remove(self) -> None:
        self.restore()
        self._home.remove()


def governed(home: Cgroup) -> Cgroup:
    """The cgroup that a child of a pool stands for: usually itself."""
    if pointer := home.note("place"):
        with suppress(FileNotFoundError):
            return InPlace(home, pointer)
    return home


def tasks_of(pool: Cgroup) -> list[Cgroup]:
    found = []
    for home in pool.children():
        with unless_gone():
            found.append(governed(home))
    return found
