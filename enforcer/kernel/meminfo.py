"""The host's memory."""

import os
import re
from contextlib import suppress

from enforcer.kernel import files
from enforcer.kernel.libc import PAGE


def total_and_available() -> tuple[int, int]:
    words = files.read("/proc/meminfo").split(maxsplit=9)
    return int(words[1]) * 1024, int(words[7]) * 1024


def parked() -> int:
    """Free memory on per-CPU lists, which MemAvailable leaves out: from 6.7 on, up to 1/8 of it."""
    return PAGE * sum(map(int, re.findall(rb"count: +(\d+)", files.read("/proc/zoneinfo"))))


def numa_nodes() -> int:
    """The highest possible node, plus one."""
    try:
        return int(re.findall(rb"\d+", files.read("/sys/devices/system/node/possible"))[-1]) + 1
    except FileNotFoundError:
        return 1


def tmpfs_used() -> int:
    """On all the tmpfs mounts that this process can see."""
    used = {}
    for line in files.read("/proc/self/mounts").splitlines():
        _, path, kind, *_ = line.split()
        # Reaching a mount point elsewhere might cross a network file system, and block.
        if kind == b"tmpfs" and (path.count(b"/") <= 2 or path.startswith(b"/run/user/")):
            with suppress(OSError):
                space = os.statvfs(path)
                used[os.stat(path).st_dev] = (space.f_blocks - space.f_bfree) * space.f_frsize
    return sum(used.values())
