"""`driftbus-lab demo`"""

import click

from driftbus_lab.cli._common import Common, common_options
from driftbus_lab.cli._play import play


@click.command()
@common_options
def command(common: Common) -> None:
    """Watch nine devices drift and regroup, through a real broker."""
    play("demo", common)
