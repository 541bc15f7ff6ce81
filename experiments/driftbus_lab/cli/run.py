"""`driftbus-lab run`"""

from typing import Any

import click

from driftbus_lab.cli._common import (
    Common,
    common_options,
    noise_option,
    thesis_option,
    window_option,
)
from driftbus_lab.cli._play import play
from driftbus_shared.errors import UserError


@click.command()
@click.argument("scenario", required=False)
@click.option("--list", "listing", is_flag=True, help="Show the shipped scenarios.")
@noise_option
@thesis_option
@window_option
@common_options
def command(scenario: str | None, listing: bool, common: Common, **choices: Any) -> None:
    """Run a fleet on a scenario whose drifts are known.

    SCENARIO is a name from --list, or a TOML file of your own.
    """
    from driftbus_lab.scenarios import load_scenario, scenario_names

    if listing:
        for name in scenario_names():
            shipped = load_scenario(name)
            size = f"{len(shipped.schedule.timelines()):>2} × {shipped.samples:>6,}"
            click.echo(f"{name:<20} {size}  {shipped.description}")
    elif scenario is None:
        raise UserError(f"name a scenario file, or one of: {', '.join(scenario_names())}")
    else:
        play(scenario, common, **choices)
