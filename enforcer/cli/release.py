"""enforcer release"""

import json

import click

from enforcer.cli.options import config_option, json_option
from enforcer.errors import EnforcerError


@click.command()
@config_option
@json_option
def command(config: str | None, as_json: bool) -> None:
    """Lift every limit and remove every cgroup. Stop the daemon first.

    Tasks go on running, unprotected.
    """
    from enforcer.config.load import load
    from enforcer.daemon.release import release

    try:
        running = release(load(config).settings.cgroup)
    except OSError as error:
        raise EnforcerError(
            f"could not release everything: {error}", "run it as root, once no task is stuck"
        ) from None
    said = f"released; {running} tasks go on unprotected"
    click.echo(json.dumps({"unprotected_tasks": running}) if as_json else said)
