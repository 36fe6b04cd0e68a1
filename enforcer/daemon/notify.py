"""Readiness and the watchdog, for systemd."""

import os
import socket
from contextlib import suppress

from enforcer.daemon.loop import Loop


def notify(state: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        kind = socket.SOCK_DGRAM | socket.SOCK_NONBLOCK
        with socket.socket(socket.AF_UNIX, kind) as manager, suppress(OSError):
            manager.sendto(state.encode(), "\0" + address[1:] if address[0] == "@" else address)


def feed_watchdog(loop: Loop) -> None:
    """From the loop itself, so that a loop that hangs gets the daemon restarted."""
    if period_us := int(os.environ.get("WATCHDOG_USEC", 0)):
        notify("WATCHDOG=1")
        loop.later(period_us / 3e6, lambda: feed_watchdog(loop))
