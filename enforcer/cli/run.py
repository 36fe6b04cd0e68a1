"""enforcer run"""

import json
import os
import signal
import sys
from typing import IO, NoReturn, Unpack

import click

from enforcer.cli.launching import connect, given_environment, prepare_process, say
from enforcer.cli.options import receipt_option, task_options
from enforcer.cli.relay import Relay, die_by
from enforcer.client.child import Launch, become
from enforcer.client.client import Client, Options, submission
from enforcer.client.task import Task
from enforcer.errors import EnforcerError
from enforcer.integrations import opencue
from enforcer.policy.causes import Attempts, Cause
from enforcer.protocol import Message, Submission
from enforcer.units import format_duration, format_size


def follow(client: Client, task: Task, until: str) -> None:
    announced = False
    while task.state not in (until, "ended"):
        client.poll()
        if task.queue and not announced and task.state == "waiting":
            announced, place = True, task.queue
            say(
                f"waiting up to {format_duration(task.asked.wait_s)}"
                f" for {format_size(place['requested_bytes'])}: pool {place['pool']} has"
                f" {format_size(place['free_bytes'])} unreserved"
                f" and {place['others_waiting']} more waiting"
            )
    if task.error:
        raise task.error


def replace_self(client: Client, asked: Submission, launch: Launch) -> NoReturn:
    task = client.add(Task(asked, None, os.getpid()))
    follow(client, task, "running")
    if task.state == "running":
        become(launch)
    say(task.explanation or "the task could not be started")
    sys.exit(task.status)


def attempt_all(client: Client, asked: Submission, launch: Launch, retries: int) -> list[Task]:
    tasks: list[Task] = []
    relay = Relay(lambda: tasks[-1].pid if tasks and tasks[-1].state == "running" else None)
    attempts, spool = Attempts(retries, asked.backfill), None
    if retries:
        from enforcer.client.spool import Spool

        spool = Spool()
    while True:
        streams = spool.streams() if spool else launch.streams
        task = Task(asked, launch._replace(streams=streams, unblock=relay.blocked))
        tasks.append(task)
        follow(client, client.add(task), "ended")
        if task.explanation:
            say(task.explanation)
        elif not task.receipt and not client.unmanaged:
            say("the daemon went away, so the status is the command's own")
        verdict = task.verdict if retries and not relay.interrupted else None
        if not verdict or not attempts.again(verdict["cause"], verdict["next_memory_bytes"]):
            break
        say(f"attempt {attempts.number}, with {format_size(attempts.memory or 0)}")
        asked = asked._replace(memory=f"{attempts.memory}B", backfill=attempts.backfill)
    if spool:
        spool.pass_on()
    return tasks


def exit_status(task: Task) -> int:
    if opencue.FRAME_ID in os.environ and opencue.is_memory_failure(task.cause):
        return opencue.MEMORY_FAILURE
    if opencue.FRAME_ID in os.environ and task.cause == Cause.MAX:
        return 1  # Cuebot takes 137 for a memory failure too.
    return task.status


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--name", metavar="N", help="[default: the command's]")
@task_options
@receipt_option
@click.option("--or-unprotected", is_flag=True, help="With no daemon, run the command anyway.")
@click.option("--exec", "replace", is_flag=True, help="Become the command: no wrapper, no report.")
@click.argument("words", metavar="-- COMMAND...", nargs=-1, required=True)
def command(
    words: tuple[str, ...],
    retries: int,
    receipt: IO[str] | None,
    or_unprotected: bool,
    replace: bool,
    **options: Unpack[Options],
) -> None:
    """Run a command as a task.

    The exit status is the command's, except: 137 after a memory kill, 75 if it was
    evicted or not admitted within --wait (default 1h), 143 if it was cancelled, and
    125 if enforcer could not start it.
    """
    if replace and (retries or receipt):
        raise click.UsageError("--exec leaves no process to retry or to write a receipt")
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    prepare_process()
    asked, launch = submission(words, options), Launch(words, env=given_environment())
    client = connect(or_unprotected)
    if replace:
        replace_self(client, asked, launch)
    try:
        *earlier, task = attempt_all(client, asked, launch, retries)
        if receipt:
            account: Message = {"exit_status": exit_status(task), "explanation": task.explanation}
            account["earlier_attempts"] = [each.receipt for each in earlier]
            receipt.write(json.dumps((task.receipt or {}) | account, indent=2) + "\n")
            receipt.flush()
    except BrokenPipeError:
        die_by(signal.SIGPIPE)
    except OSError as error:
        raise EnforcerError(f"cannot write the output: {error.strerror}") from None
    if not task.cause and task.returncode is not None and task.returncode < 0:
        die_by(-task.returncode)
    os._exit(exit_status(task))
