from pathlib import Path

import click

from driftbus_coordinator.cli._operate import operate
from driftbus_coordinator.cli._options import config_option, note_option

_EFFECTS = {
    "normal": "The like of it, on any device, is now at most a note.",
    "replaced": "The column is learned afresh.",
    "fault": "It is never learned as normal, and findings like it will name it.",
}


@click.command("verdict")
@click.argument("finding", type=int)
@click.argument("verdict", type=click.Choice(list(_EFFECTS)), required=False)
@note_option
@click.option("--undo", is_flag=True, help="Take the verdict back.")
@config_option
def command(
    finding: int, verdict: str | None, note: str | None, undo: bool, config_path: Path
) -> None:
    """Say what FINDING turned out to be. Another verdict on it replaces the first.

    \b
    normal    It closes, and the like of it on any device is at most a note.
    replaced  It closes, and the device learns the column afresh.
    fault     It stays open, and later findings like it name it and its --note.
    """
    from driftbus_shared.sentences import Wording, printable

    if not (verdict or undo):
        raise click.UsageError("give a verdict (normal, replaced or fault), or --undo")
    if undo and note is not None:
        raise click.UsageError("--undo takes no --note")
    events = operate(config_path, "verdict", finding=finding, verdict=verdict, note=note, undo=undo)
    for event in events:
        what = {"finding": event.get("state"), "explained": "updated"}.get(event["type"])
        text = printable(Wording(None, "").event(event))
        click.echo(f"finding {event['finding']} is {what}: {text}" if what else text)
    if verdict and not undo:
        click.echo(_EFFECTS[verdict])
    elif events[0]["verdict"] != "fault":
        click.echo("If its cause lasts, it is found again, under a new number.")
