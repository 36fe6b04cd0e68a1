"""One process, held by pidfd so that a reused pid is never mistaken for it."""

import errno
import os
import select
import signal
from typing import NamedTuple

from enforcer.kernel import files
from enforcer.kernel.cgroup import unless_gone
from enforcer.kernel.libc import PAGE, process_mrelease


class Status(NamedTuple):
    parent: int
    uid: int


class Process:
    def __init__(self, pid: int, fd: int | None = None) -> None:
        self.pid = pid
        self.fd = -1
        try:
            self.fd = os.pidfd_open(pid) if fd is None else fd
        except OSError as error:
            # The pid is no process's: it is being collected just now, or a thread has it.
            if error.errno in (errno.EINVAL, errno.ENOENT):
                raise ProcessLookupError(errno.ESRCH, "the process has ended") from None
            raise

    def __del__(self) -> None:
        if self.fd >= 0:
            os.close(self.fd)

    @classmethod
    def from_fd(cls, fd: int) -> "Process":
        """Takes over a pidfd, which may come from another pid namespace."""
        process = cls(0, fd)
        info = files.read(f"/proc/self/fdinfo/{fd}").partition(b"\nPid:")[2]
        process.pid = int(info.split()[0]) if info else 0
        if process.pid <= 0:
            raise ProcessLookupError("not the pidfd of a live process")
        return process

    def copy(self) -> "Process":
        return Process(self.pid, os.dup(self.fd))

    def wait_status(self) -> int | None:
        """Of a process that has ended, for as long as its parent has not collected it.

        The `stat` of a live process is never read: that waits for an exec, which it can stall.
        """
        with unless_gone():
            status = int(files.read(f"/proc/{self.pid}/stat").split()[-1])
            signal.pidfd_send_signal(self.fd, 0)
            return status
        return None

    def alive(self) -> bool:
        poller = select.poll()
        poller.register(self.fd, select.POLLIN)
        return not poller.poll(0)

    def signal(self, number: int) -> None:
        with unless_gone():
            signal.pidfd_send_signal(self.fd, number)

    def release_memory(self) -> None:
        """Frees a killed process's memory, even if it is itself unable to run. Blocks."""
        process_mrelease(self.fd)


def is_pidfd(fd: int) -> bool:
    try:
        signal.pidfd_send_signal(fd, 0)
    except OSError as error:
        return error.errno != errno.EBADF
    return True


def all_pids() -> list[int]:
    return sorted(int(name) for name in os.listdir("/proc") if name.isdigit())


def status(pid: int) -> Status:
    content = files.read(f"/proc/{pid}/status")
    parent, uid = (int(content.partition(key)[2].split()[0]) for key in (b"\nPPid:", b"\nUid:"))
    return Status(parent, uid)


def name(pid: int) -> str:
    with unless_gone():
        return files.read(f"/proc/{pid}/comm")[:-1].decode(errors="replace")
    return "?"


def private_bytes(pid: int) -> int:
    """Resident anonymous memory. Takes no lock that the process could be holding."""
    with unless_gone():
        _, resident, shared, *_ = files.read(f"/proc/{pid}/statm").split()
        return (int(resident) - int(shared)) * PAGE
    return 0


def own_share_bytes(pid: int) -> int:
    """Anonymous memory, with pages shared after a fork divided among their holders. Slow."""
    with unless_gone():
        found = files.read(f"/proc/{pid}/smaps_rollup").partition(b"\nPss_Anon:")[2]
        return int(found.split()[0]) * 1024 if found else 0
    return 0


def family(leader: int) -> list[int]:
    """Its descendants and, if it leads a session, the orphans left in that; parents first."""
    children: dict[int, list[int]] = {}
    found = {leader: None}
    for pid in all_pids():
        with unless_gone():
            children.setdefault(status(pid).parent, []).append(pid)
            if os.getsid(pid) == leader:
                found[pid] = None
    pids = list(found)
    for pid in pids:
        pids += (child for child in children.get(pid, ()) if child not in found)
    return pids


def set_oom_score_adj(pid: int, value: int) -> None:
    with unless_gone():
        files.write(f"/proc/{pid}/oom_score_adj", value)
