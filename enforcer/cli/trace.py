"""enforcer trace"""

import json
import os
from typing import IO

import click

from enforcer.cli.options import DURATION, json_option
from enforcer.cli.table import clip
from enforcer.client import Client, EnforcerError
from enforcer.protocol import Message
from enforcer.trace import stacks
from enforcer.units import format_size, parse_duration, printable

MOST_FRAMES = 12


def _lines(found: list[Message], pythons: dict[int, list[list[str]] | None]) -> list[str]:
    lines = [] if found else ["nothing that the task took in that time is still held"]
    for each in found:
        lines.append(
            f"{format_size(each['bytes'])} kept by {printable(each['process'])} (pid {each['pid']})"
        )
        lines += [f"    {clip(frame, 76)}" for frame in each["frames"][:MOST_FRAMES]]
    for pid, threads in pythons.items():
        if threads is None:
            lines.append(f"pid {pid} is Python: pip install py-spy to see its Python stack")
        for frames in threads or ():
            lines.append(f"Python stack of pid {pid}, now:")
            lines += [f"    {clip(frame, 76)}" for frame in frames[:MOST_FRAMES]]
    return lines


@click.command()
@click.argument("task")
@click.option("--duration", type=DURATION, default="30s", show_default=True)
@click.option("--top", type=click.IntRange(1), default=5, show_default=True, metavar="N")
@click.option(
    "--folded", type=click.File("w", lazy=False), help="Write all stacks, for flame graph tools."
)
@json_option
def command(task: str, duration: str, top: int, folded: IO[str] | None, as_json: bool) -> None:
    """Show which call stacks of a running task take memory and keep it. Needs root and BCC."""
    if not (cgroup := Client().inspect(task).get("cgroup")):
        raise EnforcerError("the task is not running", "`enforcer explain` tells how it ended")
    if os.geteuid():
        raise EnforcerError("tracing needs root", "use sudo")
    click.echo("enforcer: compiling the probe", err=True)
    found = stacks.kept_by(cgroup, parse_duration(duration))
    pids = dict.fromkeys(each["pid"] for each in found[:top])
    pythons = {pid: stacks.python_stacks(pid) for pid in pids if stacks.is_python(pid)}
    for each in found if folded else ():
        frames = (printable(f).replace(";", ":") for f in (each["process"], *each["frames"][::-1]))
        print(";".join(frames), each["bytes"], file=folded, flush=True)
    if as_json:
        click.echo(json.dumps({"stacks": found[:top], "python": pythons}))
    else:
        click.echo("\n".join(_lines(found[:top], pythons)))
