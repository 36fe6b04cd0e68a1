"""enforcer release"""

import click

from enforcer.cli.options import config_option
from enforcer.errors import EnforcerError


@click.command()
@config_option
def command(config: str | None) -> None:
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
    click.echo(f"released; {running} tasks go on unprotected")
