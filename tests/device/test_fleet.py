"""`driftbus serve` and three `edge-agent run` as processes on Mosquitto, seen by mosquitto_sub."""

import contextlib
import json
import shutil
import struct
import subprocess
from types import SimpleNamespace

import msgpack
import numpy as np
import pytest

from driftbus_lab.broker import private_broker
from driftbus_shared import codec
from driftbus_shared.tensors import pack_weights, unpack_weights
from driftbus_shared.topics import Topics
from tests.device.kit import HEADER, accuracy, agent_toml, append, fleet_toml, logged, rows, samples
from tests.processes import Processes, wait_until

DEVICES = ("d1", "d2", "d3")
BATCH = 200


class Fleet:
    def __init__(self, folder, broker, processes, policy):
        self.folder, self.broker, self.processes = folder, broker, processes
        self.fed = []
        self.batches = 0
        self.watcher = self._subscribe("events", "-t", "driftbus/+/events/#", "-v")
        self.recorder = self._subscribe("traffic", "-t", "#", "-F", "%t %x")
        self.serve = processes.serve(fleet_toml(folder, broker.url, policy={"name": policy}))
        self.agents = {}
        for device in DEVICES:
            (folder / f"{device}.csv").write_text(HEADER)
            follow = {"kind": "follow", "path": f"{device}.csv"}
            output = {"log": f"{device}.log.csv", "answers": "-"}
            config = agent_toml(
                folder, follow, device=device, broker=broker.url, spec=None, output=output
            )
            self.agents[device] = processes.agent(config)
        wait_until(lambda: {e["device"] for e in self.events("online")} == set(DEVICES), "hellos")

    def _subscribe(self, name, *options):
        address = ("-h", self.broker.host, "-p", self.broker.port)
        process = self.processes.start(name, "mosquitto_sub", *address, "-q", "1", *options)

        def hears():
            self.publish("driftbus/probe/events/probe", b'{"type": "probe"}')
            return process.lines

        wait_until(hears, "mosquitto_sub")
        return process

    def publish(self, topic, payload):
        address = ("-h", self.broker.host, "-p", str(self.broker.port))
        command = ["mosquitto_pub", *address, "-q", "1", "-t", topic, "-s"]
        subprocess.run(command, input=payload, check=True)

    def events(self, *kinds):
        found = []
        for line in self.watcher.lines:
            topic, _, text = line.partition(" ")
            event = json.loads(text)
            assert topic.endswith(f"/events/{event['type']}") and len(line) < 1000
            found.append(event)
        return [event for event in found if event["type"] in kinds]

    def traffic(self):
        lines = (line.partition(" ") for line in self.recorder.lines)
        return [(topic, bytes.fromhex(payload)) for topic, _, payload in lines]

    def cluster(self, device):
        lines = self.agents[device].lines
        return json.loads(lines[-1])["cluster"] if lines else None

    def contributors(self, cluster):
        rounds = [e for e in self.events("aggregation") if e["cluster"] == cluster and e["version"]]
        return {part["device"] for event in rounds for part in event["contributions"]}

    def feed_until(self, condition, flipped=()):
        """Every device gets a batch at a time, so none outruns the others."""
        for _ in range(100):
            self.batches += 1
            for number, device in enumerate(DEVICES):
                recipe = BATCH, 10 * self.batches + number, device in flipped
                self.fed += [(a, b) for a, b, _ in samples(*recipe)]
                append(self.folder / f"{device}.csv", rows(*recipe))
            for agent in self.agents.values():
                wait_until(lambda a=agent: len(a.lines) == BATCH * self.batches, "answers")
            if condition():
                return
        raise AssertionError(f"not after 100 batches: {self.watcher.lines[-40:]}")

    def settled(self):
        """Each device has been in a round of the cluster that it is in."""
        return all(device in self.contributors(self.cluster(device)) for device in DEVICES)


@pytest.fixture(scope="module", params=["guarded", "retrain"])
def story(request, tmp_path_factory, mosquitto_program):
    """The fleet settles, d3's concept flips, the fleet settles again, and everything stops."""
    if not shutil.which("mosquitto_sub"):
        pytest.skip("mosquitto_sub is not installed (apt install mosquitto-clients)")
    folder = tmp_path_factory.mktemp("fleet")
    with private_broker("Mosquitto") as broker, Processes(folder) as processes:
        fleet = Fleet(folder, broker, processes, request.param)
        fleet.feed_until(lambda: fleet.batches >= 6 and fleet.settled())
        flip, before = BATCH * fleet.batches, {device: fleet.cluster(device) for device in DEVICES}
        fleet.feed_until(
            lambda: (
                BATCH * fleet.batches >= flip + 1000
                and fleet.cluster("d3") != before["d3"]
                and fleet.settled()
            ),
            flipped=["d3"],
        )
        for process in (*fleet.agents.values(), fleet.serve):
            assert process.stop() == 0
        wait_until(
            lambda: sum(t.endswith("/offline") for t, _ in fleet.traffic()) >= 3, "farewells"
        )
        yield SimpleNamespace(fleet=fleet, flip=flip, before=before, traffic=fleet.traffic())


def test_the_device_whose_concept_flips_ends_in_a_cluster_of_its_own(story):
    fleet = story.fleet
    own = fleet.cluster("d3")
    assert own not in (None, *story.before.values(), fleet.cluster("d1"), fleet.cluster("d2"))
    assert fleet.contributors(own) == {"d3"}
    for device in DEVICES:
        log = logged(fleet.folder, device)
        assert accuracy(log[BATCH * fleet.batches - 300 :]) > 0.9
        assert len(fleet.agents[device].log.splitlines()) < 20


def test_mosquitto_sub_shows_drift_stability_and_aggregation_as_json(story):
    fleet = story.fleet
    mine = [e for e in fleet.events("drift", "stable", "founded") if e["device"] == "d3"]
    drift, stable, founded = [event for event in mine if event["index"] >= story.flip][:3]
    assert (drift["type"], stable["type"], founded["type"]) == ("drift", "stable", "founded")
    assert drift["index"] < story.flip + 100 and drift["index"] < stable["index"]
    assert f"drift at sample {drift['index']} " in fleet.agents["d3"].log
    rounds = [e for e in fleet.events("aggregation") if e["cluster"] == fleet.cluster("d3")]
    assert [event["version"] for event in rounds] == list(range(len(rounds))) and len(rounds) > 1


def leaks(traffic, fed):
    """The topics of messages that hold both features of a sample, as text or as binary floats."""
    spellings = [lambda value: repr(value).encode()]
    spellings += [struct.Struct(code).pack for code in ("<d", ">d", "<f", ">f")]
    by_first = {spell(a): spell(b) for a, b in fed for spell in spellings}
    widths = {len(first) for first in by_first if len(first) >= 4}
    found = []
    for topic, payload in traffic:
        data = topic.encode() + payload
        pieces = {data[at : at + width] for width in widths for at in range(len(data))}
        if any(by_first[first] in data for first in pieces & by_first.keys()):
            found.append(topic)
    return found


def test_no_sample_is_in_the_brokers_traffic(story):
    kinds = {topic.rpartition("/")[2] for topic, _ in story.traffic if "/up/" in topic}
    assert kinds >= {"hello", "heartbeat", "drift", "stable", "found", "update", "offline"}
    assert leaks(story.traffic, story.fleet.fed) == []


def test_no_message_has_a_field_beyond_the_protocols(story):
    """This closes the places where a sample could travel in a form that `leaks` does not know.

    The two topics left out carry the coordinator's JSON, in which `leaks` would read a sample.
    """
    for topic, payload in story.traffic:
        if payload and topic.split("/")[2] not in ("events", "coordinator"):
            message = codec.decode(payload, codec.kind_on(Topics("plant"), topic))
            assert keys(msgpack.unpackb(payload)) == keys(msgpack.unpackb(codec.encode(message)))


def keys(value):
    """Weights arrive in single precision, and would leave again one by one."""
    if isinstance(value, list) and value[:1] in (["f2z"], ["i1z"]) and len(value) == 3:
        with contextlib.suppress(ValueError):  # A single tensor has the same form either way.
            return keys(msgpack.unpackb(msgpack.packb(pack_weights(unpack_weights(value)))))
    if isinstance(value, dict):
        return {key: keys(item) for key, item in value.items()}
    return [keys(item) for item in value] if isinstance(value, list) else None


def test_a_planted_sample_would_be_noticed(story):
    fleet = story.fleet
    a, b = fleet.fed[1234]
    planted = {
        "planted/json": json.dumps({"a": a, "b": b}).encode(),
        "planted/csv": f"{a},{b},no".encode(),
        "planted/msgpack": msgpack.packb({"moments": {"mean": [a, b]}}),
        "planted/tensor": msgpack.packb(["f4", [3], np.float32([0.5, a, b]).tobytes()]),
        "planted/array": np.array([[a], [b]]).tobytes(),
    }
    for topic, payload in planted.items():
        fleet.publish(topic, payload)
    wait_until(lambda: planted.keys() <= dict(fleet.traffic()).keys(), "the planted messages")
    assert leaks(fleet.traffic()[len(story.traffic) :], fleet.fed) == list(planted)


def test_an_agent_resumes_its_cluster_and_spec_with_the_coordinator_and_broker_gone(story):
    fleet = story.fleet
    cluster, config = fleet.cluster("d3"), fleet.folder / "d3.toml"
    with private_broker() as gone:
        config.write_text(config.read_text().replace(fleet.broker.url, gone.url))
    agent = fleet.processes.agent(config)
    append(fleet.folder / "d3.csv", rows(40, seed=1, flipped=True))
    wait_until(lambda: len(agent.lines) == 40, "answers")
    agent.kill()
    answers = [json.loads(line) for line in agent.lines]
    assert (answers[0]["cluster"], answers[0]["adapting"]) == (cluster, False)
    labels = [label for *_, label in samples(40, seed=1, flipped=True)]
    assert sum(a["prediction"] == label for a, label in zip(answers, labels, strict=True)) >= 34
    assert f"resumed at sample {BATCH * fleet.batches}, in cluster {cluster}" in agent.log
