"""Lets a command be run again on the same standard input and output."""

import os
import shutil
import stat
import sys
import tempfile
import threading
from contextlib import suppress
from typing import IO

from enforcer.client.child import Stream


def scratch() -> IO[bytes]:
    # /tmp is often tmpfs, where the file would count as memory.
    return tempfile.TemporaryFile(dir=os.environ.get("TMPDIR") or "/var/tmp", buffering=0)


def _kind(fd: int) -> str:
    try:
        mode = os.fstat(fd).st_mode
    except OSError:
        return "device"
    return "device" if stat.S_ISCHR(mode) else "file" if stat.S_ISREG(mode) else "pipe"


class Replay:
    """Gives each attempt all that has come down a pipe so far, and then the rest of it."""

    def __init__(self) -> None:
        self._copy = scratch()
        self._size = 0
        self._lock = threading.Lock()

    def open(self) -> int:
        source, sink = os.pipe()
        threading.Thread(target=self._feed, args=(sink,), daemon=True).start()
        return source

    def _chunk(self, offset: int) -> bytes:
        if offset == self._size:
            with self._lock:
                if offset == self._size:
                    data = memoryview(os.read(0, 1 << 16))
                    while data:
                        written = self._copy.write(data)
                        data, self._size = data[written:], self._size + written
        return os.pread(self._copy.fileno(), min(1 << 16, self._size - offset), offset)

    def _feed(self, sink: int) -> None:
        offset = 0
        try:
            with suppress(BrokenPipeError):
                while chunk := self._chunk(offset):
                    offset += os.write(sink, chunk)
        except OSError as error:
            # Closing the pipe would pass half the input off as all of it.
            print(f"enforcer: cannot keep the input for retries: {error.strerror}", file=sys.stderr)
            os._exit(125)
        os.close(sink)


class Spool:
    """Terminals and other devices pass through; they hold nothing that a retry could spoil."""

    def __init__(self) -> None:
        self._offset = os.lseek(0, 0, os.SEEK_CUR) if _kind(0) == "file" else None
        self._replay = Replay() if _kind(0) == "pipe" else None
        self._input: int | None = None
        self._output: IO[bytes] | None = None

    def streams(self) -> tuple[Stream, Stream, Stream]:
        """For the next attempt; the output of the one before is dropped."""
        if self._offset is not None:
            os.lseek(0, self._offset, os.SEEK_SET)
        if self._input is not None:
            os.close(self._input)
        self._input = self._replay.open() if self._replay else None
        if self._output:
            self._output.close()
        self._output = None if _kind(1) == "device" else scratch()
        return self._input, self._output, None

    def pass_on(self) -> None:
        """Writes out what the last attempt printed."""
        if self._output:
            self._output.seek(0)
            shutil.copyfileobj(self._output, sys.stdout.buffer)
            sys.stdout.buffer.flush()
