"""One client's connection. A client that misbehaves loses only that."""

import os
import select
import signal
import socket
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Protocol

from enforcer import protocol
from enforcer.daemon import log
from enforcer.daemon.loop import Lane
from enforcer.protocol import MOST_REQUEST_BYTES, Message
from enforcer.units import KIB, MIB

if TYPE_CHECKING:
    from enforcer.daemon.server import Server

#: Of replies not yet taken, over all of one user's connections.
MOST_UNSENT_BYTES = 32 * MIB
MOST_PASSED_FDS = 4
#: A user with more descriptors than this still being closed is not listened to.
MOST_UNCLOSED = 512
#: The most that one message can carry. Any not received would be closed on the loop.
SCM_MAX_FD = 253
#: How long a request may take to arrive, once begun.
REQUEST_S = 10.0
#: Interrupts a lingering close, and does nothing else.
NUDGE = signal.SIGURG


def dispose(lane: Lane, fd: int) -> None:
    """Closing a descriptor that a client had a hand in can block for as long as it likes: a
    socket that lingers, or a FUSE file, even if only in flight inside the one being closed."""

    def close() -> None:
        with suppress(OSError):
            os.close(fd)

    lane.add(close, NUDGE)


class Session(Protocol):
    def handle(self, line: bytes) -> None: ...

    def close(self) -> None: ...


class Account:
    """One user's share of the daemon."""

    def __init__(self, metered: bool) -> None:
        self.metered = metered
        self.connections = 0
        self.unsent = 0
        self.disposal = Lane()
        self.turns: deque[Callable[[], None]] = deque()
        self.next_turn_at = 0.0


class Connection:
    def __init__(self, server: "Server", peer: socket.socket, pid: int, uid: int) -> None:
        self.pid, self.uid = pid, uid
        self.passed_fds: deque[int] = deque()
        self.closed = False
        self._server, self._socket = server, peer
        self._account = server.account(uid)
        self._account.connections += 1
        self._received, self._unsent = bytearray(), bytearray()
        self._begun = 0
        self._busy = False
        self._session = server.new_session(self)
        self._listen()

    def send(self, message: Message) -> None:
        self.send_bytes(protocol.encode(message))

    def send_bytes(self, data: bytes) -> None:
        if self.closed:
            return
        self._unsent += data
        self._account.unsent += len(data)
        self._flush()
        if self._unsent and self._account.unsent > MOST_UNSENT_BYTES:
            self._server.loop.post(partial(self._drop, "replies are not being read"))

    def reply(self, data: bytes) -> None:
        """Each request gets one; the next request is not read until then."""
        self._busy = False
        self.send_bytes(data)

    def _flush(self) -> None:
        try:
            sent = self._socket.send(self._unsent) if self._unsent else 0
        except BlockingIOError:
            sent = 0
        except OSError:
            sent = len(self._unsent)  # The peer has gone; the next read will say so.
        del self._unsent[:sent]
        self._account.unsent -= sent
        self._listen()

    def _listen(self) -> None:
        loop, fd = self._server.loop, self._socket.fileno()
        if self._unsent:
            loop.watch(fd, self._flush, select.EPOLLOUT | select.EPOLLONESHOT)
        elif self._busy:
            return
        elif b"\n" in self._received:
            self._queue()
        else:
            loop.watch(fd, self._queue, select.EPOLLIN | select.EPOLLONESHOT)

    def _queue(self) -> None:
        if not self._busy:
            self._busy = True
            self._server.queue(self._account, self._turn)

    def _turn(self) -> None:
        if self.closed or (b"\n" not in self._received and not self._receive()):
            return
        line, newline, rest = self._received.partition(b"\n")
        if len(line) > MOST_REQUEST_BYTES:
            self._drop(f"the request is larger than {MOST_REQUEST_BYTES // KIB} KiB")
        elif newline:
            self._received, self._begun = rest, 0
            self._session.handle(bytes(line))
        else:
            if line and not self._begun:
                self._begun = time.monotonic_ns()
                self._server.loop.later(REQUEST_S, partial(self._check_pace, self._begun))
            self._busy = False
            self._listen()

    def discard(self, fd: int) -> None:
        dispose(self._account.disposal, fd)

    def _receive(self) -> bool:
        if len(self._account.disposal) > MOST_UNCLOSED:
            self._drop("too many descriptors were passed")
            return False
        try:
            data, fds, _, _ = socket.recv_fds(self._socket, 16 * KIB, SCM_MAX_FD)
        except BlockingIOError:
            return True
        except OSError:
            data, fds = b"", []
        for fd in fds:
            os.set_inheritable(fd, False)
        self._received += data
        self.passed_fds += fds
        if len(self.passed_fds) > MOST_PASSED_FDS:
            self._drop("too many descriptors were passed")
        elif not data:
            self.close(drained=True)
        return not self.closed

    def _check_pace(self, begun: int) -> None:
        if self._begun == begun and not self._busy:
            self._drop(f"the request did not arrive within {REQUEST_S:g} s")

    def _drop(self, problem: str) -> None:
        if not self.closed:
            log.counters["clients_dropped"] += 1
            self.send({"error": {"problem": problem, "fix": ""}})
            self.close()

    def close(self, drained: bool = False) -> None:
        self.closed = True
        self._server.loop.forget(self._socket.fileno())
        for fd in self.passed_fds:
            self.discard(fd)
        if drained:
            self._socket.close()
        else:
            dispose(self._server.unread, self._socket.detach())
        self._account.unsent -= len(self._unsent)
        self._account.connections -= 1
        self._received, self._unsent = bytearray(), bytearray()
        self._server.connections -= 1
        self._session.close()
