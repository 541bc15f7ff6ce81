"""A fleet of the last release is upgraded, as processes on a real broker."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from driftbus_coordinator.cli import main as driftbus
from driftbus_lab.broker import private_broker
from tests.device.kit import HEADER, agent_toml, append, fleet_toml, rows, samples
from tests.processes import Processes, wait_until

RELEASE, COMMIT = "0.2.0", "7cc8bbf"
PACKAGES = ("shared", "edge_agent", "coordinator")
BATCH = 200


@pytest.fixture
def released(tmp_path_factory):
    """The environment in which a command runs that release's code."""
    folder = tmp_path_factory.mktemp("released")
    command = ["git", "-C", Path(__file__).parents[2], "archive", COMMIT, *PACKAGES]
    archive = subprocess.run(command, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this checkout has no git history that reaches {RELEASE}")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    env = {"PYTHONPATH": os.pathsep.join(str(folder / package) for package in PACKAGES)}
    where = [sys.executable, "-c", "import driftbus_agent; print(driftbus_agent.__file__)"]
    assert subprocess.check_output(where, env=os.environ | env, text=True).startswith(str(folder))
    return env


class Fleet:
    def __init__(self, folder, broker, processes):
        self.folder, self.broker, self.processes = folder, broker, processes
        self.config = fleet_toml(folder, broker.url, policy={"name": "guarded"})
        self.agents, self.expected = {}, {}
        self.batches = 0
        address = ("-h", broker.host, "-p", broker.port, "-q", "1")
        self.watcher = processes.start("events", "mosquitto_sub", *address, "-t", "+/+/events/#")

        def hears():
            probe = ("-t", "driftbus/probe/events/probe", "-m", '{"type": "probe"}')
            subprocess.run(["mosquitto_pub", *map(str, address), *probe], check=True)
            return self.watcher.lines

        wait_until(hears, "mosquitto_sub")

    def serve(self, env=None):
        self.coordinator = self.processes.serve(self.config, env=env)
        self.coordinator.wait_for("serving fleet")

    def start(self, device, env=None):
        if device not in self.agents:
            (self.folder / f"{device}.csv").write_text(HEADER)
        follow = {"kind": "follow", "path": f"{device}.csv"}
        options = {"device": device, "broker": self.broker.url, "spec": None}
        config = agent_toml(self.folder, follow, **options, output={"answers": "-"})
        self.agents[device], self.expected[device] = self.processes.agent(config, env=env), 0

    def events(self, kind):
        return [event for event in map(json.loads, self.watcher.lines) if event["type"] == kind]

    def status(self):
        result = CliRunner().invoke(driftbus, ["status", "--json", "--config", str(self.config)])
        return json.loads(result.stdout)

    def conditions(self):
        return {device["name"]: device["condition"] for device in self.status()["devices"]}

    def give(self, device, text):
        """Returns the answers. It also fails if a row is answered twice."""
        agent, count = self.agents[device], text.count("\n")
        append(self.folder / f"{device}.csv", text)
        wanted = self.expected[device] = self.expected[device] + count
        wait_until(lambda: len(agent.lines) >= wanted or not agent.running, "answers")
        assert len(agent.lines) == wanted
        return [json.loads(line) for line in agent.lines[-count:]]

    def feed(self, device):
        """Give it a batch. Returns its answers, and their accuracy."""
        self.batches += 1
        answers = self.give(device, rows(BATCH, self.batches))
        pairs = zip(answers, samples(BATCH, self.batches), strict=True)
        return answers, sum(one["prediction"] == label for one, (_, _, label) in pairs) / BATCH

    def settle(self, *devices):
        """Feed until their work is in new versions of one cluster, and they predict well."""
        seen = len(self.events("aggregation"))
        for _ in range(60):
            found = [self.feed(device) for device in devices]
            cluster, *others = {answers[-1]["cluster"] for answers, _ in found}
            counted = {
                part["device"]
                for event in self.events("aggregation")[seen:]
                for part in event["contributions"]
                if event["version"] and event["cluster"] == cluster
            }
            if counted == set(devices) and not others and all(right > 0.9 for _, right in found):
                return cluster
        raise AssertionError(f"not settled: {self.watcher.lines[-20:]}")

    def upgrade(self, device):
        """It goes on with its next row, its cluster and its model."""
        last = self.feed(device)[0][-1]
        self.stop(self.agents[device])
        self.start(device)
        (first, *_), accuracy = self.feed(device)
        before, after = (int(answer["id"].rpartition("-")[2]) for answer in (last, first))
        assert (after, first["cluster"]) == (before + 1, last["cluster"])
        assert first["version"] >= last["version"] and accuracy > 0.9

    def stop(self, process):
        assert process.stop() == 0
        assert "Traceback" not in process.log


@pytest.fixture
def fleet(tmp_path, mosquitto_program):
    with private_broker("Mosquitto") as broker, Processes(tmp_path) as processes:
        yield Fleet(tmp_path, broker, processes)


def test_a_fleet_is_upgraded_with_one_device_early_and_one_late(fleet, released):
    fleet.serve(released)
    for device in ("early", "late"):
        fleet.start(device, released)
    cluster = fleet.settle("early", "late")

    fleet.upgrade("early")
    fleet.agents["early"].wait_for("the coordinator needs an upgrade")

    fleet.stop(fleet.coordinator)
    fleet.serve()
    waiting = {"early": "member", "late": "needs_upgrade"}
    wait_until(lambda: fleet.conditions() == waiting, "the late device to need an upgrade")
    assert ("late", "needs_upgrade") in [
        (i["device"], i["kind"]) for i in fleet.status()["attention"]
    ]
    assert fleet.settle("early") == cluster

    def dead_sensor():
        found = (e for e in fleet.events("finding") if (e["kind"], e["column"]) == ("missing", "b"))
        return [(event["device"], event["state"]) for event in found]

    fleet.give("late", "".join(f"{a},,\n" for a, _, _ in samples(BATCH)))  # Its sensor b is dead.
    assert fleet.feed("late")[1] > 0.9
    assert fleet.conditions() == waiting and not dead_sensor()

    fleet.upgrade("late")
    assert fleet.settle("early", "late") == cluster
    assert fleet.conditions() == {"early": "member", "late": "member"}

    wait_until(lambda: dead_sensor() == [("late", "open"), ("late", "closed")], "the finding")
    made = [e["version"] for e in fleet.events("aggregation") if e["cluster"] == cluster]
    assert made == sorted(set(made))
    assert not fleet.events("drift")
    for process in (*fleet.agents.values(), fleet.coordinator):
        fleet.stop(process)
