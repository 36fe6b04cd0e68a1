"""Runs the probe, and py-spy, each in a process of its own."""

import json
import os
import shutil
import signal
import subprocess
import sys
from collections import Counter

from enforcer.errors import EnforcerError
from enforcer.kernel import cgroup, process
from enforcer.protocol import Message
from enforcer.trace import probe

#: BCC comes from the distribution, whatever environment we run in. `bcc` on PyPI is unrelated.
SYSTEM_PYTHON = "/usr/bin/python3"
_INSTALL_BCC = "apt install python3-bpfcc, or dnf install python3-bcc; not bcc from PyPI"


def _check_headers() -> None:
    release = os.uname().release
    places = (f"/lib/modules/{release}/build", "/sys/kernel/kheaders.tar.xz")
    if not os.environ.get("BCC_KERNEL_SOURCE") and not any(map(os.path.exists, places)):
        raise EnforcerError(
            "BCC needs this kernel's headers",
            f"apt install linux-headers-{release}, or dnf install kernel-devel-{release}",
        )


def kept_by(path: str, seconds: float) -> list[Message]:
    """The stacks, leaf first, that took memory in that time and still hold it; largest first."""
    if not os.path.exists(SYSTEM_PYTHON):
        raise EnforcerError("BCC is not installed", _INSTALL_BCC)
    depth = path.removeprefix(cgroup.mount_point() or "").count("/")
    command = [
        SYSTEM_PYTHON,
        "-I",
        probe.__file__,
        *map(str, (os.stat(path).st_ino, depth, seconds)),
    ]
    # Ctrl-C is for the probe, which then reports what it has.
    before = signal.signal(signal.SIGINT, lambda *_: None)
    done = subprocess.run(command, stdout=subprocess.PIPE)
    signal.signal(signal.SIGINT, before)
    if done.returncode == probe.NO_BCC:
        raise EnforcerError("BCC is not installed", _INSTALL_BCC)
    if done.returncode:
        _check_headers()
        raise EnforcerError("the probe failed", "this BCC may be older than the kernel")
    totals: Counter[tuple[int, tuple[str, ...]]] = Counter()
    for each in json.loads(done.stdout):
        totals[each["pid"], tuple(each["frames"])] += each["bytes"]
    return [
        {"pid": pid, "process": process.name(pid), "frames": frames, "bytes": size}
        for (pid, frames), size in totals.most_common()
    ]


def is_python(pid: int) -> bool:
    try:
        return os.path.basename(os.readlink(f"/proc/{pid}/exe")).startswith("python")
    except OSError:
        return False


def python_stacks(pid: int) -> list[list[str]] | None:
    """Where each thread is now, innermost first; None without py-spy."""
    path = os.pathsep.join((os.path.dirname(sys.executable), os.environ.get("PATH", "")))
    if not (spy := shutil.which("py-spy", path=path)):
        return None
    command = [spy, "dump", "--json", "--nonblocking", "--pid", str(pid)]
    done = subprocess.run(command, capture_output=True)
    return [
        [f"{f['name']} ({f['short_filename']}:{f['line']})" for f in thread["frames"]]
        for thread in ([] if done.returncode else json.loads(done.stdout))
    ]
