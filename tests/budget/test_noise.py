"""The noise, its accounting, the bound on one row, and the audit of all three."""

import math

import numpy as np
import opendp.prelude as dp
import pytest

from driftbus_lab.bench.privacy import planted_row
from driftbus_shared import masks
from driftbus_shared.noise import DiscreteGaussian
from driftbus_shared.noised_sum import UNIT, NoisedSum
from driftbus_shared.spec import FleetSpec

RANGES = {"a": (0, 10), "b": (-1, 1)}
TARGETS = {
    "value": {"task": "regression", "ranges": RANGES | {"y": (0, 5)}},
    "angle": {"task": "regression", "kinds": {"y": "angle"}},
    "binary": {"task": "binary", "classes": ["p", "q"]},
    "multiclass": {"task": "multiclass", "classes": ["p", "q", "r"]},
}


def noised_sum(target="value", **privacy):
    data = {"features": ["a", "b"], "target": "y", "ranges": RANGES} | TARGETS[target]
    return NoisedSum(FleetSpec(fleet="f", data=data, privacy={"epsilon": 1} | privacy))


@pytest.mark.parametrize(("epsilon", "delta"), [(0.1, 1e-12), (1, 1e-9), (4, 1e-5), (50, 1e-9)])
def test_opendp_finds_the_budget_kept_and_not_wasted(epsilon, delta):
    dp.enable_features("contrib")
    terms = noised_sum(epsilon=epsilon, delta=delta)
    space = dp.vector_domain(dp.atom_domain(T="i64")), dp.l2_distance(T=float)
    gaussian = dp.m.make_gaussian(*space, scale=math.sqrt(terms.variance))
    spent = dp.c.make_zCDP_to_approxDP(gaussian).map(terms.sensitivity).epsilon(delta)
    assert 0.999 * epsilon <= spent <= epsilon


@pytest.mark.parametrize("variance", [1, 7])
def test_each_integer_is_drawn_as_often_as_it_should_be(variance):
    noise, count = DiscreteGaussian(variance, np.random.default_rng(0).bytes), 20_000
    values = np.arange(-30, 31)
    seen = np.bincount([noise.draw() + 30 for _ in range(count)], minlength=len(values))
    chances = np.exp(-(values**2) / 2 / variance)
    expected = count * chances / chances.sum()
    assert (abs(seen - expected) <= 4 * np.sqrt(expected) + 1).all()


def test_a_large_variance_is_met_down_to_the_last_bit():
    variance = noised_sum().variance
    noise = DiscreteGaussian(variance, np.random.default_rng(0).bytes)
    drawn = np.array([noise.draw() for _ in range(5000)])
    assert drawn.std() == pytest.approx(math.sqrt(variance), rel=0.04)
    assert (drawn % 2).mean() == pytest.approx(0.5, abs=0.03)


def test_the_sum_carries_the_noised_integers_unchanged():
    recipe = noised_sum().recipe
    integers = np.random.default_rng(0).integers(-(2**50), 2**50, recipe.length)
    assert masks.fixed_point(integers / UNIT, recipe) == integers.astype("<i8").tobytes()


@pytest.mark.parametrize("target", TARGETS)
def test_no_two_rows_differ_by_more_than_the_sensitivity(target):
    terms, rng = noised_sum(target), np.random.default_rng(0)
    wild = [math.nan, math.inf, -math.inf, 1e308, -1e308, 0, 1, 2, 10, *rng.uniform(-1, 360, 6)]
    rows = [*rng.choice(wild, (300, 3)), *rng.uniform([0, -1, -5], [10, 1, 10], (100, 3))]
    added = np.array([terms.contribution(row[:2], float(row[2])) for row in rows], float)
    widest = max(np.linalg.norm(added - one, axis=1).max() for one in added)
    assert 0.75 * terms.sensitivity < widest <= terms.sensitivity


def test_a_planted_row_is_told_only_without_the_noise():
    assert (
        planted_row.least_epsilon(1, 100, 0)
        <= 1
        < planted_row.least_epsilon(1, 100, 0, noise=False)
    )
