"""From a replay's folder to a running fleet."""

import csv

import numpy as np
import pytest
from click.testing import CliRunner

from driftbus_coordinator.core.settings import CoordinatorSettings
from driftbus_coordinator.export.model_file import Provenance, Training, write_model
from driftbus_coordinator.runtime.initial_models import initial_clusters
from driftbus_coordinator.storage.store import Store
from driftbus_coordinator.storage.stored_coordinator import StoredCoordinator
from driftbus_lab.cli import main as lab
from driftbus_shared.errors import UserError
from tests.processes import write_toml
from tests.protocol.kit import SPEC, flat_model, make_spec


def write_log(path, rows, sign, seed):
    rng = np.random.default_rng(seed)
    a, b, c = rng.uniform(-2, 2, (3, rows))
    y = 50 + sign * (8 * np.sin(2 * a) + 5 * b * c) + rng.normal(0, 0.3, rows)
    np.savetxt(path, np.c_[a, b, c, y], "%.4f", ",", header="a,b,c,y", comments="")
    return path


def test_new_devices_of_either_concept_start_warm(tmp_path, broker, processes):
    logs = [write_log(tmp_path / f"old{i}.csv", 3000, (-1) ** i, i) for i in range(4)]
    run = tmp_path / "run"
    flags = ("--target", "y", "--history", "off", "--out", run, "--transport", "memory")
    result = CliRunner().invoke(lab, ["replay", *map(str, (*logs, *flags))])
    assert result.exit_code == 0, result.output
    with (run / "fleet.toml").open("a") as file:
        file.write(f'\n[broker]\nurl = "{broker.url}"\n')

    def error(name, sign, **tables):
        write_log(tmp_path / f"{name}.csv", 200, sign, seed=9)
        values = {
            "fleet": "replay",
            "device": name,
            "state_dir": name,
            "learner": {"name": "numpy"},
            "input": {"kind": "file", "path": f"{name}.csv"},
            "output": {"log": f"{name}.log"},
        }
        assert processes.agent(write_toml(tmp_path / f"{name}.toml", values | tables)).wait() == 0
        with (tmp_path / f"{name}.log").open() as log:
            rows = list(csv.DictReader(log))
        assert len(rows) == 200
        return np.mean([abs(float(row["label"]) - float(row["prediction"])) for row in rows])

    clusters = len(list((run / "models").iterdir()))
    processes.serve(run / "fleet.toml").wait_for(rf"serving fleet replay .* {clusters} clusters")
    cold = error("alone", 1, spec=str(run / "fleet.toml"))
    for name, sign in (("up", 1), ("down", -1)):
        assert error(name, sign, broker={"url": broker.url}) < cold / 2


@pytest.fixture
def settings(tmp_path):
    for cluster in (10, 9):
        model, training = flat_model(make_spec(), cluster), Training(samples=500, loss=1 / cluster)
        origin = Provenance(fleet="replay", cluster=cluster, version=4 * cluster)
        file = tmp_path / f"cluster-{cluster}.safetensors"
        write_model(file, make_spec(), model, origin, training)
    return CoordinatorSettings(initial_model=tmp_path)


def test_each_file_starts_a_cluster_once(settings):
    spec, store = make_spec(), Store(None)
    given = initial_clusters(settings, spec, store)
    StoredCoordinator(spec, settings, store, now=0, new_epoch=1, clusters=given).flush()
    clusters = store.load(spec, 2).clusters.values()
    assert [(c.id, c.model.weights["b0"][0], c.loss, c.samples, c.version) for c in clusters] == [
        (1, 9, 1 / 9, 500, 36),
        (2, 10, 0.1, 500, 40),
    ]
    assert initial_clusters(settings, spec, store) == []


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"policy": {"name": "global"}}, "There are 2, and the policy 'global' keeps 1"),
        ({"policy": {"name": "local"}}, "keeps none"),
        ({"data": SPEC["data"] | {"history": {}}}, r"cluster-9.safetensors: data\.history is"),
    ],
)
def test_models_that_do_not_fit_are_refused(settings, change, words):
    with pytest.raises(UserError, match=words):
        initial_clusters(settings, make_spec(**change), Store(None))


def test_a_folder_without_models_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"has no \.safetensors file"):
        initial_clusters(CoordinatorSettings(initial_model=tmp_path), make_spec(), Store(None))
