"""`driftbus-lab bench privacy`: which samples can be read back from a simulated fleet's traffic."""

from pathlib import Path
from statistics import fmean, stdev

import click

_EPSILONS, _TRIALS = (1, 4), 1000


@click.command()
@click.argument(
    "path", required=False, type=click.Path(exists=True, file_okay=False, path_type=Path)
)
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, help="The first seed.")
@click.option("--seeds", type=click.IntRange(2), default=3, help="Default: 3.")
def command(path: Path | None, seed: int, seeds: int) -> None:
    """Try to read samples back from a simulated fleet's traffic. Exits 1 if an attempt on the
    sums beats chance or a privacy budget, or a control does not.

    PATH holds bmw_i3, which docs/results.md describes. Without it, the data is generated.
    """
    from driftbus_lab.bench._targets import Scorecard
    from driftbus_lab.bench.privacy import attempts, planted_row, traffic
    from driftbus_lab.bench.real.datasets import load_plan

    logs = load_plan(path, "bmw_i3") if path else traffic.generated_logs(seed)
    card, numbers = Scorecard(), range(seed, seed + seeds)
    for devices, labels, table in attempts.FLEETS:
        fleets = [traffic.RecordedFleet(logs, devices, labels, number) for number in numbers]
        for title, (attempt, without) in table.items():
            for protected in (True, False):
                scores = [fleet.score(attempt(fleet, protected)) for fleet in fleets]
                found, chance = zip(*scores, strict=True)
                lead, scatter = fmean(found) - fmean(chance), stdev(found)
                met = lead <= scatter if protected else lead > scatter
                card.add(
                    title if protected else f"  control: {without}",
                    f"{fmean(found):.1%} ± {scatter:.1%}",
                    f"chance {fmean(chance):.1%}",
                    None if protected and table is attempts.ON_WEIGHTS else met,
                )
    for epsilon in _EPSILONS:
        least, control = (
            planted_row.least_epsilon(epsilon, _TRIALS, seed, noise=on) for on in (True, False)
        )
        title = f"tell a planted row under epsilon {epsilon}"
        card.add(title, f"epsilon >= {least:.2f}", f"<= {epsilon}", least <= epsilon)
        card.add(
            "  control: no noise", f"epsilon >= {control:.2f}", f"> {epsilon}", control > epsilon
        )
    card.close()
