"""enforcer cancel"""

import click

from enforcer.client import Client


@click.command()
@click.argument("task")
def command(task: str) -> None:
    """End one of your tasks, by id or name."""
    click.echo(f"cancelled {Client().cancel(task)}")
