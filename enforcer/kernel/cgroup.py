"""One cgroup v2 directory, held by descriptor so that a reused path is never mistaken for it."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from enforcer.kernel import files

_KERNEL_PARTS = (b"kernel_stack", b"pagetables", b"percpu", b"slab")
_DEMAND_PARTS = (b"active_anon", b"inactive_anon", b"unevictable", b"sock")


class Memory(NamedTuple):
    demand: int
    cache: int
    anon: int
    shmem: int
    #: Shared memory that no process maps: files on tmpfs, which a kill does not free.
    unmapped_shmem: int
    reclaimable_slab: int
    refaulted_pages: int


@contextmanager
def unless_gone() -> Iterator[None]:
    """Cgroups and processes may vanish at any moment; then there is nothing left to do."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENODEV, errno.ESRCH):
            raise


class Cgroup:
    #: Whether we made it, and may do as we like with every process in it.
    ours = True

    def __init__(self, path: str) -> None:
        self.path = path
        self.fd = -1
        self.fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        self.id = os.fstat(self.fd).st_ino

    def __del__(self) -> None:
        # Closing with the last reference means that no thread can be left with a stale number.
        if self.fd >= 0:
            os.close(self.fd)

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    def child(self, name: str, mode: int = 0o755) -> "Cgroup":
        """Opens a child, creating it if need be."""
        with suppress(FileExistsError):
            os.mkdir(name, mode, dir_fd=self.fd)
        return Cgroup(f"{self.path}/{name}")

    def children(self) -> Iterator["Cgroup"]:
        if os.fstat(self.fd).st_nlink <= 2:
            return
        for name in [entry.name for entry in os.scandir(self.path) if entry.is_dir()]:
            with suppress(FileNotFoundError):
                yield Cgroup(f"{self.path}/{name}")

    def subtree(self) -> list["Cgroup"]:
        """This cgroup and all below it, parents first."""
        found = [self]
        for cgroup in found:
            with unless_gone():
                found.extend(cgroup.children())
        return found

    def has(self, name: str) -> bool:
        return os.access(name, os.F_OK, dir_fd=self.fd)

    def open(self, name: str) -> int:
        return os.open(name, os.O_RDONLY, dir_fd=self.fd)

    def read(self, name: str) -> bytes:
        return files.read(name, self.fd)

    def write(self, name: str, value: int | str) -> None:
        files.write(name, value, self.fd)

    def limit(self, name: str) -> int | None:
        """None where the limit is `max`, or does not exist, as in the root cgroup."""
        value = self.read(name).strip() if self.has(name) else b"max"
        return None if value == b"max" else int(value)

    def count(self, name: str, key: str) -> int:
        return int(files.pairs(self.read(name))[key.encode()])

    def populated(self) -> bool:
        with unless_gone():
            return bool(self.count("cgroup.events", "populated"))
        return False

    def pids(self) -> list[int]:
        """Of the whole subtree."""
        found: list[int] = []
        for cgroup in self.subtree():
            # Threaded sub-cgroups refuse the read; their processes are listed above them.
            with suppress(OSError):
                found += map(int, cgroup.read("cgroup.procs").split())
        return found

    def kill(self) -> None:
        with unless_gone():
            self.write("cgroup.kill", 1)

    def freeze(self, frozen: bool) -> None:
        with unless_gone():
            self.write("cgroup.freeze", int(frozen))

    def lift(self) -> None:
        """Removes the soft limit."""
        self.write("memory.high", "max")

    def restore(self) -> None:
        """Gives it the memory limits that it had before us."""
        for name, value in (
            ("memory.high", "max"),
            ("memory.low", "0"),
            ("memory.swap.max", "max"),
        ):
            with unless_gone():
                self.write(name, value)

    def memory(self) -> Memory:
        stat = files.pairs(self.read("memory.stat"))
        slab = int(stat[b"slab_reclaimable"])
        # The `kernel` total dates from 5.18.
        kernel = int(stat.get(b"kernel") or sum(int(stat[key]) for key in _KERNEL_PARTS))
        # Adding up parts, where subtracting cache from usage would count the pages that
        # reclaim has just taken off their list.
        demand = sum(int(stat[key]) for key in _DEMAND_PARTS) + max(0, kernel - slab)
        with suppress(FileNotFoundError):
            if swap := int(self.read("memory.swap.current")):
                demand += max(0, swap - int(stat.get(b"swapcached", 0)))
        shmem = int(stat[b"shmem"])
        return Memory(
            demand=demand,
            cache=int(stat[b"active_file"]) + int(stat[b"inactive_file"]) + slab,
            anon=int(stat[b"anon"]),
            shmem=shmem,
            unmapped_shmem=max(0, shmem - int(stat[b"file_mapped"])),
            reclaimable_slab=slab,
            refaulted_pages=int(stat[b"workingset_refault_file"]),
        )

    def note(self, key: str) -> bytes | None:
        """An extended attribute: it lives as long as the cgroup, and needs no disk."""
        return files.attribute(self.fd, f"user.enforcer.{key}")

    def set_note(self, key: str, value: bytes) -> None:
        os.setxattr(self.fd, f"user.enforcer.{key}", value)

    def notice(self) -> str | None:
        return files.notice(self.path)

    def set_notice(self, text: str) -> None:
        os.setxattr(f"{self.path}/{files.NOTICE_FILE}", files.NOTICE, text.encode())

    def remove(self) -> None:
        for cgroup in reversed(self.subtree()):
            with unless_gone():
                if os.stat(cgroup.path).st_ino == cgroup.id:
                    os.rmdir(cgroup.path)


def mount_point() -> str | None:
    """Where cgroup v2 is mounted."""
    for line in files.read("/proc/self/mounts").splitlines():
        _, path, kind, *_ = line.split()
        if kind == b"cgroup2":
            return os.fsdecode(path)
    return None


def path_of(pid: int) -> str:
    """A process's cgroup, relative to the mount point."""
    return os.fsdecode((b"\n" + files.read(f"/proc/{pid}/cgroup")).partition(b"\n0::")[2][:-1])
