"""Arithmetic that is written for speed, against its plain definition."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from driftbus_agent.policies.guarded.decisions.evidence import ValueMeasure
from driftbus_agent.policies.guarded.prediction.classes import ClassBlend
from driftbus_shared import angles, privacy, scaling
from driftbus_shared.medians import column_medians, median


@pytest.mark.parametrize("circular", [False, True])
def test_an_error_is_the_median_distance_from_the_five_residuals_before(circular):
    answers, y = np.random.default_rng(0).uniform(0, 360, (2, 200))
    measure, minus = ValueMeasure(circular), angles.subtraction(circular)
    residuals = minus(y, answers)
    plain = [abs(np.median(minus(residuals[n], residuals[n - 5 : n]))) for n in range(5, 200)]
    assert_allclose(measure.errors(answers, y)[5:], plain)
    assert_allclose([measure.step(*pair)[0] for pair in zip(answers, y, strict=True)][5:], plain)


def test_the_medians_of_columns_leave_out_what_is_missing():
    rows = np.random.default_rng(0).normal(size=(7, 4))
    rows[:1, 1] = rows[1:, 2] = rows[:, 3] = np.nan
    assert_allclose(column_medians(rows), [*np.nanmedian(rows[:, :3], axis=0), np.nan])
    assert np.isnan(column_medians(rows[:0])).tolist() == [True] * 4


@pytest.mark.parametrize("count", [1, 2, 7, 30])
def test_the_median(count):
    values = np.random.default_rng(count).normal(size=count)
    assert median(values) == np.median(values)


@pytest.mark.parametrize("level", [0.0, 0.001, -52.0, 1e9])
@pytest.mark.parametrize("count", [1, 30, 400])
def test_labels_are_still_if_their_inner_spread_is_within_the_jitter(level, count):
    noise, outer = np.random.default_rng(0).laplace(size=count), count // 20
    for spread in np.geomspace(1e-9, 1e7, 100):
        labels = level + spread * noise
        inner = np.sort(labels)[outer : count - outer]
        assert privacy.labels_still(labels) == privacy.still(inner.mean(), inner.std())


@pytest.mark.parametrize("count", [3, 4, 19, 30, 128])
def test_a_missing_cell_leaves_the_statistics_of_other_columns_as_they_are(count):
    rows = np.random.default_rng(0).standard_cauchy((count, 2)) ** 3
    whole = scaling.without_wild(("a", "b"), rows)
    rows[1, 1] = np.nan
    holed = scaling.without_wild(("a", "b"), rows)
    assert holed.count.tolist() == [count, count - 1]
    assert_allclose([holed.mean[0], holed.scatter[0]], [whole.mean[0], whole.scatter[0]])


@pytest.mark.parametrize("label", [0, 1])
def test_a_memo_that_an_earlier_release_stored_as_arrays_teaches_the_same(label):
    def after(outputs, mixed):
        blend = ClassBlend(corrects=True)
        blend.models.choose((1, 2))
        blend.learn(label, (1, 2), outputs, (mixed, 1), outputs, 3)
        return blend.models.weights, blend.state()

    assert after(np.array([[0.2], [0.9]]), np.array([0.55])) == after((0.2, 0.9), (0.55,))
