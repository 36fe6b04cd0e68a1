"""enforcer check"""

import json

import click

from enforcer.cli.options import json_option
from enforcer.cli.table import wrap
from enforcer.config.describe import describe
from enforcer.config.load import load


@click.command()
@click.argument("file", required=False)
@json_option
def command(file: str | None, as_json: bool) -> None:
    """Check a limit file and its drop-ins, and print the rules they make."""
    config = load(file)
    if as_json:
        click.echo(json.dumps({"files": config.files, "rules": describe(config)}))
    else:
        click.echo("\n".join(map(wrap, describe(config))))
