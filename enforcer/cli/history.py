"""enforcer history"""

import gzip
import json
import time
from collections.abc import Iterator
from itertools import chain, islice

import click

from enforcer.cli import recall
from enforcer.cli.options import DURATION, config_option, json_option
from enforcer.cli.table import clip, table
from enforcer.history.queries import Filter
from enforcer.policy.causes import Cause
from enforcer.protocol import Message
from enforcer.units import format_duration, format_size


def _row(attempt: Message) -> list[str]:
    outcome = f"({attempt['would_be']})" if attempt["would_be"] else attempt["outcome"]
    sizes = (format_size(attempt[key]) for key in ("reserved_bytes", "peak_bytes"))
    times = map(format_duration, (attempt["duration_s"], time.time() - attempt["ended_at"]))
    who = attempt["id"], clip(attempt["user"], 8), clip(attempt["class"], 18)
    return [*who, outcome, *sizes, *times]


def _export(tasks: Iterator[Message], path: str) -> None:
    # A query that fails must leave an earlier export as it was.
    first = list(islice(tasks, 1))
    with gzip.open(path, "wt") if path.endswith(".gz") else click.open_file(path, "w") as file:
        file.writelines(json.dumps(task) + "\n" for task in chain(first, tasks))
        file.flush()


@click.command()
@click.option("--user", help="By name or uid.")
@click.option("--class", "kind", metavar="C")
@click.option("--outcome", type=click.Choice(["finished", *map(str, Cause)]), metavar="OUTCOME")
@click.option("--since", type=DURATION, help="Only attempts that ended within this time.")
@click.option("--last", type=click.IntRange(1), metavar="N", help="[default: 20; all for --export]")
@click.option("--export", metavar="FILE", help="Write a trace for `simulate`; may end in .gz.")
@config_option
@json_option
def command(
    user: str | None,
    kind: str | None,
    outcome: str | None,
    since: str | None,
    last: int | None,
    export: str | None,
    config: str | None,
    as_json: bool,
) -> None:
    """List ended attempts: your own, unless you are root.

    An outcome in brackets is a kill that observe mode held back.
    """
    wanted = Filter(user, kind, outcome, recall.cutoff(since), most=last)
    if export:
        _export(iter(recall.ask("trace", wanted, config)), export)
        return
    attempts = list(recall.ask("latest", wanted._replace(most=last or 20), config))
    header = "TASK USER CLASS OUTCOME RESV PEAK TOOK AGO"
    shown = json.dumps(attempts) if as_json else "\n".join(table(header, [*map(_row, attempts)], 4))
    click.echo(shown)
