"""Closes descriptors that clients had a hand in.

That can block for as long as the client likes: on a socket that lingers, or a FUSE file, also
when one is merely in flight inside the connection being closed.
"""

import os
import signal
import threading
from collections import deque
from contextlib import suppress

#: Interrupts a lingering close. The daemon handles it, and does nothing.
NUDGE = signal.SIGURG


class Disposal:
    """One user's, so that a blocked close holds up nobody else's."""

    def __init__(self) -> None:
        self._fds: deque[int] = deque()
        self._lock = threading.Lock()
        self._thread: int | None = None

    def __len__(self) -> int:
        return len(self._fds)

    def add(self, *fds: int) -> None:
        with self._lock:
            self._fds += fds
            if self._thread is not None:
                signal.pthread_kill(self._thread, NUDGE)
            elif self._fds:
                thread = threading.Thread(target=self._close_all, name="disposal", daemon=True)
                thread.start()
                self._thread = thread.ident

    def _close_all(self) -> None:
        while True:
            with self._lock:
                if not self._fds:
                    self._thread = None
                    return
            with suppress(OSError):
                os.close(self._fds[0])
            self._fds.popleft()
