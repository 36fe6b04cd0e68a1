"""One connection to the daemon."""

import json
import socket
import struct
from collections import deque

from enforcer import protocol
from enforcer.errors import NoDaemon, Refused
from enforcer.protocol import Message
from enforcer.units import printable

_FIX = "start it with `systemctl start enforcer`, or `sudo enforcer daemon`"


class Connection:
    def __init__(self, path: str, patience_s: float) -> None:
        self._path = path
        #: Events that have arrived, for the caller to take.
        self.events: deque[Message] = deque()
        self._replies: deque[bytes] = deque()
        self._received = bytearray()
        self._socket = socket.socket(socket.AF_UNIX)
        # The kernel's own timeouts: with Python's, connect would not wait for a full backlog.
        timeout = struct.pack("ll", int(patience_s), int(patience_s % 1 * 1e6) or 1)
        for option in (socket.SO_SNDTIMEO, socket.SO_RCVTIMEO):
            self._socket.setsockopt(socket.SOL_SOCKET, option, timeout)
        try:
            self._socket.connect(path)
        except OSError as error:
            raise self._lost(error) from None

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        self._socket.close()

    def request(self, op: str, fd: int | None = None, /, **fields: object) -> Message:
        reply: Message = json.loads(self.request_json(op, fd, **fields))
        return reply

    def request_json(self, op: str, fd: int | None = None, /, **fields: object) -> bytes:
        """The reply as it was sent, for a caller that only passes it on."""
        data = protocol.encode({"op": op, **fields})
        try:
            if fd is not None:
                data = data[socket.send_fds(self._socket, [data], [fd], socket.MSG_NOSIGNAL) :]
            if data:
                self._socket.sendall(data, socket.MSG_NOSIGNAL)
        except BrokenPipeError:
            pass  # The daemon may have said why it hung up.
        except OSError as error:
            raise self._lost(error) from None
        while not self._replies:
            self.receive()
        line = self._replies.popleft()
        if not line.startswith(b'{"reply":'):
            raise Refused(**json.loads(line)["error"])
        return line[len(b'{"reply":') : -1]

    def receive(self) -> None:
        try:
            data = self._socket.recv(1 << 18)
        except OSError as error:
            raise self._lost(error) from None
        if not data:
            raise self._lost(ConnectionResetError(0, "it closed the connection"))
        self._received += data
        if b"\n" in data:
            *lines, self._received = self._received.split(b"\n")
            for line in lines:
                if line.startswith(b'{"event":'):
                    self.events.append(json.loads(line))
                else:
                    self._replies.append(bytes(line))

    def _lost(self, error: OSError) -> NoDaemon:
        self.close()
        why = "it is not responding" if isinstance(error, BlockingIOError) else error.strerror
        return NoDaemon(f"no daemon answers on {printable(self._path)}: {why or error}", _FIX)
