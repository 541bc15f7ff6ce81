from pathlib import Path

import click

from driftbus_coordinator.cli._operate import operate
from driftbus_coordinator.cli._options import config_option, legal_name, note_option


@click.command("acknowledge")
@click.argument("findings", metavar="[FINDING]...", type=int, nargs=-1)
@click.option("--device", callback=legal_name, metavar="NAME", help="All that is open on it now.")
@click.option("--kind", metavar="KIND", help="All that is open of this kind, such as entered.")
@note_option
@click.option("--undo", is_flag=True, help="Take the acknowledgement back.")
@config_option
def command(
    findings: tuple[int, ...], note: str | None, undo: bool, config_path: Path, **scope: str | None
) -> None:
    """Say that someone is dealing with these findings, or with all that the options describe.

    They stay open, and get their closing messages, but no longer count as needing attention.
    `driftbus findings` gives their numbers. Other alerts, such as entered and offline, have none.
    """
    from driftbus_coordinator.alerts.settings import KINDS
    from driftbus_shared.errors import unknown
    from driftbus_shared.sentences import alert_text, concern_text, printable

    if bool(findings) == any(value is not None for value in scope.values()):
        raise click.UsageError("give either a FINDING, or --device or --kind")
    if (kind := scope["kind"]) is not None and kind not in KINDS:
        raise unknown("kind", kind, KINDS)
    done = "is no longer acknowledged" if undo else "is acknowledged"
    for one in operate(
        config_path, "acknowledge", findings=findings, note=note, undo=undo, **scope
    ):
        click.echo(f"{concern_text(one)} {done} ({printable(alert_text(one))})")
