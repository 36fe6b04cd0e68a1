"""Lets a command be run again on the same standard input and output."""

import ctypes
import fcntl
import os
import select
import shutil
import socket
import stat
import sys
import tempfile
import termios
import threading
from typing import IO

from enforcer.client.child import Stream
from enforcer.errors import EnforcerError

_PAGE = os.sysconf("SC_PAGE_SIZE")


def _scratch() -> IO[bytes]:
    # /tmp is often tmpfs, where the file would count as memory.
    folder = os.environ.get("TMPDIR") or "/var/tmp"
    try:
        return tempfile.TemporaryFile(dir=folder)
    except OSError as error:
        raise EnforcerError(
            f"retries need a temporary file in {folder}: {error.strerror}", "set TMPDIR"
        ) from None


def _kind(fd: int) -> str:
    mode = os.fstat(fd).st_mode
    return "device" if stat.S_ISCHR(mode) else "file" if stat.S_ISREG(mode) else "stream"


def _peek() -> bytes:
    """What is next on standard input, without taking it."""
    if stat.S_ISSOCK(os.fstat(0).st_mode):
        with socket.socket(fileno=os.dup(0)) as peer:
            return peer.recv(_PAGE, socket.MSG_PEEK)
    source, sink = os.pipe()
    with open(source, "rb", 0) as copy, open(sink, "wb"):
        count = ctypes.CDLL(None).tee(0, sink, ctypes.c_size_t(_PAGE), 0)
        return copy.read(count) if count > 0 else b""


class Feed(threading.Thread):
    """One attempt's input: what earlier attempts read, then the rest. It takes from the real
    input only what the command takes, so that the next command in a script finds the rest."""

    def __init__(self, copy: IO[bytes]) -> None:
        super().__init__(daemon=True)
        self._copy = copy
        self.source, self._sink = os.pipe()
        # A pipe of one page is writable exactly when it is empty.
        fcntl.fcntl(self._sink, fcntl.F_SETPIPE_SZ, _PAGE)
        self._stopped, self._stopper = os.pipe()
        self.start()

    def run(self) -> None:
        try:
            self._feed()
        except OSError as error:
            # Closing the pipe would pass half the input off as all of it.
            print(f"enforcer: cannot keep the input for retries: {error.strerror}", file=sys.stderr)
            os._exit(125)
        os.close(self._sink)

    def _feed(self) -> None:
        self._copy.seek(0)
        while data := self._copy.read(_PAGE):
            if self._offer(data) < len(data):
                return
        while self._stopped not in select.select([0, self._stopped], [], [])[0]:
            taken = self._offer(data) if (data := _peek()) else 0
            self._copy.write(os.read(0, taken) if taken else b"")
            self._copy.flush()
            if taken < max(len(data), 1):
                return

    def _offer(self, data: bytes) -> int:
        """Returns how much of it the command has read, once that is all or the attempt is over."""
        os.write(self._sink, data)
        select.select([self._stopped], [self._sink], [])
        unread = fcntl.ioctl(self._sink, termios.FIONREAD, bytes(4))
        return len(data) - int.from_bytes(unread, sys.byteorder)

    def close(self) -> None:
        os.close(self._stopper)
        self.join()
        os.close(self._stopped)
        os.close(self.source)


class Spool:
    """Terminals and other devices pass through; they hold nothing that a retry could spoil."""

    def __init__(self) -> None:
        self._offset = os.lseek(0, 0, os.SEEK_CUR) if _kind(0) == "file" else None
        self._copy = _scratch() if _kind(0) == "stream" else None
        self._feed: Feed | None = None
        self._output: IO[bytes] | None = None

    def streams(self) -> tuple[Stream, Stream, Stream]:
        """For the next attempt; the output of the one before is dropped."""
        if self._offset is not None:
            os.lseek(0, self._offset, os.SEEK_SET)
        if self._feed:
            self._feed.close()
        self._feed = Feed(self._copy) if self._copy else None
        if self._output:
            self._output.close()
        self._output = None if _kind(1) == "device" else _scratch()
        errors = self._output if os.path.sameopenfile(1, 2) else None
        return self._feed.source if self._feed else None, self._output, errors

    def pass_on(self) -> None:
        """Writes out what the last attempt printed."""
        if self._feed:
            self._feed.close()
        if self._output:
            self._output.seek(0)
            shutil.copyfileobj(self._output, sys.stdout.buffer)
            sys.stdout.buffer.flush()
