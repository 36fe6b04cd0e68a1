"""enforcer daemon"""

import os

import click

from enforcer.cli.options import config_option


@click.command()
@config_option
@click.option("--dry-run", is_flag=True, help="Observe: record decisions, and carry none out.")
def command(config: str | None, dry_run: bool) -> None:
    """Run the daemon, in the foreground. SIGHUP reloads the limit files."""
    from enforcer.daemon.main import serve

    serve(config, dry_run)
    # Threads may be blocked in the kernel, on a disk or on the log.
    os._exit(0)
