"""The shared model in exported files, and in a warm start."""

import json

import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose

from driftbus_coordinator.core.settings import CoordinatorSettings
from driftbus_coordinator.export.model_file import read_cluster, write_model
from driftbus_coordinator.export.onnx_file import write_onnx
from driftbus_coordinator.runtime.initial_models import initial_clusters, initial_model
from driftbus_coordinator.storage.store import Store
from driftbus_coordinator.storage.stored_coordinator import StoredCoordinator
from driftbus_lab.choices import choose
from driftbus_lab.plan import Record
from driftbus_lab.run_folder.fleet_files import write_fleet
from driftbus_shared import shared_model
from driftbus_shared.errors import UserError
from tests.guarded.shared_kit import PROBE, SharingFleet, answers, spec_with
from tests.learners.cases import TASKS, make_model, make_spec, samples
from tests.store.kit import Site

onnxruntime = pytest.importorskip("onnxruntime")


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    site = Site(tmp_path)
    site.configure(**spec_with().model_dump(mode="json", exclude_none=True))
    yield site
    site.close()


def started_from(path):
    spec, settings, store = spec_with(), CoordinatorSettings(initial_model=path), Store(None)
    initial, clusters = initial_model(path, spec, store), initial_clusters(settings, spec, store)
    options = {"now": 0, "new_epoch": 1, "initial": initial, "clusters": clusters}
    coordinator = StoredCoordinator(spec, settings, store, **options)
    coordinator.flush()
    assert initial_clusters(settings, spec, store) == []
    return coordinator.core.fleet


@pytest.mark.parametrize("task", TASKS)
def test_onnxruntime_answers_as_the_shared_model_does(tmp_path, task):
    spec, (x, y) = make_spec(task), samples(task, 1000)
    recipe = shared_model.make_recipe(spec, None, make_model(spec).scaling, 0, 1000)
    model = shared_model.solve(recipe, [shared_model.numbers(recipe, x, y)])
    write_onnx(tmp_path / "shared.onnx", spec, model)
    results = onnxruntime.InferenceSession(tmp_path / "shared.onnx").run(None, {"x": x})
    expected = model.predict(x)
    found = results[-1].reshape(len(x), -1)[:, -expected.shape[1] :]
    assert_allclose(found, expected, atol=1e-3 * expected.std())


@pytest.mark.parametrize("cluster", [0, 1])
def test_an_export_has_what_is_served_and_starts_a_fleet_with_it(site, cluster):
    fleet = SharingFleet(cluster=cluster, hub=site.hub(spec_with()))
    fleet.give(50)
    served, stem = answers(fleet.served("d0", cluster)), f"out/plant-cluster{cluster}-v0"
    assert "its blend, are left out" in site.run("export", cluster, "--out", "out")
    graph = onnxruntime.InferenceSession(f"{stem}-shared.onnx")
    assert_allclose(graph.run(None, {"x": PROBE})[0], served, atol=1e-4)
    assert (site.folder / f"{stem}.onnx").exists() == bool(cluster)
    for path in (site.folder / f"{stem}.safetensors", site.folder / "out"):
        warm = started_from(path)
        assert len(warm.state.clusters) == cluster and answers(warm.shared_model(cluster)) == served


def test_an_export_says_what_it_leaves_out(site):
    fleet = SharingFleet(hub=site.hub(spec_with()))
    cluster = fleet.hub.state.clusters[1]
    fleet.hub.core.fleet.add_version(cluster, cluster.model, "round", {})
    fleet.carry()
    said = site.run("export", 1, "--out", "early")
    assert "has no shared model yet" in said and "its blend, are left out" in said
    fleet.give(50)
    assert "leaves out the shared model" in site.run("export", 1, "--out", "network.onnx")
    assert "No shared model is kept from the time" in site.run("export", 1, 0)
    assert "there is no cluster 0" in site.run("export", 0, code=2)


def test_a_warm_start_under_another_policy_says_that_it_leaves_it_out(tmp_path, caplog):
    fleet, path = SharingFleet(cluster=0), tmp_path / "model.safetensors"
    fleet.give(10)
    write_model(path, spec_with(), None, shared=fleet.solved(0))
    started_from(path)
    assert "left out" not in caplog.text
    spec = choose(spec_with(), "retrain")
    initial_clusters(CoordinatorSettings(initial_model=path), spec, Store(None))
    assert "is left out, since the policy retrain has none" in caplog.text


def test_a_replay_that_founded_no_cluster_still_starts_a_fleet_warm(tmp_path):
    fleet = SharingFleet(cluster=0)
    fleet.give(10)
    write_fleet(tmp_path, spec_with(), Record({}, [], [], [], shared={0: fleet.solved(0)}))
    assert 'initial_model = "models"' in (tmp_path / "fleet.toml").read_text()
    assert answers(started_from(tmp_path / "models").shared_model(0)) == answers(fleet.solved(0))


@pytest.mark.parametrize("linear", [[[0.0]], [[{}]], "text", [[1.0], [np.nan], [1.0]], [[1], []]])
def test_a_damaged_shared_model_is_refused(tmp_path, linear):
    fleet, path = SharingFleet(cluster=0), tmp_path / "model.safetensors"
    fleet.give(10)
    write_model(path, spec_with(), None, shared=fleet.solved(0))
    with safetensors.safe_open(path, "numpy") as file:
        described = json.loads(file.metadata()["driftbus"])
    assert described["format"] == 2
    described["shared"]["linear"] = linear
    safetensors.numpy.save_file({}, path, {"driftbus": json.dumps(described)})
    with pytest.raises(UserError, match="damaged metadata: shared"):
        read_cluster(path, spec_with())
