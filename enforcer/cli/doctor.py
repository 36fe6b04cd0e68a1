"""enforcer doctor"""

import json
import sys
from typing import IO

import click

from enforcer.cli.options import config_option, json_option
from enforcer.cli.table import wrap
from enforcer.units import printable


@click.command()
@click.option("--bundle", type=click.File("wb"), help="Write a .tar.gz for a bug report.")
@config_option
@json_option
def command(bundle: IO[bytes] | None, config: str | None, as_json: bool) -> None:
    """Check this host, and say how to fix what is wrong. Exits with 1 if anything fails."""
    from enforcer import doctor
    from enforcer.bundle import write_bundle

    findings = doctor.examine(config)
    if bundle:
        write_bundle(bundle, findings, config)
        bundle.flush()
    if as_json:
        click.echo(json.dumps([each._asdict() for each in findings]))
    for each in () if as_json else findings:
        click.echo(wrap(printable(f"{each.level:<5}{each.subject}: {each.found}"), 5))
        if each.fix:
            click.echo(wrap(printable(f"     fix: {each.fix}"), 10))
    sys.exit(any(each.level == "fail" for each in findings))
