from pathlib import Path

import click

from driftbus_coordinator.cli._operate import operate
from driftbus_coordinator.cli._options import config_option, legal_name, note_option, seconds


@click.command("mute")
@click.argument("finding", type=int, required=False)
@click.option("--for", "length", callback=seconds, metavar="DURATION", help="Such as 2h or 7d.")
@click.option("--device", callback=legal_name, metavar="NAME", help="All about this device.")
@click.option("--kind", metavar="KIND", help="All of this kind, such as stuck or offline.")
@click.option("--column", metavar="COLUMN", help="All about this column.")
@click.option("--all", "everything", is_flag=True, help="Every alert of the fleet.")
@note_option
@click.option("--undo", is_flag=True, help="End such mutes now.")
@config_option
def command(
    finding: int | None,
    length: float | None,
    everything: bool,
    note: str | None,
    undo: bool,
    config_path: Path,
    **scope: str | None,
) -> None:
    """Send no alerts for a time, about FINDING or about all that the options describe.

    A finding's mute also covers its return. What is still open at the end is sent then.
    """
    from driftbus_coordinator.alerts.settings import KINDS
    from driftbus_shared.errors import unknown
    from driftbus_shared.sentences import printable, scope_text, time_text

    if (finding is not None) + any(value is not None for value in scope.values()) + everything != 1:
        raise click.UsageError("give a FINDING, or --device, --kind or --column, or --all")
    if bool(length) == undo:
        raise click.UsageError("give either a time above 0, as in --for 2h, or --undo")
    if (kind := scope["kind"]) is not None and kind not in KINDS:
        raise unknown("kind", kind, KINDS)
    length = None if undo else length
    for mute in operate(
        config_path, "mute", finding=finding, scope=scope, seconds=length, note=note
    ):
        state = "no longer muted" if undo else f"muted until {time_text(mute['until'])}"
        click.echo(f"{state}: {printable(scope_text(mute))}")
