"""enforcer metrics"""

import json
import signal

import click

from enforcer.cli.options import json_option
from enforcer.errors import EnforcerError


@click.command()
@click.option("--address", default="127.0.0.1", show_default=True)
@click.option("--port", type=click.IntRange(1, 65535), default=9757, show_default=True)
@json_option
def command(address: str, port: int, as_json: bool) -> None:
    """Serve Prometheus metrics. It needs no privileges; --json prints them once instead."""
    from prometheus_client import CollectorRegistry, start_http_server

    from enforcer.metrics import DaemonCollector

    if as_json:
        samples = (sample for family in DaemonCollector().collect() for sample in family.samples)
        click.echo(json.dumps([{"name": s.name, **s.labels, "value": s.value} for s in samples]))
        return
    registry = CollectorRegistry()
    registry.register(DaemonCollector())
    try:
        start_http_server(port, address, registry)
    except OSError as error:
        raise EnforcerError(
            f"cannot listen on {address}:{port}: {error.strerror}", "choose another --port"
        ) from None
    while True:
        signal.pause()
