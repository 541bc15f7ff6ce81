"""`driftbus-lab bench faults`: crashes, bad links and lying devices, on the memory bus."""

import click

from driftbus_lab.cli._common import Common, privacy_option

_PARTS = ("storms", "loss", "liars")


@click.command("faults")
@click.option(
    "--seeds", type=click.IntRange(1), default=1000, show_default=True, help="How many storms."
)
@click.option(
    "--first", type=click.IntRange(0), default=0, show_default=True, help="The first seed."
)
@click.option(
    "--policy",
    type=click.Choice(["guarded", "retrain", "global"]),
    help="The policy in every storm. By default they take turns.",
)
@click.option("--only", type=click.Choice(_PARTS), multiple=True, help="Run just this part.")
@click.option(
    "--samples", type=click.IntRange(100, 20_000), help="For each device beside the liars."
)
@privacy_option
def command(
    seeds: int,
    first: int,
    policy: str | None,
    only: tuple[str, ...],
    samples: int | None,
    privacy: tuple[str, ...],
) -> None:
    """Check the protocol's invariants under faults, and what loss and liars cost.

    A storm is a small fleet that suffers lost, repeated and reordered messages, partitions, crashes
    of every part, older state, wrong clocks and changes of the spec.
    Exits 1 if an invariant breaks or a target is missed.
    """
    import logging

    from driftbus_lab.bench._targets import Scorecard
    from driftbus_lab.bench.faults import measures
    from driftbus_lab.bench.faults.storm import POLICIES
    from driftbus_shared.spec import PrivacySpec

    table = Common(privacy=privacy).privacy_over(PrivacySpec())
    card, parts = Scorecard(), only or _PARTS
    logging.disable(logging.WARNING)  # Both sides rightly complain of what is done to them.
    try:
        if "storms" in parts:
            policies = [policy] if policy else POLICIES
            measures.storms(card, range(first, first + seeds), policies, table if privacy else None)
        if "loss" in parts:
            measures.loss(card, first, table)
        if "liars" in parts:
            measures.liars(card, first, table, samples)
    finally:
        logging.disable(logging.NOTSET)
    card.close()
