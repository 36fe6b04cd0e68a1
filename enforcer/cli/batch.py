"""enforcer batch"""

import json
import os
import resource
import signal
import stat
import sys
from pathlib import Path
from typing import IO, Unpack

import click

from enforcer.batch.journal import Journal
from enforcer.batch.lines import Reader
from enforcer.batch.report import Report, summary
from enforcer.batch.runner import Plan, Runner
from enforcer.cli.launching import connect, given_environment, prepare_process, say
from enforcer.cli.options import receipt_option, task_options
from enforcer.cli.relay import die_by
from enforcer.client.client import Options
from enforcer.errors import EnforcerError

MOST_JOBS = 1024
#: As GNU parallel: the exit status is the number of failed jobs, up to this.
MOST_STATUS = 101


def _run(runner: Runner, report: Report) -> tuple[int | None, EnforcerError | OSError | None]:
    """Returns the signal or the error that cut the batch short."""
    signals: list[int] = []

    def on_signal(number: int, _frame: object) -> None:
        if signals:
            die_by(number)
        signals.append(number)
        runner.stopping = True

    def tick() -> None:
        if signals:
            runner.stop()
        report.tick()

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, on_signal)
    try:
        runner.run(report.attempt_ended, tick)
    except BrokenPipeError:
        die_by(signal.SIGPIPE)
    except (EnforcerError, OSError) as error:
        return None, error
    return next(iter(signals), None), None


@click.command()
@click.argument("file", type=click.File("rb"), default="-")
@click.option(
    "-j",
    "--jobs",
    type=click.IntRange(0, MOST_JOBS),
    metavar="N",
    help="How many at once; 0 is as many as fit. [default: one per CPU]",
)
@task_options
@click.option("--logs", metavar="DIR", help="[default: FILE.logs, or stdin.logs]")
@click.option("--resume", is_flag=True, help="Skip the commands that have already succeeded.")
@receipt_option
def command(
    file: IO[bytes],
    jobs: int | None,
    retries: int,
    logs: str | None,
    resume: bool,
    receipt: IO[str] | None,
    **options: Unpack[Options],
) -> None:
    """Run each line of FILE, or of standard input, as a task.

    A line may begin with --class, --memory, --max or --name, followed by " -- ".
    The exit status is the number of lines that did not succeed, up to 101.
    """
    prepare_process()
    regular = stat.S_ISREG(os.fstat(file.fileno()).st_mode)
    name = str(file.name) if regular and file.fileno() else "stdin"
    reader, lines = Reader(file.fileno(), name), []
    while regular and not reader.ended:
        lines += reader.read()
    if reader.error:
        raise reader.error
    options["wait"] = options.get("wait") or "30d"
    at_once = len(os.sched_getaffinity(0)) if jobs is None else jobs or MOST_JOBS
    # Each running job costs this process a descriptor.
    at_once = max(1, min(at_once, resource.getrlimit(resource.RLIMIT_NOFILE)[0] - 24))
    client = connect(or_unprotected=False)
    try:
        journal = Journal(Path(logs or f"{name}.logs"), resume)
    except OSError as error:
        raise EnforcerError(f"cannot keep the logs: {error}", "choose other --logs") from None
    runner = Runner(client, reader, journal, Plan(at_once, retries, options, given_environment()))
    runner.add(lines)
    report = Report(runner)
    interrupt, problem = _run(runner, report)
    account = report.receipt()
    say(summary(account, str(journal.folder)))
    problem = problem or reader.error
    try:
        if receipt:
            print(json.dumps(account, indent=2), file=receipt, flush=True)
    except OSError as error:
        problem = error
    if interrupt:
        die_by(interrupt)
    if problem or runner.stopping:
        say(str(problem or "the daemon went away"))
        sys.exit(125)
    sys.exit(min(len(account["failed_lines"]), MOST_STATUS))
