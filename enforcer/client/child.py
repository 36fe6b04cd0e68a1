"""A command that is forked at once but held before its first instruction, until it is let go."""

import errno
import fcntl
import os
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import takewhile
from typing import IO, Any, NamedTuple, NoReturn

from enforcer.units import printable

#: An open file, a descriptor, a path to open, or None for the caller's own stream.
Stream = IO[Any] | int | str | os.PathLike[str] | None


class Launch(NamedTuple):
    command: Sequence[str]
    streams: tuple[Stream, Stream, Stream] = (None, None, None)
    env: Mapping[str, str] | None = None
    cwd: str | os.PathLike[str] | None = None
    #: The signals to unblock in the command.
    unblock: frozenset[int] = frozenset()


def _connect_streams(streams: Sequence[Stream]) -> None:
    sources = {}
    for target, stream in enumerate(streams):
        if isinstance(stream, str | os.PathLike):
            mode = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND if target else os.O_RDONLY
            stream = os.open(stream, mode, 0o666)
        if stream is not None:
            source = stream if isinstance(stream, int) else stream.fileno()
            sources[target] = fcntl.fcntl(source, fcntl.F_DUPFD_CLOEXEC, 3)
    for target, source in sources.items():
        os.dup2(source, target)


def _located(name: str, env: Mapping[str, str] | None) -> str:
    """Its path, where that is certain before changing directory; otherwise exec will look."""
    folders = takewhile(os.path.isabs, () if "/" in name else os.get_exec_path(env))
    paths = (f"{folder}/{name}" for folder in folders)
    return next((path for path in paths if os.path.isfile(path) and os.access(path, os.X_OK)), name)


def become(launch: Launch, gate: int | None = None) -> NoReturn:
    """Replaces this process with the command, failing as a shell would. All that has no effect
    is done before a byte comes through `gate`, as a move between cgroups leaves time for it."""
    (name, *arguments), env = launch.command, launch.env
    # Python ignores these two for itself.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    path = _located(name, env)
    if gate is not None and not os.read(gate, 1):
        os._exit(125)
    try:
        _connect_streams(launch.streams)
        if launch.cwd is not None:
            os.chdir(launch.cwd)
        if launch.unblock:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, launch.unblock)
        try:
            os.execvpe(path, [name, *arguments], env)  # type: ignore[arg-type]  # None inherits
        except OSError as error:
            if error.errno == errno.ENOEXEC:
                become(Launch(["/bin/sh", "-c", '"$0" "$@"', name, *arguments], env=env))
            raise OSError(error.errno, error.strerror, name) from None
    except (OSError, ValueError) as error:
        missing = isinstance(error, FileNotFoundError | ValueError)
        what, why = getattr(error, "filename", None) or name, getattr(error, "strerror", error)
        why = "command not found" if missing and what == name else why
        os.write(2, printable(f"enforcer: {what}: {why}").encode() + b"\n")
        os._exit(127 if missing else 126)


class Child:
    def __init__(self, launch: Launch) -> None:
        held, self._gate = os.pipe()
        self.pid = os.fork()
        if self.pid == 0:
            try:
                os.close(self._gate)
                for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                    if signal.getsignal(number) is not signal.SIG_IGN:
                        signal.signal(number, signal.SIG_DFL)
                become(launch, held)
            finally:
                os._exit(125)
        os.close(held)
        self.fd = os.pidfd_open(self.pid)
        self.released = False

    def release(self) -> None:
        self.released = True
        with suppress(BrokenPipeError):
            os.write(self._gate, b"!")
        os.close(self._gate)

    def collect(self, block: bool = True) -> int | None:
        """As `subprocess` reports it: negative for a signal. One never let go is killed."""
        if not self.released:
            os.kill(self.pid, signal.SIGKILL)
            os.close(self._gate)
        pid, status = os.waitpid(self.pid, 0 if block else os.WNOHANG)
        os.close(self.fd)
        return os.waitstatus_to_exitcode(status) if pid else None
