"""enforcer report"""

import json
from contextlib import suppress
from typing import IO

import click

from enforcer.cli import recall, report_page
from enforcer.cli.options import DURATION, config_option, json_option
from enforcer.cli.report_text import as_text
from enforcer.config.load import load
from enforcer.errors import EnforcerError
from enforcer.history.queries import Filter


@click.command()
@click.option("--since", type=DURATION, default="7d", show_default=True)
@click.option("--html", type=click.File("w", "utf-8"), help="Also write one page, with plots.")
@config_option
@json_option
def command(since: str, html: IO[str] | None, config: str | None, as_json: bool) -> None:
    """Set would-be kills beside the kernel's, and reserved beside used."""
    (report,) = recall.ask("report", Filter(since=recall.cutoff(since)), config)
    with suppress(EnforcerError):
        configured = {each.name for each in load(config).classes}
        for each in report["classes"]:
            each["configured"] = each["class"] in configured
    if html:
        print(report_page.as_html(report, since), file=html, flush=True)
    click.echo(json.dumps(report) if as_json else as_text(report, since))
