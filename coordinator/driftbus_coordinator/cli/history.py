from pathlib import Path

import click

from driftbus_coordinator.cli._options import config_option


@click.command("history")
@click.argument("cluster", type=int, required=False)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object per version.")
@config_option
def command(cluster: int | None, as_json: bool, config_path: Path) -> None:
    """List the stored versions of CLUSTER, or of all clusters.

    The loss is the median of what members measured on samples that the version had not seen: the
    error rate, or in regression the mean absolute error. The newest version has none yet.
    """
    import json

    from driftbus_coordinator.config import load_config
    from driftbus_coordinator.observe.tables import table
    from driftbus_coordinator.storage.store import HistoryRow, open_store
    from driftbus_shared.sentences import time_text

    with open_store(load_config(config_path).coordinator) as store:
        store.require_target()
        if cluster is not None:
            store.find(cluster)
        rows = store.history(cluster)
    if as_json:
        for row in rows:
            click.echo(json.dumps(row._asdict()))
        return
    cells = [
        [
            *map(str, (*row[:2], time_text(row.time), *row[3:6])),
            "" if row.loss is None else f"{row.loss:.4g}",
        ]
        for row in rows
    ]
    lines = table(HistoryRow._fields, "<<<<>>>", cells)
    click.echo("\n".join(lines) if rows else "No cluster has been founded yet.")
