from pathlib import Path

import click

from driftbus_coordinator.cli._operate import operate
from driftbus_coordinator.cli._options import config_option, legal_name, note_option


@click.command("quarantine")
@click.argument("device", callback=legal_name)
@note_option
@click.option("--undo", is_flag=True, help="Let its work count again.")
@config_option
def command(device: str, note: str | None, undo: bool, config_path: Path) -> None:
    """Keep DEVICE's work out of all rounds. It still gets models, and stays in view.

    What has counted already stays in the model: `driftbus rollback` takes that out.
    """
    changed = operate(config_path, "quarantine", device=device, note=note, undo=undo)
    if undo:
        click.echo(f"{device} is {'no longer' if changed else 'not'} in quarantine")
    else:
        click.echo(f"{device} is {'now' if changed else 'already'} in quarantine")
