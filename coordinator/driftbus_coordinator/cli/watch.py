from pathlib import Path

import click

from driftbus_coordinator.cli._options import clusters_option, config_option
from driftbus_shared.cli import start_logging


@click.command("watch")
@click.option("--device", "devices", multiple=True, metavar="NAME", help="About this device.")
@clusters_option
@click.option("--kind", "kinds", multiple=True, metavar="KIND", help="Such as update or event.")
@click.option("--skip", "skipped", multiple=True, metavar="KIND", help="Such as heartbeat.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object per message.")
@config_option
def command(
    devices: tuple[str, ...],
    clusters: tuple[int, ...],
    kinds: tuple[str, ...],
    skipped: tuple[str, ...],
    as_json: bool,
    config_path: Path,
) -> None:
    """Print the messages on the bus, decoded, until Ctrl-C.

    Each filter may be repeated. A message must match one value of every filter given.
    """
    import asyncio
    import contextlib

    from driftbus_coordinator.config import load_config
    from driftbus_coordinator.observe.decoded_message import DecodedMessage
    from driftbus_coordinator.observe.watch import Selection, watch

    def show(heard: DecodedMessage) -> None:
        click.echo(heard.as_json() if as_json else heard.as_text())

    selection = Selection(devices, clusters, kinds, skipped)
    config = load_config(config_path)
    start_logging()
    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(watch(config, selection, show))
