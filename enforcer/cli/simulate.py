"""enforcer simulate"""

import json
from typing import IO

import click

from enforcer.cli.options import SIZE, json_option
from enforcer.cli.table import table
from enforcer.config.load import load
from enforcer.policy.model import Rules
from enforcer.protocol import Message
from enforcer.simulator import picture, trace
from enforcer.simulator.baselines import HardLimits, NoLimits
from enforcer.simulator.governed import Governed
from enforcer.simulator.world import Result
from enforcer.units import format_duration, parse_size


def _figures(result: Result) -> Message:
    return {key: value for key, value in vars(result).items() if key != "samples"}


def _row(title: str, result: Result, hard: Result) -> list[str]:
    comparable = result.makespan_s and result.completed == hard.completed
    speed = f"{hard.makespan_s / result.makespan_s:.2f}x" if comparable else "-"
    counts = (result.completed, result.failed, result.kills, result.kills_within_reservation)
    lost = f"{result.lost_work_s / (result.work_s or 1):.1%}"
    return [title, format_duration(result.makespan_s), speed, *map(str, counts), lost]


@click.command()
@click.argument("path", metavar="TRACE")
@click.option("--pool", type=SIZE, default="64G", show_default=True, help="The pool's capacity.")
@click.option(
    "--slots", type=click.IntRange(1), default=32, show_default=True, help="Tasks at once."
)
@click.option("--backfill", is_flag=True, help="Let every task start on lent memory.")
@click.option("--retries", type=click.IntRange(0, 100), default=10, show_default=True)
@click.option("--config", metavar="FILE", help="Take [sizing] and [queue] from this limit file.")
@click.option("--svg", type=click.File("w"), help="Draw the pool over time into this file.")
@json_option
def command(
    path: str,
    pool: str,
    slots: int,
    backfill: bool,
    retries: int,
    config: str | None,
    svg: IO[str] | None,
    as_json: bool,
) -> None:
    """Replay a trace, all queued at once, under enforcer and under two baselines.

    INNOCENT counts tasks killed within their reservation; LOST is the running time
    of killed attempts, as a share of all the work.
    """
    if not (capacity := parse_size(pool).fixed):
        raise click.BadParameter("give a size, like 64G", param_hint="--pool")
    setting = capacity, slots, retries, load(config).rules if config else Rules()
    jobs = trace.read(path)
    ours = Governed(*setting).replay(jobs, backfill)
    hard, none = HardLimits(*setting).replay(jobs), NoLimits(*setting).replay(jobs)
    results = {"enforcer": ours, "hard limits": hard, "no limits": none}
    if svg:
        print(picture.draw(results, capacity), file=svg, flush=True)
    if as_json:
        baselines = {"hard_limits": _figures(hard), "no_limits": _figures(none)}
        click.echo(json.dumps({"tasks": len(jobs), **_figures(ours), "baselines": baselines}))
    else:
        rows = [_row(title, result, hard) for title, result in results.items()]
        click.echo(
            "\n".join(table("POLICY MAKESPAN SPEED DONE FAILED KILLS INNOCENT LOST", rows, 1))
        )
