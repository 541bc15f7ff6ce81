"""Changing a model's scaling must not change what it predicts."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from driftbus_agent.learning.learners import load_backend
from driftbus_shared.model import model_problem
from driftbus_shared.scaling import rescale
from tests.learners.cases import MEAN, SCALE, TASKS, make_model, make_scaling, make_spec, vector


def outputs(spec, models, spread):
    """On samples within `spread` scales of the mean."""
    x = np.random.default_rng(0).uniform(-spread, spread, (100, 3)) * SCALE + MEAN
    return load_backend("numpy", spec).panel(models).predict_many(x)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("hidden", [(), (8,), (16, 16, 4)])
@pytest.mark.parametrize(("shift", "stretch"), [(1.5, 1.0), (0.0, 1.5), (-0.7, 0.5), (0.1, 0.05)])
def test_the_function_is_preserved_where_nothing_is_clipped(task, hidden, shift, stretch):
    spec = make_spec(task, hidden=hidden)
    old, scaling = make_model(spec), make_scaling(spec, shift, stretch)
    kept = vector(old)
    new = rescale(old, scaling)
    assert new.scaling == scaling
    assert_allclose(*outputs(spec, [new, old], min(6, 6 * stretch - abs(shift))), rtol=1e-5)
    assert (vector(old) == kept).all()


@pytest.mark.parametrize(("stretch", "gain"), [(2.0, 2.0), (4.0, 2.25), (1000.0, 0.009)])
def test_the_wider_a_range_opens_up_the_flatter_it_gets_around_the_old_mean(stretch, gain):
    spec = make_spec("binary")
    old = make_model(spec)
    new = rescale(old, make_scaling(spec, stretch / 2, stretch))
    assert_allclose(*outputs(spec, [new, old], spread=0), rtol=1e-5)
    assert_allclose(new.weights["w0"], gain * old.weights["w0"], rtol=1e-6)


@pytest.mark.parametrize(("shift", "stretch"), [(1e30, 1.0), (0.0, 1e30), (1e9, 1e-30)])
def test_an_extreme_change_leaves_moderate_weights(shift, stretch):
    spec = make_spec("regression")
    new = rescale(make_model(spec), make_scaling(spec, shift, stretch))
    assert model_problem(spec, new) is None
    assert np.abs(vector(new)).max() < 20


def test_a_target_whose_range_closes_in_is_flattened_around_its_new_mean():
    """As when a fleet's first round shows that its founder's labels were far out."""
    spec = make_spec("regression")
    old = make_model(spec)
    before = outputs(spec, [old], spread=1)[0]
    mean, scale = float(before.mean()), old.scaling.target_scale / 30
    narrow = old.scaling.model_copy(update={"target_mean": mean, "target_scale": scale})
    after = outputs(spec, [rescale(old, narrow)], spread=1)[0]
    assert_allclose(after, mean + (before - mean) / 20, rtol=1e-4)
