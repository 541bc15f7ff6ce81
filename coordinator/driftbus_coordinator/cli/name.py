from pathlib import Path

import click

from driftbus_coordinator.cli._operate import operate
from driftbus_coordinator.cli._options import config_option


@click.command("name")
@click.argument("cluster", type=int)
@click.argument("name", required=False)
@click.option("--alert", is_flag=True, help="Send an alert whenever a device enters the cluster.")
@click.option("--undo", is_flag=True, help="Take its name away.")
@config_option
def command(cluster: int, name: str | None, alert: bool, undo: bool, config_path: Path) -> None:
    """Give CLUSTER a NAME, such as "winter" or "worn bearing".

    The name shows in answers, events, alerts and the page, and survives a merge.
    """
    from driftbus_shared.messages import LONGEST_WORD
    from driftbus_shared.sentences import cluster_text

    if (name is None) != undo or (undo and alert):
        raise click.UsageError("give either a NAME, with or without --alert, or --undo")
    name = name and name.strip()
    if name is not None and not (0 < len(name) <= LONGEST_WORD and name.isprintable()):
        raise click.BadParameter(f"use 1 to {LONGEST_WORD} printable characters", param_hint="NAME")
    id = operate(config_path, "name", cluster=cluster, name=name, alert=alert)
    if undo:
        click.echo(f"cluster {id} has no name")
    else:
        effect = "an alert" if alert else "no alert (--alert makes it one)"
        click.echo(f"named {cluster_text(id, name)}. A device that enters it is {effect}")
