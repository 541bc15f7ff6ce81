"""`driftbus-lab bench real`: the default policy on public data sets."""

from itertools import product
from pathlib import Path
from typing import Literal

import click

from driftbus_lab.cli._common import learner_option, parts_option, transport_option
from driftbus_shared.errors import unknown

OF_ACCURACY = ("compare", "late", "classes", "forecast")
PARTS = (*OF_ACCURACY, "alarms", "growth", "budget")


@click.command()
@click.argument("path", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "--data",
    "names",
    multiple=True,
    metavar="NAME",
    help="Only this data set, by its folder. Repeatable.",
)
@parts_option(PARTS)
@learner_option
@transport_option("memory")
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, help="The first seed.")
@click.option("--seeds", type=click.IntRange(1), default=3, show_default=True)
@click.option("--jobs", type=click.IntRange(1), default=1, help="Runs side by side.")
def command(
    path: Path,
    names: tuple[str, ...],
    parts: tuple[str, ...],
    learner: str,
    transport: Literal["mqtt", "memory"],
    seed: int,
    seeds: int,
    jobs: int,
) -> None:
    """Errors beside the rivals', alarms and clusters on real logs. Exits 1 if a target is missed.

    PATH holds a folder for each data set, as docs/results.md describes.
    """
    from driftbus_lab.bench._targets import Scorecard
    from driftbus_lab.bench.real import accuracy, budget, clusters, growth
    from driftbus_lab.bench.real.datasets import DATA_SETS, PREDICTED, RANGES, Setting

    if not names:
        names = tuple(name for name in PREDICTED if (path / name).is_dir()) or PREDICTED
        if absent := [name for name in PREDICTED if name not in names]:
            click.echo(f"Left out, as {path} lacks them: {', '.join(absent)}")
    names = tuple(dict.fromkeys(names))
    for name in names:
        if name not in PREDICTED:
            raise unknown("data set", name, PREDICTED)
        DATA_SETS[name].request(path)  # a missing file should not wait for the runs before it
    card, setting = Scorecard(), Setting(path, range(seed, seed + seeds), learner, transport)
    accuracy.check(setting, names, parts, jobs, card)
    if "alarms" in parts:
        for name, one in product(names, setting.seeds):
            clusters.check(setting._replace(seeds=[one]), name, card)
    if "growth" in parts and growth.DATA in names:
        growth.check(setting, card)
    for name in names if "budget" in parts else ():
        if name in RANGES:
            budget.check(setting, name, card)
    card.close()
