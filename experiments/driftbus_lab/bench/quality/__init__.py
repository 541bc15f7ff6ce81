"""`driftbus-lab bench quality`: the default policy on synthetic drift."""

import click

from driftbus_lab.cli._common import learner_option, parts_option

PARTS = (
    "experiments",
    "noise",
    "stationary",
    "tasks",
    "unseen",
    "feddrift",
    "simultaneous",
    "virtual",
)


@click.command()
@parts_option(PARTS, "ablation")
@click.option("--seeds", type=click.IntRange(1), default=5, show_default=True, help="How many.")
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True, help="The first.")
@click.option("--jobs", type=click.IntRange(1), help="Processes. By default, one per core.")
@learner_option
def command(parts: tuple[str, ...], seeds: int, seed: int, jobs: int | None, learner: str) -> None:
    """Detection, poisoning and error of `guarded` on scenarios. Exits 1 if a target is missed."""
    from driftbus_lab.bench._targets import Scorecard
    from driftbus_lab.bench.quality.parts import Bench
    from driftbus_lab.bench.quality.runs import Runner

    card = Scorecard()
    bench = Bench(Runner(range(seed, seed + seeds), learner, jobs), card)
    for part in dict.fromkeys(parts):
        getattr(bench, part)()
    click.echo()
    card.close()
