"""Gets at the history: root reads the file, and other users ask the daemon for their own."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress

import click

from enforcer import protocol
from enforcer.client.connection import Connection
from enforcer.config.load import load
from enforcer.errors import NoDaemon
from enforcer.history.queries import QUERIES, Filter
from enforcer.protocol import Message
from enforcer.units import parse_duration


def cutoff(since: str | None) -> float | None:
    return max(0, time.time() - parse_duration(since)) if since else None


def ask(query: str, wanted: Filter, config: str | None) -> Iterable[Message]:
    path = load(config).settings.history_path if config else None
    if path is None and os.geteuid():
        connection = Connection(protocol.socket_path(), 60)
        rows: list[Message] = connection.request("history", query=query, **wanted._asdict())["rows"]
        if len(rows) == protocol.MOST_ROWS != wanted.most:
            click.echo(f"enforcer: only the last {len(rows):,}; root can read more", err=True)
        return rows
    if path is None:
        with suppress(NoDaemon):
            path = Connection(protocol.socket_path(), 5).request("history")["path"]
    found: Iterable[Message] = QUERIES[query](path or load().settings.history_path, wanted)
    return found
