"""enforcer explain"""

import json

import click

from enforcer import explanation
from enforcer.cli import recall
from enforcer.cli.options import config_option, json_option
from enforcer.cli.table import clip, table, wrap
from enforcer.client import Client, EnforcerError
from enforcer.history.queries import Filter
from enforcer.protocol import Message
from enforcer.units import format_duration, format_size, printable

COLUMNS, ROWS = 60, 8


def _find(task: str, config: str | None) -> Message:
    try:
        return Client().inspect(task)
    except EnforcerError as error:
        for receipt in recall.ask("receipts", Filter(task=task), config):
            return receipt
        raise error


def _chart(task: Message) -> list[str]:
    """Each column is the peak of its slice of time; the dashes are the reservation."""
    points, asked = task["timeline"], task["requested_bytes"]
    span_s = max(task.get("duration_s", 0), points[-1][0], 1e-3)
    peaks, held = [0] * COLUMNS, 0
    for column in range(COLUMNS):
        inside = [
            size for at, size in points if min(int(at / span_s * COLUMNS), COLUMNS - 1) == column
        ]
        peaks[column], held = max([held, *inside]), inside[-1] if inside else held
    top, lines = max(*peaks, asked, 1), []
    for row in range(ROWS, 0, -1):
        low, high = top * (row - 1) / ROWS, top * row / ROWS
        marked = low < asked <= high
        label = format_size(asked) if marked else format_size(top) if row == ROWS else ""
        cells = ("#" if peak > low else "-" if marked else " " for peak in peaks)
        lines.append(f"  {label:>6} |{''.join(cells)}{' reserved' * marked}".rstrip())
    return [*lines, f"{'0':>10}{format_duration(span_s):>{COLUMNS}}"]


def _why_spared(other: Message, task: Message) -> str:
    if other["state"] in ("stopping", "dying"):
        return "it was not: it was going too"
    if other["used_bytes"] <= other["reserved_bytes"]:
        return "within its reservation"
    if task["backfill"]:
        return "older backfill" if other["backfill"] else "backfill goes first"
    if other["priority"] > task["priority"]:
        return "higher priority"
    over = other["used_bytes"] - other["requested_bytes"]
    verdict = task["verdict"] or task["would_be"]
    if over <= verdict["demand_bytes"] - task["requested_bytes"]:
        return "less far over"
    return "this kill was enough"


def _story(task: Message) -> list[str]:
    verdict = task.get("verdict") or task.get("would_be")
    if not verdict:
        state = "finished" if task.get("outcome") else f"is {task['state']}"
        lines = [f"task {printable(task['name'])} ({task['id']}) {state}: no rule has fired"]
        sizes = map(format_size, (task["peak_bytes"], task["requested_bytes"]))
        lines.append("  its peak is {}, against a reservation of {}".format(*sizes))
        lines += [f"  {explanation.leak(task['leak'])}"] if task.get("leak") else []
        return lines
    lines = [*explanation.explain(task).splitlines(), "", f"rule:    {verdict['cause']}"]
    reading = f"reading: {format_size(verdict['demand_bytes'])}"
    lines.append(f"{reading}, limit {format_size(verdict['limit_bytes'])}")
    if verdict["shortage_bytes"]:
        lines[-1] += f", short by {format_size(verdict['shortage_bytes'])}"
    if task.get("verdict") and "residue_bytes" in task:
        freed = max(0, verdict["demand_bytes"] - task["residue_bytes"])
        lines.append(f"freed:   {format_size(freed)}")
        lines[-1] += f"; {format_size(task['residue_bytes'])} is left" * bool(task["residue_bytes"])
    others = {each["id"]: each for each in verdict["runners_up"] + verdict["rivals"]}
    rows = [
        [
            clip(other["name"], 20),
            _why_spared(other, task),
            *map(format_size, (other["used_bytes"], other["requested_bytes"])),
        ]
        for other in others.values()
    ]
    return [*lines, "", *table("RUNNER-UP WHY_SPARED USED RESV", rows, 2)] if rows else lines


@click.command()
@click.argument("task")
@config_option
@json_option
def command(task: str, config: str | None, as_json: bool) -> None:
    """Say what happened to a task, and why."""
    found = _find(task, config)
    if as_json:
        click.echo(json.dumps(found))
    else:
        chart = ["", *_chart(found)] if found.get("timeline") else []
        click.echo("\n".join([*map(wrap, _story(found)), *chart]))
