"""Options that several commands share."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from enforcer.errors import EnforcerError
from enforcer.protocol import MOST_PRIORITY
from enforcer.units import parse_duration, parse_reservation, parse_size

_F = TypeVar("_F", bound=Callable[..., Any])


class Checked(click.ParamType):  # type: ignore[type-arg,unused-ignore]
    """Text that one of our parsers accepts."""

    def __init__(self, name: str, parse: Callable[[str], object]) -> None:
        self.name, self._parse = name, parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        try:
            self._parse(value)
        except EnforcerError as error:
            self.fail(f"{error.problem}; {error.fix}", param, ctx)
        return str(value)


SIZE = Checked("size", parse_size)
DURATION = Checked("duration", parse_duration)

config_option = click.option(
    "--config", metavar="FILE", help="The limit file. [default: /etc/enforcer/enforcer.toml]"
)
receipt_option = click.option(
    "--receipt", type=click.File("w", lazy=False), help="Write the outcome here, as JSON."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def task_options(command: _F) -> _F:
    for option in reversed(
        [
            click.option("--class", "kind", metavar="C", help="[default: tool and subcommand]"),
            click.option("--pool", metavar="P", help="The pool to run in."),
            click.option(
                "--memory",
                type=Checked("size|auto", parse_reservation),
                help="The reservation. [default: the class's, or learned]",
            ),
            click.option("--max", type=SIZE, help="Kill it above this, even on an idle host."),
            click.option(
                "--priority",
                type=click.IntRange(-MOST_PRIORITY, MOST_PRIORITY),
                metavar="N",
                help="Higher starts first and is killed last.",
            ),
            click.option(
                "--retries",
                type=click.IntRange(0, 100),
                default=0,
                metavar="N",
                help="After a memory kill, run it again with more.",
            ),
            click.option("--backfill", is_flag=True, help="May start on lent memory."),
            click.option("--wait", type=DURATION, help="The longest wait for admission."),
        ]
    ):
        command = option(command)
    return command
