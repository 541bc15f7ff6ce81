"""Record all that crosses a broker, and look for a parked truck's position and its odd labels."""

import dataclasses
import json
import re

import msgpack
import numpy as np
import pytest

from driftbus_lab.fleet.mqtt import MqttFleet
from driftbus_lab.plan import Observer
from driftbus_lab.scenarios import build, load_scenario
from driftbus_shared import codec, privacy, scaling, tensors
from driftbus_shared.broker import BrokerSettings
from driftbus_shared.topics import Topics
from tests.links import Peer, running, until
from tests.protocol.kit import SPEC, Hub, Wire, make_spec

LATITUDE = 48.137154
LABELS = {0: 73125.0, 700: 61847.0, 701: 58213.0, 1500: -90472.0}
"""By index. All others are below 100."""
_COUNTERS = {"epoch", "boot", "stream", "layout", "time", "at", "ago", "since", "late", "beat"}
"""Random numbers and clocks, which match anything now and then."""


def fields_in(topic, payload):
    """All that a payload holds, with the names of its fields."""
    if payload[:1] == b"{":
        return json.loads(payload)
    fields, kind = msgpack.unpackb(payload), codec.kind_on(Topics(topic.split("/")[1]), topic)
    return codec.by_name(fields.pop("f", {}), kind) | fields


def numbers(value):
    """Every number in a decoded payload, in its tensors and in its text."""
    match value:
        case {"weights": ["f2z", *_]} | {"delta": ["i1z", *_]}:
            key = "delta" if "delta" in value else "weights"
            arrays = tensors.unpack_weights(value[key]).values()
            yield from numbers(value | {key: [array.tolist() for array in arrays]})
        case [str(), list(), bytes()]:
            yield from tensors.unpack(value).ravel().tolist()
        case dict():
            yield from numbers([item for key, item in value.items() if key not in _COUNTERS])
        case list():
            for item in value:
                yield from numbers(item)
        case str():
            yield from map(float, re.findall(r"\d+(?:\.\d+)?", value.replace(",", "")))
        case int() | float():
            yield value


def leaks(publications, secrets):
    """The kinds of message that hold a secret to four digits, or its square as a variance would."""
    found = set()
    for topic, payload, _ in publications:
        if payload:
            told = np.abs(np.array(list(numbers(fields_in(topic, payload))), float))
            for secret in map(abs, secrets):
                digit = 10 ** (np.floor(np.log10(secret)) - 3)
                if (np.abs(np.concatenate([told, np.sqrt(told)]) - secret) <= digit / 2).any():
                    found.add((topic.rpartition("/")[2], secret))
    return found


async def recorded(broker, policy):
    """Two trucks in one yard. The fuel changes its law, and a sensor fails for a while."""
    schedule = {"devices": {"parked": [(0, "empty"), (2000, "loaded")], "other": [(0, "empty")]}}
    scenario = load_scenario("regression")
    changes = {"samples": 3200, "schedule": scenario.schedule.model_validate(schedule)}
    plan, _ = build(scenario.model_copy(update=changes), policy=policy)
    for stream in plan.streams.values():
        stream.x[:, 3] = LATITUDE
    parked = plan.streams["parked"]
    parked.y[list(LABELS)] = list(LABELS.values())
    parked.x[2700:3000, 2] = np.nan
    listener = Peer(broker.url, "listener", ["driftbus/#"])
    async with running(listener):
        plan = dataclasses.replace(plan, learner="numpy")
        await MqttFleet(plan, Observer(), BrokerSettings(url=broker.url)).run()
        await until(lambda: any(p.topic.endswith("/up/parked/offline") for p in listener.heard))
    return listener.heard


@pytest.mark.parametrize("policy", ["guarded", "retrain"])
async def test_no_traffic_holds_a_constant_reading_or_a_telling_label(broker, policy):
    heard = await recorded(broker, policy)
    kinds = {p.topic.rpartition("/")[2] for p in heard if "/up/parked/" in p.topic}
    assert kinds >= {"heartbeat", "found", "update", "stable", "health"}
    assert "drift" in kinds or policy == "retrain"
    reports = [fields_in(*p[:2]) for p in heard if p.topic.endswith("/parked/health")]
    assert any(r.get("findings") for r in reports) and "part" in kinds
    print(f"\n{len(heard)} messages, {sum(len(p.payload) for p in heard):,} bytes")
    assert not leaks(heard, [LATITUDE, *LABELS.values()])


async def test_the_search_finds_the_position_once_blurring_is_taken_out(broker, monkeypatch):
    monkeypatch.setattr(privacy, "blur", lambda mean, spread: (mean, spread))
    found = leaks(await recorded(broker, "global"), [LATITUDE])
    assert {kind for kind, _ in found} >= {"found", "assignment", "model"}


def test_a_heartbeat_reports_no_loss_until_30_labels_stand_behind_it():
    spec = make_spec(data=SPEC["data"] | {"task": "regression", "classes": []})
    hub = Hub(spec)
    wire = Wire(hub, "a")

    def loss_after(labels, value):
        wire.feed(labels, rule=lambda x: value + x[0])
        wire.feed(210, "nobody")
        return hub.state.devices["a"].loss

    assert loss_after(1, 73125.0) is None
    assert loss_after(28, 1.0) is None
    first = loss_after(1, 1.0)
    assert first is not None and loss_after(1, 61847.0) == first


@pytest.mark.parametrize("jitter", [0.0, 3e-5], ids=["constant", "GPS noise of 3 m"])
def test_a_column_that_stands_still_is_sent_to_under_two_digits(jitter):
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.normal(LATITUDE, jitter, 300), rng.normal(1000.3, 1.0, 300)])
    sent = privacy.blur_sums(scaling.measure(make_spec(), x, np.zeros(300)))
    assert (sent.mean[0], sent.variance[0]) == (48.0, 0.0)
    assert sent.mean[1] == pytest.approx(1000.3, abs=0.25) and sent.mean[1] % 0.125 == 0
