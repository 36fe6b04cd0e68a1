"""enforcer daemon"""

import os

import click

from enforcer.cli.options import config_option


@click.command()
@config_option
def command(config: str | None) -> None:
    """Run the daemon, in the foreground. SIGHUP reloads the limit files."""
    from enforcer.daemon.main import serve

    serve(config)
    # Threads may be blocked in the kernel, on a disk or on the log.
    os._exit(0)
