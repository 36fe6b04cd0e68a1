"""Tells the owner of an adopted task why it was killed, as no `run` is there to.

The text goes to the task's own standard error, through a copy of its descriptor, and so with
no rights but the task's.
"""

import fcntl
import os
import stat
import threading
import time
from contextlib import suppress
from functools import partial

from enforcer import explanation
from enforcer.daemon import views
from enforcer.daemon.handle import Handle
from enforcer.daemon.loop import Lane
from enforcer.integrations import opencue
from enforcer.kernel import libc
from enforcer.kernel.cgroup import Cgroup
from enforcer.kernel.process import Process

#: The longest that a kill waits for its reason to be written.
PIPE_S = 0.02


def prepare(handle: Handle, cgroup: Cgroup) -> None:
    """Takes the copy ahead of time, since taking it can block."""
    with suppress(OSError, IndexError):
        speaker = handle.leader or Process(cgroup.pids()[0])
        fd = libc.pidfd_getfd(speaker.fd, 2)
        try:
            mode, writable = os.fstat(fd).st_mode, fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE
            if writable and speaker.pid in cgroup.pids():
                if stat.S_ISFIFO(mode):
                    # Not as a writer: the reader would wait for us before it saw the end.
                    handle.stderr_pipe = os.open(f"/proc/self/fd/{fd}", os.O_PATH)
                elif stat.S_ISREG(mode):
                    handle.stderr_file = os.dup(fd)
        finally:
            os.close(fd)


def _worded(handle: Handle, text: str) -> str:
    option = "--mem" if handle.adopted_by == "slurm" else "--memory"
    return f"enforcer: {text.replace('--memory', option)}\n"


def before_kill(handle: Handle) -> None:
    """A scheduler stops reading a pipe when the task ends, and takes one line at a time."""
    if handle.stderr_pipe is not None:
        line = _worded(handle, explanation.on_one_line(views.receipt(handle, time.monotonic())))
        written = threading.Event()
        Lane().add(partial(_write_pipe, os.dup(handle.stderr_pipe), line.encode()[:4000], written))
        written.wait(PIPE_S)


def _write_pipe(path_fd: int, line: bytes, written: threading.Event) -> None:
    """Even without waiting for room this can block, on a lock that the task can hold."""
    with suppress(OSError):
        pipe = os.open(f"/proc/self/fd/{path_fd}", os.O_WRONLY | os.O_NONBLOCK)
        with open(pipe, "wb", 0) as file:
            file.write(line.removesuffix(b"\n") + b"\n")
    written.set()
    os.close(path_fd)


def _after_kill(handle: Handle, text: str | None) -> None:
    if handle.stderr_pipe is not None:
        os.close(handle.stderr_pipe)
    if handle.stderr_file is not None:
        with suppress(OSError), open(handle.stderr_file, "wb", 0) as file:
            if text:
                file.write(text.encode())
    handle.stderr_pipe = handle.stderr_file = None


def finish(handle: Handle, lane: Lane) -> None:
    receipt, user = handle.receipt, handle.task.request.user
    text = _worded(handle, explanation.explain(receipt)) if receipt and receipt["verdict"] else None
    lane.add(partial(_after_kill, handle, text))
    if text and handle.log_path:
        Lane().add(partial(opencue.append_to_log, handle.log_path, user, handle.task.id, text))
