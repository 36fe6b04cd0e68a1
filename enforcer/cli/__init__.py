"""The command line. Each command is a module, imported only when it is used."""

import gc
import importlib
from typing import Any

import click

from enforcer.errors import EnforcerError

COMMANDS = (
    *("daemon", "run", "batch", "cancel", "inspect", "explain", "history", "report", "trace"),
    *("simulate", "check", "doctor", "metrics", "release"),
)


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"enforcer.cli.{cmd_name}").command
        gc.freeze()
        gc.set_threshold(700)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            raise SystemExit(130) from None
        except BrokenPipeError:
            raise
        except click.ClickException as error:
            error.show()
            status = error.exit_code
        except (EnforcerError, OSError) as error:
            click.echo(f"enforcer: {error}", err=True)
            status = 1
        # A command's own statuses must not be mistaken for ours.
        raise SystemExit(125 if ctx.invoked_subcommand in ("run", "batch") else status)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="enforcer")
def main() -> None:
    """Lends idle memory between tasks, takes it back, and kills only the offender."""
