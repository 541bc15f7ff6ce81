"""`driftbus-lab bench real`: the default policy on four public data sets."""

from pathlib import Path
from typing import Literal

import click

from driftbus_lab.cli._common import learner_option
from driftbus_shared.errors import unknown

PARTS = ("compare", "late", "alarms", "faults", "files", "growth")
ON_REQUEST = ("ablation",)


@click.command()
@click.argument("path", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "--data",
    "names",
    multiple=True,
    metavar="NAME",
    help="Only this data set: trucks, obd, bmw_i3 or insects. Repeatable.",
)
@click.option(
    "--part",
    "parts",
    multiple=True,
    type=click.Choice([*PARTS, *ON_REQUEST]),
    help="Only this part. Repeatable. By default, all but the ablation.",
)
@learner_option
@click.option(
    "--transport", type=click.Choice(["mqtt", "memory"]), default="memory", show_default=True
)
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, show_default=True)
def command(
    path: Path,
    names: tuple[str, ...],
    parts: tuple[str, ...],
    learner: str,
    transport: Literal["mqtt", "memory"],
    seed: int,
) -> None:
    """Error, alarms and fault detection on real logs. Exits 1 if a target is missed.

    PATH holds the folders trucks, obd, bmw_i3 and insects, as docs/logs.md describes.
    """
    from dataclasses import replace

    from driftbus_lab.bench._targets import Scorecard
    from driftbus_lab.bench.real.datasets import DATA_SETS, load_plan
    from driftbus_lab.bench.real.parts import Bench

    names = tuple(dict.fromkeys(names or DATA_SETS))
    for name in names:
        if name not in DATA_SETS:
            raise unknown("data set", name, DATA_SETS)
        DATA_SETS[name].request(path)  # a missing file should not wait for the runs before it
    card = Scorecard()
    for name in names:
        click.echo(f"\n{name}")
        plan = replace(load_plan(path, name, seed), learner=learner)
        bench = Bench(path, name, plan, transport, card)
        for part in dict.fromkeys(parts or PARTS):
            getattr(bench, part)()
    click.echo()
    card.close()
