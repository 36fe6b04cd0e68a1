"""enforcer report"""

import json
from typing import IO

import click

from enforcer.cli import recall, report_page
from enforcer.cli.options import DURATION, config_option, json_option
from enforcer.cli.report_text import as_text
from enforcer.history.queries import Filter


@click.command()
@click.option("--since", type=DURATION, default="7d", show_default=True)
@click.option("--html", type=click.File("w", "utf-8"), help="Also write one page, with plots.")
@config_option
@json_option
def command(since: str, html: IO[str] | None, config: str | None, as_json: bool) -> None:
    """Set would-be kills beside the kernel's, and reserved beside used."""
    (report,) = recall.ask("report", Filter(since=recall.cutoff(since)), config)
    if html:
        html.write(report_page.as_html(report, since))
    click.echo(json.dumps(report) if as_json else as_text(report, since))
