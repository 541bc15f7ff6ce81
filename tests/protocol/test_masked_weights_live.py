"""Masked rounds between real processes on Mosquitto, as one who records all traffic sees them."""

import json
import signal
from collections import defaultdict

import numpy as np
import pytest
from paho.mqtt import client as paho

from driftbus_shared import masks, weights_sum
from driftbus_shared import messages as m
from driftbus_shared.model import flatten, initial_weights
from driftbus_shared.topics import Publication
from tests.device.kit import HEADER, agent_toml, append, rows
from tests.faults.live import LiveFleet
from tests.processes import wait_until
from tests.protocol.kit import read

ALL = ("d1", "d2", "d3", "d4")
SAMPLES = 60
# Only a device's will can end a wait for it, so no step depends on the machine's speed.
ROUNDS = {"samples": SAMPLES, "min_interval": 0, "retry": 0.5, "deadline": 600, "heartbeat": 60}
MODEL = {"scaling": "off", "precision": "single"}


@pytest.fixture
def traffic(mosquitto):
    heard, subscribed = [], []
    client = paho.Client(paho.CallbackAPIVersion.VERSION2)
    client.on_message = lambda _, __, one: heard.append(Publication(one.topic, one.payload))
    client.on_subscribe = lambda *_: subscribed.append(True)
    client.connect(mosquitto.host, mosquitto.port)
    client.subscribe([(f"driftbus/plant/{level}/#", 1) for level in ("up", "down", "clusters")])
    client.loop_start()
    wait_until(lambda: subscribed)
    yield heard
    client.disconnect()
    client.loop_stop()


class FedFleet(LiveFleet):
    """Its devices get samples only when the test gives them some."""

    def __init__(self, folder, broker, processes, names, masked):
        tables = {"rounds": ROUNDS, "model": MODEL, "privacy": {"mask_weights": masked}}
        super().__init__(folder, broker, processes, **tables)
        self.given = defaultdict(int)
        self.serve()
        for name in names:
            (folder / f"{name}.csv").write_text(HEADER)
            source = {"kind": "follow", "path": f"{name}.csv"}
            options = {"device": name, "broker": broker.url, "spec": None}
            config = agent_toml(folder, source, output={"answers": "-"}, **options)
            self.agents[name] = processes.agent(config)

    def give(self, count, *names):
        for name in names:
            append(self.folder / f"{name}.csv", rows(count, seed=sum(self.given.values())))
            self.given[name] += count
        wait_until(lambda: all(len(self.agents[n].lines) == self.given[n] for n in names))

    def feed_until(self, condition, *names):
        wait_until(lambda: condition() or self.give(5, *names))

    @property
    def rounds(self):
        return [{p["device"] for p in e["contributions"]} for e in self.events("aggregation")]


def of_weights(traffic, kind):
    return [one for one in read(list(traffic), kind) if one.subject.kind == "weights"]


def readable_updates(spec, traffic):
    """Single devices' updates: plain ones, and parts that the revealed seeds leave no noise in."""
    found = [flatten(spec, update.delta) for update in read(list(traffic), m.Update)]
    recipes = {call.group: call.recipe for call in of_weights(traffic, m.Invitation)}
    seeds = {reveal.part: reveal.seed for reveal in of_weights(traffic, m.Reveal)}
    for part in of_weights(traffic, m.Part):
        recipe, vectors = recipes[part.group], [part.numbers]
        if part.part in seeds:
            vectors.append(masks.without_own_mask(part.numbers, seeds[part.part], recipe))
        numbers = (masks.doubles(vector, recipe) for vector in vectors)
        found += [one for one in numbers if np.median(abs(one)) <= recipe.bound]
    return found


def step_of(fleet, version):
    with fleet.store() as store:
        spec = store.spec()
        old, new = (flatten(spec, store.model(1, v).weights) for v in (version - 1, version))
    return spec, new - old


def test_rounds_go_on_when_a_member_is_killed_and_no_update_can_be_read(
    tmp_path, mosquitto, processes, traffic
):
    fleet, rest = FedFleet(tmp_path, mosquitto, processes, ALL, masked=True), ALL[:3]

    def ready():
        news = (one for one in read(list(traffic), m.News) if ("weights", 1) in dict(one.news))
        return {one.boot for one in news}

    # Each has enough for a part, and none for a round. So d4 is frozen before it is invited.
    fleet.give(30, *ALL)
    wait_until(lambda: len(ready()) == len(ALL), "all to have joined")
    assert not of_weights(traffic, m.Invitation)
    fleet.agents["d4"].send(signal.SIGSTOP)
    fleet.give(30, *rest)
    wait_until(lambda: len({part.part for part in of_weights(traffic, m.Part)}) == 3, "parts")
    assert len(of_weights(traffic, m.Invitation)[0].keys) == 4 and not of_weights(traffic, m.AllIn)
    fleet.agents["d4"].kill()
    fleet.feed_until(lambda: fleet.rounds.count(set(rest)) >= 3, *rest)

    wait_until(lambda: any(one.version >= 3 for one in read(list(traffic), m.Version)))

    spec, step = step_of(fleet, 1)
    assert not readable_updates(spec, traffic)
    untrained = flatten(spec, initial_weights(spec, np.random.default_rng(0)))
    founded = [flatten(spec, found.model.weights) for found in read(list(traffic), m.Found)]
    assert founded and all((weights == untrained).all() for weights in founded)
    # The same record does give the group's sum, so the reader has all that the coordinator had.
    seeds = {reveal.part: reveal.seed for reveal in of_weights(traffic, m.Reveal)}
    group = min(reveal.group for reveal in of_weights(traffic, m.Reveal))
    recipe = next(one.recipe for one in of_weights(traffic, m.Invitation) if one.group == group)
    parts = {part.part: part for part in of_weights(traffic, m.Part) if part.group == group}
    total = bytes(recipe.size)
    for name, part in parts.items():
        total = masks.without_own_mask(masks.add(total, part.numbers, recipe), seeds[name], recipe)
    counts = [part.span.count for part in parts.values()]
    mean, _ = weights_sum.opened(masks.doubles(total, recipe), counts, recipe)
    np.testing.assert_allclose(mean, step, atol=1e-5)

    fleet.agents["d3"].kill()
    status = wait_until(lambda: json.loads(fleet.command("status", "--json"))["learning_alone"])
    assert [(one["cluster"], one["blank"]) for one in status] == [(1, False)]
    assert "not shared in cluster 1: masking them takes 3 members" in fleet.command("status")


def test_without_the_key_the_same_reader_gets_a_device_s_update(
    tmp_path, mosquitto, processes, traffic
):
    fleet = FedFleet(tmp_path, mosquitto, processes, ["d1"], masked=False)
    fleet.feed_until(lambda: len(fleet.rounds) >= 2, "d1")
    spec, step = step_of(fleet, 1)
    first = wait_until(lambda: readable_updates(spec, traffic))[0]
    assert np.linalg.norm(step) > 0.01
    np.testing.assert_allclose(first, step, atol=1e-5)
