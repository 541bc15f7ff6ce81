"""What each release stored must still be read whole. `record.py` made the folders."""

import json
import shutil
import tomllib
from csv import DictReader
from pathlib import Path

import msgpack
import numpy as np
import pytest
from click.testing import CliRunner

from driftbus_agent import Device
from driftbus_agent import config as agent_config
from driftbus_agent.cli import main as edge_agent
from driftbus_agent.storage.checkpoint_file import read_checkpoint
from driftbus_agent.storage.spec_file import read_spec
from driftbus_coordinator.config import load_config
from driftbus_coordinator.export.model_file import read_cluster, read_model
from driftbus_coordinator.observe.stored_findings import read_findings
from driftbus_lab.cli import main as lab
from driftbus_lab.run_folder.loading import load_run
from driftbus_lab.scenarios import load_scenario
from driftbus_shared import codec, tensors
from driftbus_shared import messages as m
from driftbus_shared.bundle import read_bundle
from tests.health.kit import pump
from tests.protocol.kit import TOPICS, Hub, Wire
from tests.releases.record import record
from tests.releases.record_meters import DEAD_FROM, ROWS, UNDER_BUDGET, device_in, turbine
from tests.releases.record_pumps import LABELLED, WAITING, readings

HERE = Path(__file__).parent
RELEASES = sorted(path.parent for path in HERE.glob("*/expected.json"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "release")


@pytest.fixture(params=sorted(HERE.glob("*/pumps")), ids=lambda path: path.parent.name)
def pumps(request, tmp_path):
    """What there has been since 0.2.0."""
    return shutil.copytree(request.param, tmp_path / "pumps")


@pytest.fixture(params=sorted(HERE.glob("*/meters")), ids=lambda path: path.parent.name)
def meters(request, tmp_path):
    """What there has been since 0.3.0."""
    return shutil.copytree(request.param, tmp_path / "meters")


@pytest.fixture
def expected(release):
    return json.loads((release / "expected.json").read_text())


@pytest.fixture
def spec(release):
    return load_config(release / "fleet.toml").spec


def within(old, new):
    """Whether `new` holds all of `old`. It may have more fields."""
    if isinstance(old, dict):
        return all(key in new and within(value, new[key]) for key, value in old.items())
    if isinstance(old, list) and old and old[0] in ("f2z", "i1z") and isinstance(new, dict):
        old, new = map(tensors.unpack_weights, (old, new))
        return old.keys() == new.keys() and all(np.array_equal(old[n], new[n]) for n in old)
    if isinstance(old, list) and old and old[0] in ("f4", "f2", "f2z", "f4z"):
        return np.array_equal(tensors.unpack(old), tensors.unpack(new), equal_nan=True)
    if isinstance(old, list):
        return len(old) == len(new) and all(map(within, old, new))
    return old == new


def test_the_present_version_is_recorded_with_a_message_of_each_kind(tmp_path):
    version = tomllib.loads((HERE.parents[1] / "pyproject.toml").read_text())["project"]["version"]
    assert version.partition(".dev")[0] == m.RELEASE
    released = ".dev" not in version
    folder = HERE / version if released else tmp_path
    if not released:
        record(folder)
    assert {path.stem for path in (folder / "messages").iterdir()} == {*m.UP, *m.DOWN, "spec"}


def test_a_message_is_read_whole_or_refused_for_its_protocol_version(release, expected):
    for name, topic in expected["topics"].items():
        payload = (release / "messages" / name).read_bytes()
        fields = msgpack.unpackb(payload)
        if name == "loan.msgpack":  # Protocol 1 had it. No topic of a later one carries it.
            with pytest.raises(codec.BadMessage, match="no message belongs on"):
                codec.kind_on(TOPICS, topic)
            continue
        kind = codec.kind_on(TOPICS, topic)
        if fields["v"] == codec.PROTOCOL:
            assert within(fields, msgpack.unpackb(codec.encode(codec.decode(payload, kind)))), name
        else:
            sender = "agent" if "/up/" in topic else "coordinator"
            with pytest.raises(codec.OtherProtocol, match=f"the {sender} needs an upgrade"):
                codec.decode(payload, kind)


def test_the_configuration_files_are_read(release, spec):
    assert read_spec(release / "device/spec.json") == spec
    assert agent_config.load_config(release / "agent.toml").state_dir == release / "device"
    assert load_scenario(release / "scenario.toml").samples == 600


def test_the_store_opens_whole(release, expected, spec):
    hub = Hub(spec, release / "server/driftbus.sqlite", now=3600.0)
    clusters = hub.state.clusters
    assert hub.state.epoch == expected["epoch"]
    assert {str(id): c.version for id, c in clusters.items()} == expected["versions"]
    assert {name: d.cluster for name, d in hub.state.devices.items()} == expected["members"]
    assert len(hub.store.events()) == expected["events"]
    assert len(hub.store.history()) == expected["history"]
    exported = read_model(release / "model.safetensors", spec)
    assert exported.scaling == clusters[2].model.scaling
    assert all(np.array_equal(w, exported.weights[k]) for k, w in clusters[2].model.weights.items())


def test_an_agent_resumes_from_its_checkpoint_and_the_fleet_goes_on(release, expected, spec):
    hub = Hub(spec, release / "server/driftbus.sqlite")
    wire = Wire(hub)
    wire._boots = 100
    agent = wire.start("d2", read_checkpoint(release / "device/checkpoint", "plant", "d2").core)
    assert (agent.rows, agent.membership.cluster) == (expected["rows"], 2)
    assert [agent.observe(x).value for x in ([-1.0, 1.0], [1.0, -1.0])] == [1, 0]
    wire.feed(400, rule=lambda x: x[0] < x[1])
    assert hub.state.clusters[2].version > expected["versions"]["2"]
    assert not hub.events("drift")


def test_a_run_folder_gets_its_report_and_the_same_scores(release):
    old = json.loads((release / "run/summary.json").read_text())
    arguments = ["report", str(release / "run"), "--window", "1000", "--out", str(release / "new")]
    result = CliRunner().invoke(lab, arguments)
    assert result.exit_code == 0, result.output
    new = json.loads((release / "new/summary.json").read_text())
    assert all(new[key] == old[key] for key in ("rows", "task", "score", "clusters"))
    assert (release / "new/report.html").is_file()


def test_findings_and_what_the_operator_said_of_them_are_kept(pumps):
    hub = Hub(load_config(pumps / "fleet.toml").spec, pumps / "server/driftbus.sqlite")
    for kind, count in json.loads((pumps / "records.json").read_text()).items():
        # Each device has its normal in its checkpoint, and sends it again.
        assert len(hub.state.records[kind]) == (0 if kind == "normal" else count), kind
    (finding,) = (one for one in read_findings(hub.store, 0) if one["state"] == "open")
    assert (finding["device"], finding["kind"], finding["column"]) == ("d0", "missing", "flow")
    assert finding["acknowledged"]["note"] == "a new sensor is ordered" and finding["muted_until"]
    assert dict(hub.core.fleet.catalog().names) == {1: "clean water"}


def test_a_device_keeps_its_interval_and_takes_the_labels_that_it_waited_for(pumps):
    table = pump(9, LABELLED + WAITING)
    with Device(pumps / "agent.toml") as device:
        answer = device.answer(readings(table[-1]))
        assert abs(answer.prediction - table[-1, 3]) < 5 and 1 < answer.upper - answer.lower < 10
        outcomes = {device.label(index, table[index, 3]) for index in range(LABELLED, len(table))}
    assert outcomes == {"learned"}


def test_a_bundle_is_read(pumps):
    bundle = read_bundle((pumps / "bundle.json").read_bytes(), "bundle.json")
    assert (bundle.device, bundle.spec) == ("d9", load_config(pumps / "fleet.toml").spec)


def test_a_replay_keeps_its_evidence_and_its_shared_model(meters):
    folder, problems = meters / "replayed", []
    (excerpt,) = load_run(folder, problems.append).record.evidence
    assert (excerpt.device, excerpt.column, excerpt.since_index) == ("t0", "wind", DEAD_FROM)
    assert not problems
    spec = load_config(folder / "fleet.toml").spec
    cluster = read_cluster(folder / "models/cluster-1.safetensors", spec)
    assert cluster.model and cluster.shared.fits(spec.data)


def test_a_device_that_only_monitors_keeps_its_evidence_and_goes_on_counting(meters):
    config = ["--config", str(meters / "monitoring/agent.toml")]
    result = CliRunner().invoke(edge_agent, ["findings", "L1", "--csv", "-", *config])
    read = {
        int(row["sample"]): row["wind (read)"] for row in DictReader(result.stdout.splitlines())
    }
    *earlier, last, following = turbine(0, ROWS + 1)
    assert (float(read[DEAD_FROM - 1]), read[DEAD_FROM]) == (earlier[DEAD_FROM - 1]["wind"], "")
    with device_in(meters / "monitoring") as pipeline:
        assert pipeline.agent.rows == ROWS
        pipeline.take(pipeline.read(following | {"setpoint": ""}))
        *_, rate, setpoint, _ = pipeline.agent.signals.newest
    assert rate == pytest.approx(6 * (following["energy"] - last["energy"]))
    assert setpoint == last["setpoint"]


@pytest.mark.parametrize("lost", [None, "checkpoint"])
def test_a_device_remembers_what_it_has_spent_of_its_privacy_budget(meters, lost):
    if lost:
        (meters / "budget/device" / lost).unlink()
    with device_in(meters / "budget") as pipeline:
        state = pipeline.agent.noised.state()
    assert state.draws == 1 and state.noised.labels + state.open.labels == UNDER_BUDGET
