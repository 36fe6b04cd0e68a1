"""The socket, at which users take turns."""

import os
import select
import socket
import stat
import struct
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from enforcer import protocol
from enforcer.daemon import log
from enforcer.daemon.connection import NUDGE, Account, Connection, Session, dispose
from enforcer.daemon.loop import Alarm, Lane, Loop, shielded
from enforcer.errors import EnforcerError

MOST_CONNECTIONS = 8192
MOST_CONNECTIONS_PER_USER = 1024
#: The share of the loop's time that one user other than root may take, after a burst.
TIME_SHARE, BURST_S = 0.25, 1.0
#: The longest that clients are served before the loop looks at memory again.
SLICE_S = 0.001


class Server:
    def __init__(
        self,
        loop: Loop,
        listener: socket.socket,
        new_session: Callable[[Connection], Session],
    ) -> None:
        self.loop, self.new_session = loop, new_session
        #: For connections that may hold descriptors in flight. Those can only linger.
        self.unread = Lane()
        loop.on_signal(NUDGE, lambda: None)
        self.connections = 0
        self._listener = listener
        self._accounts: dict[int, Account] = {}
        self._doorway = Account(metered=True)
        self._waiting: dict[Account, None] = {}
        self._alarm = Alarm(loop, self._serve)
        self._await_clients()

    def account(self, uid: int) -> Account:
        if uid not in self._accounts:
            self._accounts[uid] = Account(metered=uid != 0)
        return self._accounts[uid]

    def queue(self, account: Account, turn: Callable[[], None]) -> None:
        account.turns.append(turn)
        self._waiting[account] = None
        self._alarm.within(0)

    def _serve(self) -> None:
        began = now = time.monotonic()
        while now - began < SLICE_S:
            account = next((each for each in self._waiting if each.next_turn_at <= now), None)
            if account is None:
                break
            del self._waiting[account]
            cpu = time.thread_time()
            shielded(account.turns.popleft())
            if account.metered:
                cost = (time.thread_time() - cpu) / TIME_SHARE
                account.next_turn_at = max(account.next_turn_at, now - BURST_S) + cost
            if account.turns:
                self._waiting[account] = None
            now = time.monotonic()
        if self._waiting:
            self._alarm.within(max(0, min(each.next_turn_at for each in self._waiting) - now))

    def _await_clients(self) -> None:
        ready = partial(self.queue, self._doorway, self._accept)
        self.loop.watch(self._listener.fileno(), ready, select.EPOLLIN | select.EPOLLONESHOT)

    def _accept(self) -> None:
        self._await_clients()
        try:
            peer, _ = self._listener.accept()
        except OSError:
            return
        peer.setblocking(False)
        pid, uid, _ = struct.unpack(
            "iII", peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        )
        mine = self.account(uid).connections
        # The last quarter is kept for root.
        crowded = mine >= MOST_CONNECTIONS_PER_USER or self.connections >= MOST_CONNECTIONS * 3 // 4
        if self.connections < MOST_CONNECTIONS and not (uid and crowded):
            self.connections += 1
            Connection(self, peer, pid, uid)
            return
        log.counters["clients_dropped"] += 1
        error = {"problem": "too many connections", "fix": "use `enforcer batch` for many tasks"}
        with suppress(OSError):
            peer.send(protocol.encode({"error": error}))
        dispose(self.unread, peer.detach())


def bind(path: str) -> socket.socket:
    """Replaces a dead daemon's socket, and never a live one's."""
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    try:
        os.makedirs(os.path.dirname(path) or ".", 0o755, exist_ok=True)
        if os.path.exists(path) and stat.S_ISSOCK(os.stat(path).st_mode):
            with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as probe:
                try:
                    probe.connect(path)
                except ConnectionRefusedError:
                    os.unlink(path)
        listener.bind(path)
        os.chmod(path, 0o666)
        listener.listen(1024)
    except OSError as error:
        raise EnforcerError(
            f"cannot listen on {path}: {error.strerror or error}",
            "stop the daemon that uses it, or set ENFORCER_SOCKET to another path",
        ) from None
    return listener
