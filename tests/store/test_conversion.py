"""A converted model gives the answers that it gave before."""

import numpy as np
import pytest

from driftbus_agent.learning.learners import load_backend
from driftbus_shared import migration, scaling
from driftbus_shared.model import Model, initial_weights, model_problem
from driftbus_shared.spec import Scaling
from driftbus_shared.sums import LARGEST, Sums
from tests.protocol.kit import make_spec

DATA = {
    "features": ["a", "gear", "b"],
    "categories": {"gear": ["low", "high"]},
    "target": "y",
    "task": "regression",
}
BINARY = {"task": "binary", "classes": ["no", "yes"]}
THREE = {"task": "multiclass", "classes": ["no", "maybe", "yes"]}


def spec_of(hidden=(4,), scaled="auto", **data):
    return make_spec(data=DATA | data, model={"hidden": hidden, "scaling": scaled})


def trained(spec):
    rng, size = np.random.default_rng(0), spec.data.inputs
    scales = Scaling(mean=rng.uniform(0, 1, size), scale=rng.uniform(0.5, 2, size), target_mean=9)
    return Model(weights=initial_weights(spec, rng), scaling=scales)


def outputs(spec, model, columns):
    x = np.column_stack([columns[str(one)] for one in spec.data.layout])
    return load_backend("numpy", spec).panel([model]).predict_many(x)[0]


def before_and_after(old, new, **fixed):
    """The outputs of a model and of its conversion, where every added input is large."""
    assert not migration.obstacles(old.data, new)
    rng = np.random.default_rng(1)
    columns = {str(one): rng.normal(1000, 300, 50) for one in new.data.layout}
    columns |= {str(one): rng.normal(size=50) for one in old.data.layout}
    columns |= {name: np.full(50, value) for name, value in fixed.items()}
    converted = migration.convert_model(trained(old), old.data, new)
    assert model_problem(new, converted) is None
    return outputs(old, trained(old), columns), outputs(new, converted, columns)


@pytest.mark.parametrize("model", [{}, {"hidden": ()}, {"scaled": "off"}])
@pytest.mark.parametrize(
    "change",
    [
        {"features": ["c", "a", "gear", "d", "b"]},
        {"features": ["b", "c", "gear", "a"]},
        {"categories": {"gear": ["reverse", "low", "high"]}},
        {"history": {"clock": ["day"]}, "time": "t"},
    ],
)
def test_an_added_input_has_no_effect(change, model):
    before, after = before_and_after(spec_of(**model), spec_of(**model, **change))
    assert before.std() > 0.01 and after == pytest.approx(before, rel=1e-5)


def test_a_dropped_feature_is_held_at_its_mean():
    usual = trained(spec_of()).scaling.mean[0]
    before, after = before_and_after(spec_of(), spec_of(features=["gear", "b"]), a=usual)
    assert after == pytest.approx(before, rel=1e-5)


def test_a_dropped_category_changes_nothing_for_the_others():
    new = spec_of(categories={"gear": ["high"]})
    before, after = before_and_after(spec_of(), new, **{"gear=low": 0})
    assert after == pytest.approx(before, rel=1e-5)


def test_a_third_class_leaves_the_odds_of_the_two():
    before, after = before_and_after(spec_of(**BINARY), spec_of(**THREE))
    assert after[:, 2] / (1 - after[:, 1]) == pytest.approx(before[:, 0], abs=1e-5)
    assert after[:, 1].max() < 0.004


def test_a_further_class_of_a_forecast_is_an_input_too():
    more = THREE | {"classes": ["never", *THREE["classes"]]}
    before, after = before_and_after(spec_of(**THREE, horizon=1), spec_of(**more, horizon=1))
    assert after[:, 1:] == pytest.approx(before, abs=0.004)


@pytest.mark.parametrize(
    ("change", "key"),
    [
        ({"target": "z"}, "target"),
        ({"horizon": 3}, "horizon"),
        ({"features": ["c"], "categories": {}}, "features"),
        (BINARY, "task"),
    ],
)
def test_another_job_is_an_obstacle(change, key):
    assert migration.obstacles(spec_of().data, spec_of(**change)) == [key]


def test_a_dropped_class_and_a_custom_module_are_obstacles():
    assert "classes" in migration.obstacles(spec_of(**THREE).data, spec_of(**BINARY))
    custom = make_spec(data=DATA | {"history": {}}, model={"tensors": {"w": [3]}})
    assert migration.obstacles(spec_of().data, custom) == ["history"]


def test_what_only_says_how_to_read_needs_no_conversion():
    new = spec_of(time="t", ranges={"a": [0, 1]}, optional=["b"])
    assert not migration.needed(spec_of().data, new.data)


def test_an_added_input_takes_its_scale_from_the_first_that_measure_it():
    old, new = spec_of(), spec_of(features=["a", "gear", "b", "c"])
    past = scaling.moments_of(old, trained(old).scaling, 9).select(scaling.columns(new))
    assert scaling.scaling_for(new, past + past).scale[4] == LARGEST
    seen = Sums.of(scaling.columns(new), [[0, 0, 0, 0, 1008, 9], [0, 0, 0, 0, 1018, 9]])
    settled = scaling.scaling_for(new, past + seen)
    assert (settled.mean[4], settled.scale[4], settled.target_mean) == (1013, 5, 9)
