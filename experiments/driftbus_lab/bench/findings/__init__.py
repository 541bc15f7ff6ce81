"""`driftbus-lab bench findings`: real logs with known events, and with faults drawn from a seed."""

from pathlib import Path

import click

PARTS = (
    *("unchanged", "offset", "gross", "plain", "turbofan", "wells", "asd", "skab", "flat"),
    *("held-out", "sensitivity", "alike"),
)


@click.command()
@click.argument("path", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--part", "parts", multiple=True, type=click.Choice(PARTS), help="Repeatable.")
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, help="The first seed.")
@click.option("--seeds", type=click.IntRange(1), default=3, help="For drawn faults. Default: 3.")
def command(path: Path, parts: tuple[str, ...], seed: int, seeds: int) -> None:
    """Which faults get a finding, and how many are false. Exits 1 if a target is missed.

    PATH holds the data sets that docs/results.md describes.
    """
    from driftbus_lab.bench._targets import Scorecard
    from driftbus_lab.bench.findings.parts import Bench

    card = Scorecard()
    bench = Bench(path, range(seed, seed + seeds), card)
    for part in dict.fromkeys(parts or PARTS):
        getattr(bench, part.replace("-", "_"))()
    card.close()
