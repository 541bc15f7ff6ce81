import json

import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_array_equal

from driftbus_coordinator.export.model_file import describe, read_model, write_model
from driftbus_shared.errors import UserError
from tests.learners.cases import TASKS, make_model, make_scaling, make_spec, vector

SPEC = make_spec()
MODEL = make_model(SPEC)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.mark.parametrize("task", TASKS)
def test_a_model_comes_back_exactly(path, task):
    spec = make_spec(task)
    model = make_model(spec, shift=1 / 3, stretch=1 / 7)
    write_model(path, spec, model)
    back = read_model(path, spec)
    assert back.scaling == model.scaling
    assert_array_equal(vector(back), vector(model), strict=True)


def with_data(**changes):
    return SPEC.model_copy(update={"data": SPEC.data.model_copy(update=changes)})


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        (with_data(features=("rpm", "speed", "tilt")), "data.features is"),
        (with_data(classes=("yes", "no")), r'data.classes is \["no", "yes"\] there'),
        (make_spec("regression"), 'data.task is "binary" there, but "regression"'),
        (make_spec(activation="tanh"), "model.activation"),
        (make_spec(hidden=(8, 16)), r"'w0' is \[3, 16\] there, but \[3, 8\]"),
        (make_spec(hidden=(16, 16, 1)), "'w3' is absent there"),
        (make_spec(scaling="off"), "has its own scaling"),
    ],
)
def test_a_model_of_another_fleet_is_refused_with_the_difference(path, spec, cause):
    write_model(path, SPEC, MODEL)
    with pytest.raises(UserError, match=cause):
        read_model(path, spec)


def metadata(**changes):
    return json.dumps(describe(SPEC, MODEL).model_dump() | changes)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"format": 3}', "has format 3.*upgrade Driftbus"),
        ("{", "damaged metadata"),
        ("[]", "damaged metadata"),
        (metadata(scaling={"mean": [0], "scale": [0]}), "damaged metadata: scaling.scale"),
        (metadata(scaling={"mean": [0], "scale": [1]}), "does not cover the spec's 3 inputs"),
    ],
    ids=["newer", "not json", "not a table", "zero scale", "short scaling"],
)
def test_unusable_metadata_is_refused(path, text, cause):
    safetensors.numpy.save_file(MODEL.weights, path, {"driftbus": text})
    with pytest.raises(UserError, match=cause):
        read_model(path, SPEC)


def test_unusable_files_are_refused(path):
    def refused(cause, path=path):
        with pytest.raises(UserError, match=cause):
            read_model(path, SPEC)

    refused("cannot read.*No such file")
    refused("cannot read.*Is a directory", path.parent)
    write_model(path, SPEC, MODEL)
    for content in path.read_bytes()[:-1], b"", b"speed,rpm,tilt\n1,2,3\n":
        path.write_bytes(content)
        refused("not a safetensors file")
    weights = MODEL.weights | {"b2": np.array([np.nan], np.float32)}
    write_model(path, SPEC, MODEL.model_copy(update={"weights": weights}))
    refused("not finite")
    torch = pytest.importorskip("torch")
    pytest.importorskip("safetensors.torch").save_file(
        {"w0": torch.zeros(3, 16, dtype=torch.bfloat16)}, path
    )
    refused("save it as float32")


def test_a_plain_state_dict_needs_the_spec_to_give_its_scaling(path):
    from tests.learners.modules import Regularised, regularised_tensors

    module, tensors, scaling = Regularised(3, 1), regularised_tensors(1), make_scaling(SPEC)
    pytest.importorskip("safetensors.torch").save_file(module.state_dict(), path)
    with pytest.raises(UserError, match="does not say how its inputs are scaled"):
        read_model(path, make_spec(tensors=tensors))
    model = read_model(path, make_spec(tensors=tensors, scaling="fixed", fixed=scaling))
    assert model.scaling == scaling
    assert_array_equal(model.weights["head.1.weight"], module.state_dict()["head.1.weight"])


def test_a_failed_write_names_the_file_and_leaves_nothing(path):
    path.mkdir()
    with pytest.raises(UserError, match=r"cannot write .*model.safetensors"):
        write_model(path, SPEC, MODEL)
    assert list(path.parent.iterdir()) == [path]
