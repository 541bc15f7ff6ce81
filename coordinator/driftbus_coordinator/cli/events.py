from pathlib import Path

import click

from driftbus_coordinator.cli._options import (
    clusters_option,
    config_option,
    devices_option,
    since_option,
    until_option,
)

SHOWN = 50


@click.command("events")
@click.option("--type", "types", multiple=True, metavar="TYPE", help="Such as drift or finding.")
@devices_option
@clusters_option
@since_option
@until_option
@click.option("--last", type=click.IntRange(1), metavar="N", help="Only the newest N.")
@click.option("--all", "everything", is_flag=True, help="List every one, and each new version too.")
@click.option("--json", "as_json", is_flag=True, help="Print every one, as a JSON object a line.")
@config_option
def command(
    types: tuple[str, ...],
    devices: tuple[str, ...],
    clusters: tuple[int, ...],
    since: float | None,
    until: float | None,
    last: int | None,
    everything: bool,
    as_json: bool,
    config_path: Path,
) -> None:
    """List the stored events in sentences, oldest first. No coordinator needs to run.

    Each filter may be repeated. An event must match one value of every filter given.
    """
    import json
    from collections import deque

    from driftbus_coordinator.config import load_config
    from driftbus_coordinator.observe import stored_events
    from driftbus_coordinator.storage.store import open_store
    from driftbus_shared.sentences import Wording

    config, brief = load_config(config_path), not (everything or as_json)
    but = ("aggregation",) if brief and not types else ()
    wanted = stored_events.Filter(types, but, devices, clusters, since, until)
    wording = Wording.of(config.data)
    with open_store(config.coordinator) as store:
        events = stored_events.read_events(store, wanted)
        if last or brief:
            newest = deque(events, last or SHOWN + 1)
            if not last and len(newest) > SHOWN:
                newest.popleft()
                click.echo(f"The last {SHOWN}. --all lists every one.")
            if not newest and not as_json:
                click.echo("No stored event matches.")
            events = iter(newest)
        for event in events:
            click.echo(json.dumps(event) if as_json else stored_events.line(event, wording))
