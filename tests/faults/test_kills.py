"""SIGKILL for each part of a fleet of real processes in turn, and a frozen agent."""

import shutil
import signal

import pytest

from driftbus_lab.broker import private_broker
from driftbus_shared import codec
from driftbus_shared import messages as m
from driftbus_shared.model import for_wire
from tests.faults.live import LiveFleet
from tests.processes import Processes, wait_until

ALL = ("d1", "d2", "d3")


def test_no_published_version_is_lost_and_rounds_resume_within_10_s(tmp_path, mosquitto_program):
    """Deadlines, retries and heartbeats are at their defaults."""
    if not shutil.which("mosquitto_sub"):
        pytest.skip("mosquitto_sub is not installed (apt install mosquitto-clients)")
    tables = {"rounds": {"samples": 100}, "coordinator": {"keep_versions": 10_000}}
    with private_broker("Mosquitto", persistence=True) as broker, Processes(tmp_path) as processes:
        address = ("-h", broker.host, "-p", broker.port, "-q", 1, "-F", "%x")
        models = ("-t", "driftbus/plant/clusters/+/model")
        recorder = processes.start("recorder", "mosquitto_sub", *address, *models)
        fleet, seconds = LiveFleet(tmp_path, broker, processes, **tables), {}
        fleet.serve()
        for device in ALL:
            fleet.start(device)
        fleet.await_round(*ALL)

        broker.kill()
        fleet.keep_predicting(*ALL)
        broker.start()
        seconds["broker"] = fleet.await_round(*ALL)

        fleet.coordinator.kill()
        fleet.keep_predicting(*ALL)
        fleet.serve()
        seconds["coordinator"] = fleet.await_round(*ALL)

        fleet.agents["d1"].kill()
        seconds["without an agent"] = fleet.await_round("d2", "d3")
        fleet.start("d1").wait_for("resumed at sample")
        seconds["agent"] = fleet.await_round(*ALL)

        fleet.agents["d2"].send(signal.SIGSTOP)
        seconds["beside a frozen agent"] = fleet.await_round("d1", "d3")
        fleet.keep_predicting("d1", "d3")
        fleet.await_round("d1", "d3")
        fleet.agents["d2"].send(signal.SIGCONT)
        seconds["thawed agent"] = fleet.await_round(*ALL)

        fleet.coordinator.kill()
        newest = fleet.events("aggregation")[-2]["version"]
        wait_until(lambda: published(recorder)[-1].version >= newest, "the recorder")
        with fleet.store() as store:
            assert [row.version for row in store.history()] == list(range(newest + 2))
            for seen in published(recorder):
                stored = for_wire(store.spec(), store.model(1, seen.version).weights)
                assert all((seen.model.weights[name] == t).all() for name, t in stored.items())
        parts = [part for event in fleet.events("aggregation") for part in event["contributions"]]
        spent = dict.fromkeys(ALL, 0)
        for part in parts:
            assert part["first"] >= spent[part["device"]]
            spent[part["device"]] = part["last"] + 1
    print("seconds until a round:", {fault: round(time, 1) for fault, time in seconds.items()})
    assert seconds.pop("beside a frozen agent") < 15  # One deadline of 8 s, and no second one.
    assert max(seconds.values()) < 10


def published(recorder):
    return [codec.decode(bytes.fromhex(line), m.Version) for line in recorder.lines]
