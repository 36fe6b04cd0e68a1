"""enforcer history"""

import json
import sqlite3
import time
from typing import IO

import click

from enforcer import history
from enforcer.cli.options import DURATION, config_option, json_option
from enforcer.cli.table import clip, table
from enforcer.config.load import load
from enforcer.errors import EnforcerError
from enforcer.policy.causes import Cause
from enforcer.protocol import Message
from enforcer.units import format_duration, format_size, parse_duration


def _row(attempt: Message) -> list[str]:
    texts = clip(attempt["user"], 8), clip(attempt["class"], 16), attempt["outcome"]
    sizes = (format_size(attempt[key]) for key in ("reserved_bytes", "peak_bytes"))
    times = map(format_duration, (attempt["duration_s"], time.time() - attempt["ended_at"]))
    return [attempt["id"], *texts, *sizes, *times]


@click.command()
@click.option("--user", help="By name or uid.")
@click.option("--class", "kind", metavar="C")
@click.option("--outcome", type=click.Choice(["finished", *map(str, Cause)]), metavar="OUTCOME")
@click.option("--since", type=DURATION, help="Only attempts that ended within this time.")
@click.option("--last", type=click.IntRange(1), default=20, show_default=True, metavar="N")
@click.option("--export", type=click.File("w"), help="Write them all as a trace for `simulate`.")
@config_option
@json_option
def command(
    user: str | None,
    kind: str | None,
    outcome: str | None,
    since: str | None,
    last: int,
    export: IO[str] | None,
    config: str | None,
    as_json: bool,
) -> None:
    """List ended attempts. It holds every user's, so it needs root."""
    path = load(config).settings.history_path
    wanted = history.Filter(
        user, kind, outcome, time.time() - parse_duration(since) if since else 0
    )
    try:
        if export:
            export.writelines(json.dumps(task) + "\n" for task in history.trace(path, wanted))
            return
        attempts = history.latest(path, wanted, last)
    except sqlite3.Error as error:
        raise EnforcerError(
            f"cannot read {path}: {error}", "run this as root, where the daemon has run"
        ) from None
    header = "TASK USER CLASS OUTCOME RESV PEAK TOOK AGO"
    shown = json.dumps(attempts) if as_json else "\n".join(table(header, [*map(_row, attempts)], 4))
    click.echo(shown)
