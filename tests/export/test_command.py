"""`driftbus export` on a real store, with the coordinator stopped and running."""

import contextlib
import json

import numpy as np
import pytest
import safetensors
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal

from driftbus_agent.learning.learners import load_backend
from driftbus_coordinator.cli import main
from driftbus_coordinator.core.effects import Effects, NewVersion
from driftbus_coordinator.core.settings import CoordinatorSettings
from driftbus_coordinator.core.state import Cluster
from driftbus_coordinator.export.model_file import read_model
from driftbus_coordinator.storage.store import FILE_NAME, Store
from tests.learners.cases import make_model, make_spec, predictions, samples, train, vector
from tests.processes import Processes, wait_until, write_toml

SPEC = make_spec("regression")
MODELS = [make_model(SPEC, seed, shift=seed / 2) for seed in range(3)]
X, Y = samples("regression", 64)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def configure(folder, spec, **more):
    values = spec.model_dump(mode="json", exclude_defaults=True)
    return write_toml(folder / "fleet.toml", values | {"policy": {"name": "retrain"}} | more)


def make_fleet(folder, spec=SPEC, models=MODELS):
    """A fleet whose cluster 4 has had `models` as its versions."""
    configure(folder, spec)
    (folder / "state").mkdir()
    with contextlib.closing(Store(folder / "state" / FILE_NAME)) as store:
        state = store.load(spec, new_epoch=1)
        state.clusters[4] = Cluster(4, len(models) - 1, models[-1])
        versions = [NewVersion(4, i, 0.0, "round", 1, 30, model) for i, model in enumerate(models)]
        store.commit(state, Effects(clusters={4}, versions=versions), CoordinatorSettings())


def export(*arguments, exit_code=0):
    result = CliRunner().invoke(main, ["export", *arguments], catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result.output if exit_code else result.stdout


def test_writes_the_newest_version_in_both_formats(here):
    make_fleet(here)
    tensors, graph = export("4").split()
    assert (tensors, graph) == ("test-cluster4-v2.safetensors", "test-cluster4-v2.onnx")
    assert_array_equal(vector(read_model(here / tensors, SPEC)), vector(MODELS[2]))
    with safetensors.safe_open(tensors, "numpy") as file:
        origin = json.loads(file.metadata()["driftbus"])["origin"]
    assert origin == {"fleet": "test", "cluster": 4, "version": 2}
    expected = predictions(load_backend("numpy", SPEC).learner(MODELS[2]), X)[:, 0]
    onnxruntime = pytest.importorskip("onnxruntime")
    assert_allclose(onnxruntime.InferenceSession(graph).run(None, {"x": X})[0], expected, 1e-5)


def test_an_older_version_comes_with_its_own_scaling(here):
    make_fleet(here)
    export("4", "0", "--out", "models/first.safetensors")
    (path,) = (here / "models").iterdir()
    model = read_model(path, SPEC)
    assert model.scaling == MODELS[0].scaling != MODELS[2].scaling
    assert_array_equal(vector(model), vector(MODELS[0]))


def test_the_stored_spec_counts_not_an_edited_configuration(here):
    make_fleet(here)
    configure(here, make_spec("regression", hidden=(4,), activation="tanh"))
    export("4", "--out", "m.safetensors")
    assert_array_equal(vector(read_model(here / "m.safetensors", SPEC)), vector(MODELS[2]))


def test_a_model_that_the_stored_spec_would_misdescribe_is_refused(here):
    make_fleet(here, make_spec("regression", hidden=(16,)))
    assert "does not fit the spec" in export("4", exit_code=2)


def test_replaces_a_file_only_when_told_to(here):
    make_fleet(here)
    existing = here / "test-cluster4-v2.onnx"
    existing.write_text("mine")
    assert "--overwrite" in export("4", exit_code=2)
    assert [path.read_text() for path in here.glob("test-*")] == ["mine"]
    export("4", "--overwrite")
    assert existing.read_bytes() != b"mine"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["5"], "no cluster 5"),
        (["4", "9"], "no version 9"),
        (["4", "--out", "model.pt"], "must end in .safetensors or .onnx"),
        (["4", "--out", "fleet.toml/models"], "cannot make the folder"),
        (["4", "--config", "absent.toml"], "cannot read absent.toml"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(here, arguments, cause):
    make_fleet(here)
    assert cause in export(*arguments, exit_code=2)
    assert {path.name for path in here.iterdir()} == {"fleet.toml", "state"}


def test_a_fleet_that_never_ran_has_nothing_to_export(here):
    configure(here, SPEC)
    assert "no store" in export("1", exit_code=2)


def test_a_custom_module_loads_its_export_and_has_no_onnx(here):
    from tests.learners.modules import Regularised, regularised_tensors, torch

    spec = make_spec("regression", tensors=regularised_tensors(1))
    backend = load_backend("torch", spec, "tests.learners.modules:Regularised")
    learner = backend.learner(make_model(spec, backend=backend))
    train(learner, X, Y, batch=16)
    make_fleet(here, spec, [learner.model()])
    assert "only the built-in MLP" in export("4", "--out", "m.onnx", exit_code=2)
    (name,) = export("4").split()

    module = Regularised(3, 1).eval()
    module.load_state_dict(pytest.importorskip("safetensors.torch").load_file(name), strict=False)
    with safetensors.safe_open(name, "numpy") as file:
        s = json.loads(file.metadata()["driftbus"])["scaling"]
    scaled = np.clip((X - s["mean"]) / s["scale"], -s["limit"], s["limit"])
    out = module(torch.tensor(scaled).float()).detach().numpy()
    assert_allclose(out * s["target_scale"] + s["target_mean"], predictions(learner, X), 1e-5)


def test_sees_what_a_running_coordinator_has_just_stored(here, broker):
    make_fleet(here)
    config = configure(here, SPEC, broker={"url": broker.url}, web={"enabled": False})
    with Processes(here) as processes:
        serve = processes.serve(config)
        wait_until(lambda: CliRunner().invoke(main, ["rollback", "4", "0"]).exit_code == 0)
        tensors, _ = export("4").split()
        assert serve.stop() == 0
    assert tensors == "test-cluster4-v3.safetensors"
    assert_array_equal(vector(read_model(here / tensors, SPEC)), vector(MODELS[0]))
