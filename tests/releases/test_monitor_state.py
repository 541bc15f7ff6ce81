"""What the monitor of 0.2.0 had learned and found is taken over from its checkpoint."""

import shutil
from pathlib import Path

import msgpack
import numpy as np
import pytest
from pydantic import TypeAdapter

from driftbus_agent import Device
from driftbus_agent.monitor.monitor import Monitor, MonitorState
from driftbus_agent.storage.checkpoint_file import _HEADER, read_checkpoint
from driftbus_agent.storage.monitor_format_1 import monitor_from_format_1
from driftbus_shared.findings import Symptom
from driftbus_shared.spec import FleetSpec
from tests.health.kit import COLUMNS, pump
from tests.releases.record_pumps import LABELLED, WAITING, readings

RELEASE = Path(__file__).parent / "0.2.0"
STOPPED = Symptom("labels_stopped", "power")


@pytest.fixture
def pumps(tmp_path):
    return shutil.copytree(RELEASE / "pumps", tmp_path / "pumps")


def stored_core(folder):
    body = (folder / "device/checkpoint").read_bytes()[_HEADER.size :]
    return msgpack.unpackb(body, strict_map_key=False)["core"]


def monitor_state(pumps):
    return read_checkpoint(pumps / "device/checkpoint", "plant", "d9").core.monitor


def test_findings_means_and_covariances_are_kept(pumps):
    moments = stored_core(pumps)["health"]["watches"][-1]["moments"]
    mean, covariance = (np.frombuffer(moments[key][1]) for key in ("mean", "covariance"))
    with Device(pumps / "agent.toml") as device:
        assert device.status()["findings"] == ["labels for power have stopped coming"]
    state = monitor_state(pumps)
    (finding,), (learned,) = state.findings, state.learned
    assert (finding.symptom, finding.since.index, finding.closed) == (STOPPED, LABELLED - 1, None)
    relations = learned.own.relations
    assert relations.columns == tuple(COLUMNS) and learned.rows > LABELLED / 2
    assert relations.mean == pytest.approx(mean)
    assert relations.covariance.ravel() == pytest.approx(covariance)
    assert relations.covariance == pytest.approx(np.cov(pump(9, LABELLED)[:, :4].T), rel=0.2)


@pytest.mark.parametrize("offset", [0, 30])
def test_the_resumed_device_finds_a_new_offset_and_nothing_else(pumps, offset):
    table = pump(10, 1200)
    table[600:, 2] += offset
    with Device(pumps / "agent.toml") as device:
        for row in table:
            device.learn_one(readings(row), row[3])
    old, *new = monitor_state(pumps).findings
    assert old.symptom == STOPPED and old.closed.index == LABELLED + WAITING
    assert [(one.symptom, one.closed) for one in new] == (
        [(Symptom("deviates", "flow", "higher"), None)] if offset else []
    )
    assert all(abs(one.since.index - (LABELLED + WAITING + 600)) < 32 for one in new)


def resumed(core):
    state = monitor_from_format_1(core["health"], core["data"])
    spec = FleetSpec(fleet="plant", data=core["data"])
    return Monitor(spec, TypeAdapter(MonitorState).validate_python(state))


def test_a_listed_category_is_not_new_after_the_upgrade(pumps):
    core = stored_core(pumps)
    core["data"]["features"].append("gear")
    core["data"]["categories"] = {"gear": ["low", "high"]}
    sensors = core["health"]["sensors"]
    sensors["gear"] = sensors["flow"] | {"last": 0.0}
    monitor = resumed(core)
    for n, row in enumerate(pump(10, 100).tolist(), LABELLED + WAITING):
        monitor.label(monitor.observe(n, [*row[:3], n % 2], None), row[3])
    monitor.finish()
    assert not monitor.journal.notes and not monitor.journal.open


def test_a_target_that_was_missing_is_closed(pumps):
    """That of a forecast could be."""
    core = stored_core(pumps)
    (stopped,) = core["health"]["findings"]
    core["health"]["findings"].append(stopped | {"symptom": ["missing", "power", None]})
    journal = resumed(core).journal
    assert list(journal.open) == [STOPPED]
    assert [(one.symptom.kind, one.closed.index) for one in journal.closed] == [("missing", 739)]
