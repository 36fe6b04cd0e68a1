"""enforcer check"""

import click

from enforcer.config.describe import describe
from enforcer.config.load import load


@click.command()
@click.argument("file", required=False)
def command(file: str | None) -> None:
    """Check a limit file and its drop-ins, and print the rules they make."""
    click.echo("\n".join(describe(load(file))))
