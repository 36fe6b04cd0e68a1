"""System calls that the standard library lacks."""

import os
import resource
from contextlib import suppress

from enforcer.kernel import files
from enforcer.kernel._native import ffi

PAGE = os.sysconf("SC_PAGE_SIZE")

_MCL_CURRENT, _MCL_FUTURE, _MCL_ONFAULT = 1, 2, 4
_M_ARENA_MAX = -8
_SYS_PIDFD_GETFD, _SYS_PROCESS_MRELEASE = 438, 448

_libc = ffi.dlopen(None)


def last_error() -> OSError:
    return OSError(ffi.errno, os.strerror(ffi.errno))


def trim_heap() -> None:
    """Returns freed memory, and keeps threads from each growing a heap of their own."""
    _libc.mallopt(_M_ARENA_MAX, 1)
    _libc.malloc_trim(0)


def hurry(priority: int) -> None:
    """Lets the calling thread run ahead of every task, as far as the host allows."""
    with suppress(PermissionError):
        os.nice(-20)
        os.sched_setscheduler(0, os.SCHED_RR | os.SCHED_RESET_ON_FORK, os.sched_param(priority))


def stay_ready(priority: int) -> bool:
    """Keeps this process running on a host with no memory to spare. Returns as `lock_memory`."""
    hurry(priority)
    with suppress(PermissionError):
        files.write("/proc/self/oom_score_adj", -1000)
    trim_heap()
    return lock_memory()


def lock_memory() -> bool:
    """Only pages that have been or will be touched are locked. Returns whether that worked."""
    # Under a limit, locking future pages would make allocations fail later.
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (resource.RLIM_INFINITY,) * 2)
    return not _libc.mlockall(_MCL_CURRENT | _MCL_FUTURE | _MCL_ONFAULT)


def pidfd_getfd(pidfd: int, number: int) -> int:
    fd: int = _libc.syscall(_SYS_PIDFD_GETFD, *(ffi.cast("long", n) for n in (pidfd, number, 0)))
    if fd < 0:
        raise last_error()
    return fd


def process_mrelease(pidfd: int) -> None:
    """Failure is not reported: it means that the process got there first."""
    _libc.syscall(_SYS_PROCESS_MRELEASE, ffi.cast("long", pidfd), ffi.cast("long", 0))
