"""enforcer cancel"""

import json

import click

from enforcer.cli.options import json_option
from enforcer.client import Client


@click.command()
@click.argument("task")
@json_option
def command(task: str, as_json: bool) -> None:
    """End one of your tasks, by id or name."""
    task_id = Client().cancel(task)
    click.echo(json.dumps({"cancelled": task_id}) if as_json else f"cancelled {task_id}")
