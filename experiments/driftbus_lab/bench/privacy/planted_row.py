"""Telling from a device's noised part which of two rows was in its log.

The reader knows all the other rows and sees the part without its masks. The two rows lie outside
every range, with opposite labels, so they differ nearly as much as any two can. Its right and wrong
guesses give a lower bound on epsilon: a budget allows at most e^epsilon times as many of the one.
"""

import math

import numpy as np

from driftbus_agent.core.noised_summand import BudgetState, NoisedSummand
from driftbus_agent.core.outbox import Outbox
from driftbus_shared.masks import Random
from driftbus_shared.model import Array
from driftbus_shared.noise import DiscreteGaussian
from driftbus_shared.noised_sum import SUBJECT
from driftbus_shared.spec import DataSpec, FleetSpec, PrivacySpec

_DATA = DataSpec(features=("x",), target="y", task="regression", ranges={"x": (0, 1), "y": (0, 1)})
_FAR = 1e9
_DOUBT = 0.025
"""For each of the two rates, so the bound holds with a confidence of 95%."""


class _NoNoise(DiscreteGaussian):
    def draw(self) -> int:
        return 0


def least_epsilon(epsilon: float, trials: int, seed: int, *, noise: bool = True) -> float:
    """From `trials` parts with each of the two rows. The rule for guessing is fixed beforehand."""
    spec = FleetSpec(fleet="audit", data=_DATA, privacy=PrivacySpec(epsilon=epsilon))
    rng = np.random.default_rng(seed)
    before = _one_row_short(spec, rng)

    def part(label: float, *, noise: bool) -> Array:
        summand = _summand(spec, before, rng.bytes)
        if not noise:
            summand.noise = _NoNoise(1, rng.bytes)
        _give(summand, before.rows, _FAR, label)
        addend = summand.numbers(SUBJECT, summand.sum.recipe)
        assert addend
        return np.asarray(addend.numbers)

    planted, other = part(_FAR, noise=False), part(-_FAR, noise=False)
    right, wrong = (
        sum(
            int((part(label, noise=noise) - planted) @ (planted - other) >= 0)
            for _ in range(trials)
        )
        for label in (_FAR, -_FAR)
    )
    fewest_right = 1 - _highest_rate(trials - right, trials) - spec.privacy.budget[1]
    return math.log(max(fewest_right / _highest_rate(wrong, trials), 1))


def _summand(spec: FleetSpec, state: BudgetState, random: Random) -> NoisedSummand:
    summand = NoisedSummand(spec, Outbox(spec, "device", 1, 1), random, state, 0, state.rows)
    summand.waits_for_disk = False
    return summand


def _give(summand: NoisedSummand, index: int, reading: float, label: float) -> None:
    x = summand.observe([reading], None)
    assert x is not None
    summand.add(index, x, label)


def _one_row_short(spec: FleetSpec, rng: np.random.Generator) -> BudgetState:
    """A device whose next label fills its first block."""
    summand = _summand(spec, BudgetState(), rng.bytes)
    while not (state := summand.state()).draws:
        before = state
        _give(summand, state.rows, *rng.random(2))
    return before


def _highest_rate(hits: int, trials: int) -> float:
    """The highest chance that makes so few `hits` plausible, by Chernoff's bound."""
    seen = hits / trials
    rates = np.linspace(seen, 1, 100_001)[1:-1]
    if hits == trials:
        return 1.0
    divergence = (1 - seen) * np.log((1 - seen) / (1 - rates))
    divergence += seen * np.log(seen / rates) if hits else 0
    return float(rates[trials * divergence >= -math.log(_DOUBT)].min(initial=1))
