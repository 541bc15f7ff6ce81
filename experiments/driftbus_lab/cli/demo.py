"""`driftbus-lab demo`"""

import sys

import click

from driftbus_lab.cli._common import Common, common_options
from driftbus_lab.cli._play import play

_WATCHABLE = 250


@click.command()
@click.option(
    "--pace",
    type=click.IntRange(min=0),
    metavar="N",
    help=f"Samples a second for each device, on a broker; 0 is full speed. At a terminal the "
    f"default is {_WATCHABLE}, which leaves half a minute to watch the page; elsewhere it is 0.",
)
@common_options
def command(common: Common, pace: int | None) -> None:
    """Watch eight trucks learn, drift and lose a sensor, through a real broker."""
    if pace is None and (sys.stdout.isatty() or sys.stderr.isatty()):
        pace = _WATCHABLE
    play("trucks", common, pace=pace, demo=True)
