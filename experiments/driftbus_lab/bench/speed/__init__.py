"""`driftbus-lab bench speed`: time, memory and traffic, each beside its reference."""

import os
import sys
from pathlib import Path

import click

from driftbus_lab.cli._common import parts_option
from driftbus_shared.errors import UserError

PARTS = (
    "learner",
    "agent",
    "monitor",
    "river",
    "replay",
    "round",
    "masked",
    "fleet",
    "members",
    "memory",
    "traffic",
    "large",
    "startup",
)


@click.command()
@parts_option(PARTS)
@click.option(
    "--flower",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A virtual environment that has Flower. By default pip builds one in ~/.cache/driftbus.",
)
@click.option(
    "--agents",
    type=click.IntRange(1, 20_000),
    default=1000,
    show_default=True,
    help="The size of the part `fleet`. `members` runs this many, and ten times as many.",
)
@click.option(
    "--data",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The folder of data sets, as for `bench real`. The parts `river` and `replay` need it.",
)
@click.option("--release", type=click.Path(exists=True), help="0.2.0's driftbus-lab, for `replay`.")
def command(
    parts: tuple[str, ...], flower: Path | None, agents: int, data: Path | None, release: str | None
) -> None:
    """Speed, memory and traffic beside torch, river and Flower.

    Needs Linux, Mosquitto, the extras torch and fast, and an idle machine. Exits 1 if a target is
    missed or could not be measured.
    """
    if sys.platform != "linux":
        raise UserError("bench speed needs Linux, where it reads other processes' memory and time")
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ[name] = "1"

    from driftbus_lab.bench._targets import Scorecard
    from driftbus_lab.bench.speed.parts import Bench

    card = Scorecard()
    bench = Bench(card, flower, agents, data, release or "")
    for part in dict.fromkeys(parts):
        bench.run(part)
    click.echo()
    card.close()
