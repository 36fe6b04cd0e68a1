"""What `run` and `batch` share."""

import os
import signal
import sys
from contextlib import suppress

import click

from enforcer.client.client import Client
from enforcer.errors import NoDaemon
from enforcer.kernel import files


def say(text: str) -> None:
    with suppress(OSError):
        click.echo(f"enforcer: {text}", err=True)


def given_environment() -> dict[str, str]:
    """As the caller set it: Python adds LC_CTYPE to its own."""
    return files.environment("self")


def prepare_process() -> None:
    """Undoes what a caller can do that would confuse a parent of tasks."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    # These close on exec, so a stream that the caller closed is closed for the command too.
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        name = ("stdin", "stdout", "stderr")[fd]
        setattr(sys, name, open(fd, "w" if fd else "r", closefd=False))  # noqa: SIM115
    os.close(fd)


def connect(or_unprotected: bool) -> Client:
    client = Client()
    try:
        try:
            inside = client.connect(patience_s=1)
        except NoDaemon:
            say("waiting for the daemon")
            inside = client.connect(patience_s=4)
    except NoDaemon as error:
        if not or_unprotected:
            raise
        say(f"{error.problem}; going on unprotected")
        client.unmanaged = True
    else:
        if inside:
            say(f"already in task {inside}: running as part of it, on its reservation")
    return client
