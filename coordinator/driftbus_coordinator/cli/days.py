from pathlib import Path

import click

from driftbus_coordinator.cli._options import config_option, devices_option

_COLUMNS = ("day", "device", "target", "labels", "loss", "last_label_loss")


@click.command("days")
@devices_option
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON object a line.")
@config_option
def command(devices: tuple[str, ...], as_csv: bool, as_json: bool, config_path: Path) -> None:
    """List the fleet's error by day (UTC), beside that of repeating the last label.

    With --device it lists those devices' instead. No coordinator needs to run.
    """
    import csv
    import json
    import sys
    from datetime import date, timedelta

    from driftbus_coordinator.alerts.settings import matches
    from driftbus_coordinator.config import load_config
    from driftbus_coordinator.observe.tables import table
    from driftbus_coordinator.storage import days
    from driftbus_coordinator.storage.database import explaining
    from driftbus_coordinator.storage.store import open_store
    from driftbus_shared.spreadsheet import as_text

    if as_csv and as_json:
        raise click.UsageError("give --csv or --json, not both")
    with open_store(load_config(config_path).coordinator) as store, explaining(store.db):
        store.require_target()
        rows = (
            [str(date(1970, 1, 1) + timedelta(day)), name or None, target, labels]
            + [float(f"{total / labels:.4g}") for total in sums]
            for day, name, target, labels, *sums in days.read(store.db, devices=bool(devices))
            if not devices or (name and matches(name, devices))
        )
        if as_json:
            sys.stdout.writelines(
                json.dumps(dict(zip(_COLUMNS, row, strict=True))) + "\n" for row in rows
            )
        elif as_csv:
            writer = csv.writer(sys.stdout, lineterminator="\n")
            writer.writerow(_COLUMNS)
            writer.writerows([as_text(c) if isinstance(c, str) else c for c in r] for r in rows)
        else:
            cells = [["(fleet)" if cell is None else str(cell) for cell in row] for row in rows]
            none = f"No error is stored{' for such a device' * bool(devices)} yet."
            click.echo("\n".join(table(_COLUMNS, "<<<>>>", cells)) if cells else none)
