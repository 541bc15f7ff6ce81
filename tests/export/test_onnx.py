import json

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose

from driftbus_agent.features.encoder import Encoder
from driftbus_agent.features.model_input import InputBuilder
from driftbus_agent.learning.learners import load_backend
from driftbus_coordinator.export.onnx_file import write_onnx
from driftbus_shared.model import Model
from driftbus_shared.spec import DataSpec, FleetSpec, Scaling
from tests.learners.cases import MEAN, TASKS, make_model, make_spec, predictions, samples, train


@pytest.fixture
def session_of(tmp_path):
    def session_of(spec, model):
        write_onnx(tmp_path / "model.onnx", spec, model)
        onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
        return pytest.importorskip("onnxruntime").InferenceSession(tmp_path / "model.onnx")

    return session_of


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize(
    ("hidden", "activation"), [((), "relu"), ((16, 16), "relu"), ((8,), "tanh")]
)
def test_onnxruntime_predicts_the_same_from_raw_units(session_of, task, hidden, activation):
    spec = make_spec(task, hidden=hidden, activation=activation)
    learner = load_backend("numpy", spec).learner(make_model(spec))
    train(learner, *samples(task, 3200), batch=32)
    x, _ = samples(task, 200, seed=1)
    x[0], x[1] = (65535, -1e300, 1e300), (0, 0, 0)
    expected = predictions(learner, x)

    results = session_of(spec, learner.model()).run(None, {"x": x})
    if task == "regression":
        assert_allclose(results[0], expected[:, 0], rtol=1e-5, strict=True)
        return
    if task == "binary":
        expected = np.column_stack([1 - expected, expected])
    assert_allclose(results[1], expected, atol=1e-5)
    assert list(results[0]) == [spec.data.classes[best] for best in expected.argmax(axis=1)]


def test_a_missing_value_counts_as_the_mean(session_of):
    spec = make_spec("regression")
    x = np.array([[70.0, np.nan, -0.5], [70.0, MEAN[1], -0.5]])
    missing, mean = session_of(spec, make_model(spec)).run(["prediction"], {"x": x})[0]
    assert missing == pytest.approx(mean)


def test_text_features_and_long_readings(session_of):
    data = DataSpec(
        features=("gear", "clock"),
        target="état",
        task="binary",
        classes=("ok", "défaut"),
        categories={"gear": ("low", "high")},
    )
    spec = FleetSpec(fleet="test", data=data)
    backend = load_backend("numpy", spec)
    weights = backend.initial_weights(np.random.default_rng(0)) | {"b2": np.ones(1, np.float32)}
    model = Model(weights=weights, scaling=Scaling(mean=(0.5, 0.5, 1.7e9), scale=(0.5, 0.5, 10)))
    session = session_of(spec, model)
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["columns"]) == ["gear=low", "gear=high", "clock"]
    assert json.loads(metadata["driftbus"])["format"] == 1

    labels, probabilities = session.run(None, {"x": np.array([[0, 1, 1.7e9 + 21]])})
    encoded = InputBuilder(data).build(
        Encoder(data).readings({"gear": "high", "clock": 1.7e9 + 21}), None
    )
    assert_allclose(probabilities[0, 1:], backend.learner(model).predict(encoded), atol=1e-6)
    assert list(labels) == ["défaut"]


def test_inputs_from_history_are_among_the_columns(session_of):
    data = DataSpec(features=("rpm",), target="fuel", task="regression", history={"means": [4]})
    spec = FleetSpec(fleet="test", data=data)
    weights = load_backend("numpy", spec).initial_weights(np.random.default_rng(0))
    model = Model(weights=weights, scaling=Scaling(mean=(0,) * 3, scale=(1,) * 3))
    columns = session_of(spec, model).get_modelmeta().custom_metadata_map["columns"]
    assert json.loads(columns) == ["rpm", "change(rpm)", "from mean(rpm, 4)"]
