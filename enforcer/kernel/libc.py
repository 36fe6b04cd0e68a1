"""System calls that the standard library lacks."""

import os

from enforcer.kernel._native import ffi

PAGE = os.sysconf("SC_PAGE_SIZE")

_MCL_CURRENT, _MCL_FUTURE, _MCL_ONFAULT = 1, 2, 4
_M_ARENA_MAX = -8
_SYS_PROCESS_MRELEASE = 448

_libc = ffi.dlopen(None)


def last_error() -> OSError:
    return OSError(ffi.errno, os.strerror(ffi.errno))


def trim_heap() -> None:
    """Returns freed memory, and keeps threads from each growing a heap of their own."""
    _libc.mallopt(_M_ARENA_MAX, 1)
    _libc.malloc_trim(0)


def mlockall() -> None:
    """Keeps in memory each page that has been or will be touched, and no others."""
    if _libc.mlockall(_MCL_CURRENT | _MCL_FUTURE | _MCL_ONFAULT):
        raise last_error()


def process_mrelease(pidfd: int) -> None:
    """Failure is not reported: it means that the process got there first."""
    _libc.syscall(_SYS_PROCESS_MRELEASE, ffi.cast("long", pidfd), ffi.cast("long", 0))
