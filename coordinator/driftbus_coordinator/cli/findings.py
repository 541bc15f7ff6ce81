from pathlib import Path
from typing import Any

import click

from driftbus_coordinator.cli._options import (
    config_option,
    devices_option,
    since_option,
    until_option,
)

LAST_SHOWN = 20


@click.command("findings")
@click.argument("number", metavar="[FINDING]", type=int, required=False)
@click.option("--state", type=click.Choice(["open", "closed"]), help="Only these.")
@click.option("--notes", is_flag=True, help="List the notes instead: what was brief or slight.")
@devices_option
@click.option("--kind", "kinds", multiple=True, metavar="KIND", help="Such as stuck or deviates.")
@click.option("--column", "columns", multiple=True, metavar="COLUMN", help="About this column.")
@since_option
@until_option
@click.option("--all", "everything", is_flag=True, help="Not just the last closed ones or notes.")
@click.option("--json", "as_json", is_flag=True, help="Print every one, as a JSON object a line.")
@click.option("--readings", is_flag=True, help="Fetch FINDING's readings from its device.")
@click.option(
    "--csv",
    "csv_path",
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    help="Write all of those there. - is standard output.",
)
@config_option
def command(
    number: int | None,
    state: str | None,
    notes: bool,
    devices: tuple[str, ...],
    kinds: tuple[str, ...],
    columns: tuple[str, ...],
    since: float | None,
    until: float | None,
    everything: bool,
    as_json: bool,
    readings: bool,
    csv_path: Path | None,
    config_path: Path,
) -> None:
    """List the stored findings: the open ones, and then the closed. No coordinator needs to run.

    With a FINDING's number, show that one in full: its curve against the limit, what the peers
    showed, earlier findings like it, and its verdict. --readings needs a running coordinator, and
    a device that shares evidence. For a finding of the fleet, pick one with --device.

    --since and --until keep those that were open at some time between them.
    """
    import json
    import math
    import time

    from driftbus_coordinator.alerts.settings import FINDING_KINDS
    from driftbus_coordinator.config import load_config
    from driftbus_coordinator.observe import stored_findings
    from driftbus_coordinator.observe.names import is_about
    from driftbus_coordinator.storage.store import open_store
    from driftbus_shared.errors import unknown

    if csv_path and not readings:
        raise click.UsageError("--csv writes a finding's readings: add --readings")
    if readings:
        from driftbus_coordinator.cli._readings import show_readings

        if number is None or any((state, notes, kinds, columns, since, until, everything, as_json)):
            raise click.UsageError("--readings takes a FINDING, and only --device and --csv")
        show_readings(config_path, number, devices, csv_path)
        return
    if number is not None:
        if any((state, notes, devices, kinds, columns, since, until, everything)):
            raise click.UsageError("give either a FINDING, or options that choose among them")
        _show(number, as_json, config_path)
        return
    if stray := set(kinds) - set(FINDING_KINDS):
        raise unknown("kind", min(stray), FINDING_KINDS)
    if notes and state:
        raise click.UsageError("a note is neither open nor closed: give --notes or --state")
    config = load_config(config_path)
    with open_store(config.coordinator) as store:
        if notes:
            stored = store.events(types=["note"])
        else:
            stored = stored_findings.read_findings(store, time.time())
    known = {*config.data.columns, *(f["column"] for f in stored if f["column"])}
    if stray := set(columns) - known:
        raise unknown("column", min(stray), sorted(known))

    def end(f: dict[str, Any]) -> float:
        return float((f if notes else f["closed"] or {"time": math.inf})["time"])

    findings = [
        f
        for f in stored
        if state in (None, f.get("state"))
        and (not kinds or f["kind"] in kinds)
        and (not columns or f["column"] in columns)
        and (not devices or is_about(f, devices))
        and (since is None or end(f) >= since)
        and (until is None or (f["time"] or -math.inf) <= until)
    ]
    if as_json:
        for finding in findings:
            click.echo(json.dumps(finding))
        return
    over = [f for f in findings if end(f) < math.inf]
    shown = [f for f in findings if end(f) == math.inf] + over[0 if everything else -LAST_SHOWN :]
    noun, plural = ("note", "notes") if notes else ("finding", "closed ones")
    if not shown:
        click.echo(f"No stored {noun} matches." if stored else f"No {noun} is stored.")
        return
    click.echo("\n".join((stored_findings.note_lines if notes else stored_findings.lines)(shown)))
    if len(shown) < len(findings):
        click.echo(f"The last {LAST_SHOWN} of {len(over):,} {plural}. --all lists every one.")


def _show(number: int, as_json: bool, config_path: Path) -> None:
    import json
    import time

    from driftbus_coordinator.config import load_config
    from driftbus_coordinator.observe import finding_text
    from driftbus_coordinator.observe.finding_detail import finding_detail
    from driftbus_coordinator.storage.store import open_store
    from driftbus_shared.finding_events import finding_url

    config = load_config(config_path)
    with open_store(config.coordinator) as store:
        detail = finding_detail(store, number, time.time())
    url = config.alerts.page_url and finding_url(config.alerts.page_url, number)
    click.echo(json.dumps(detail) if as_json else "\n".join(finding_text.lines(detail, url)))
