"""What gateways send over MQTT and HTTP, with examples in the forms of their specifications."""

import json
import logging
import subprocess
import time
from pathlib import Path

import aiohttp
import pytest

from driftbus_agent.core.agent import Agent
from driftbus_agent.inputs._messages import Gateway, MessageInput
from driftbus_agent.learning.learners import load_backend
from driftbus_agent.serving.pipeline import SamplePipeline
from driftbus_agent.serving.settings import LabelSettings
from driftbus_shared.spec import FleetSpec
from tests.device.kit import agent_toml, logged, running
from tests.processes import wait_until

SPEC = {
    "fleet": "plant",
    "data": {"features": ["speed", "rpm"], "target": "fuel", "task": "regression"},
}
T = 1767261900
WHOLE = {"speed": 50, "rpm": 1800, "fuel": 4}


def read(*messages, scattered=True, **keys):
    """The samples that these messages give. Each is a payload, or a topic and a payload."""
    spec, source = FleetSpec(**SPEC), MessageInput(kind="test", **keys)
    pipeline = SamplePipeline(
        Agent(spec, "d", load_backend("numpy", spec), boot=1), LabelSettings()
    )
    pipeline.read_with(source, source.columns)
    gateway, found = Gateway(source, pipeline, scattered), []
    for message in messages:
        topic, payload = message if isinstance(message, tuple) else ("t", message)
        found += gateway.read(
            (payload if isinstance(payload, str) else json.dumps(payload)).encode(), topic
        )
    return [*found, *gateway.close()]


def metric(name, at=T, tags=None, **fields):
    return {"name": name, "tags": tags or {"host": "pi"}, "fields": fields, "timestamp": at}


@pytest.mark.parametrize(
    ("messages", "keys"),
    [
        ([metric("obd", **WHOLE)], {}),
        ([metric("obd", T * 1000, **WHOLE)], {"columns": {"rpm": "fields.rpm"}}),
        ([{"metrics": [metric("gps", speed=50), metric("obd", rpm=1800, fuel=4)]}], {}),
        ([metric("speed", value=50), metric("obd", rpm=1800), metric("obd", fuel=4)], {}),
        (
            [{"metrics": [metric("m", T, {"id": k}, v=v) for k, v in WHOLE.items()]}],
            {"columns": {name: f"m.{name}.v" for name in WHOLE}},
        ),
        ([f"obd,car=7 speed=50,rpm=1800i,fuel=4u {T}000000000"], {}),
        ([f"# note\ngps speed=5e1 {T}\r\n\nobd rpm=1800i,fuel=4,on=T {T}\n"], {}),
        (
            [rf'my\ car,a\,b=c\=d road\ speed=50,note="a \"b\", c=1 d",rpm=1800,fuel=4 {T}000'],
            {"columns": {"speed": "my car.road speed"}},
        ),
        (
            [
                [
                    {"bn": "urn:dev:ow:10e2:", "bt": T, "n": "speed", "v": 50},
                    {"n": "rpm", "v": 1800},
                    {"n": "fuel", "v": 4},
                ]
            ],
            {},
        ),
        (
            [
                [
                    {"bn": "car/", "bt": T - 5, "bv": 40, "n": "speed", "t": 5, "v": 10},
                    {"bv": 0, "bt": T},
                    {"n": "rpm", "v": 1800},
                    {"bn": "tank/fuel", "s": 4},
                ]
            ],
            {},
        ),
        (
            [
                {
                    "Time": "2026-01-01T11:05:00",
                    "OBD": {"Speed": 50, "RPM": 1800},
                    "FLOW": {"Fuel": [4]},
                }
            ],
            {"timezone": "Europe/Berlin", "columns": {"fuel": "FLOW.Fuel[0]"}},
        ),
        ([{"StatusSNS": {"Time": "2026-01-01T11:05:00+01:00", "OBD": WHOLE}}], {}),
    ],
)
def test_each_format_gives_one_sample_at_its_own_time(messages, keys):
    assert read(*messages, **keys) == [(WHOLE, T)]


@pytest.mark.parametrize(
    ("messages", "keys"),
    [
        ([("car/speed", "50"), ("car/rpm", '"1800"'), ("car/fuel", "4 l/h")], {}),
        ([("a", {"speed": 50}), ("b", {"rpm": 1800}), ("c", {"fuel": 4})], {}),
        ([(f"homeassistant/sensor/{k}/state", str(v)) for k, v in WHOLE.items()], {}),
        ([(f"car/{k}", {"value": v, "unit": "x"}) for k, v in WHOLE.items()], {}),
        (
            [("g/1", "50"), ("g/2", {"v": 1800}), ("g/3", "4"), ("g/4", "other")],
            {"columns": {"speed": "g/1", "rpm": "g/2.v", "fuel": "g/3"}},
        ),
        ([{"Time": "1970-01-01T00:30:21", "OBD": WHOLE}], {"timezone": "UTC"}),
        ([{"Time": "2026-01-01T11:05:00", "OBD": WHOLE}], {}),
        ([[{"n": name, "v": value} for name, value in WHOLE.items()]], {}),
    ],
)
def test_readings_without_a_sure_time_take_the_devices(messages, keys):
    assert read(*messages, **keys) == [(WHOLE, pytest.approx(time.time(), abs=30))]


def test_a_reading_is_held_for_a_bounded_age_and_a_label_never():
    lines = [f"m speed={n} {T + 10 * n}" for n in range(5)]
    found = read("\n".join([f"m rpm=9 {T}", f"m fuel=1 {T}", *lines]), hold="25s")
    assert [values for values, _ in found] == [
        {"speed": 0, "rpm": 9, "fuel": 1},
        {"speed": 1, "rpm": 9},
        {"speed": 2, "rpm": 9},
        {"speed": 3},
        {"speed": 4},
    ]


def test_a_lost_reading_shifts_no_later_sample():
    cycles = [(name, n) for n in range(5) for name in WHOLE if (name, n) != ("speed", 2)]
    found = read(*(f"m {name}={n} {T + n}" for name, n in cycles))
    assert [(v["speed"], v["rpm"], v["fuel"], at - T) for v, at in found][2:] == [
        (1, 2, 2, 2),
        (3, 3, 3, 3),
        (4, 4, 4, 4),
    ]


def test_on_one_topic_an_object_that_lacks_a_feature_is_still_a_sample():
    parts = {"speed": 50}, {"rpm": 1800}, {"fuel": 4}
    assert len(read(*parts[:2], scattered=False)) == 2
    assert len(read(*parts, scattered=False, join=True)) == 1


@pytest.mark.parametrize(
    ("message", "said"),
    [
        ([{"n": "speed", "v": 1, "must_": 1}], "extension"),
        ([{"bver": 11, "n": "speed", "v": 1}], "later version"),
        ([{"n": "speed", "v": "fast"}], "wrong type"),
        ("m other=1\nm speed=", "'m speed=' is not line protocol"),
        ({"metrics": [metric("m", other=1), 7]}, "expected a Telegraf metric"),
        ("[1, 2]", "expected a JSON object"),
    ],
)
def test_what_cannot_be_read_is_named(message, said):
    (problem,) = read(message)
    assert said in problem


@pytest.mark.parametrize("word", ["fast", "unavailable"])
def test_an_unreadable_reading_is_named_and_keeps_its_sample(caplog, word):
    (sample,) = read(("car/speed", word), ("car/rpm", "1800"), ("car/fuel", "4"))
    assert sample[0] == {"speed": None, "rpm": 1800, "fuel": 4}
    assert "Unreadable cells of 'speed': 1" in caplog.text and repr(word) in caplog.text


def test_two_sources_of_one_name_are_pointed_out(caplog):
    read(("left/speed", "1"), ("right/speed", "2"), ("left/speed", "1"))
    assert caplog.text.count("'speed' comes both from 'left/speed' and from 'right/speed'") == 1


MISNAMED = (Path(__file__).parents[1] / "reading/logs/mqtt_misnamed_keys.jsonl").read_text()


def warned_once(caplog):
    said = [message for message in caplog.messages if "has not come" in message]
    assert len(said) == 2
    assert "'rpm'" in said[0] and "'RPMs'" in said[0]
    assert "'fuel'" in said[1] and "'fuel_rate'" in said[1]


def test_keys_that_never_come_are_named_with_the_nearest(caplog):
    assert len(read(*MISNAMED.splitlines() * 200, scattered=False)) == 1000
    warned_once(caplog)


async def test_over_http_too_and_a_batch_gets_its_answers(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    async with running(agent_toml(tmp_path, {"kind": "http", "port": 0}, spec=SPEC)) as agent:
        said = await agent.until(lambda: [m for m in caplog.messages if "listening on" in m])
        async with aiohttp.ClientSession(said[0].split()[-1]) as client:
            for line in MISNAMED.splitlines():
                await client.post("/predict", data=line)
            batch = "\n".join(f"m {name}={n} {T + n}" for n in range(3) for name in WHOLE)
            body = await (await client.post("/predict", data=batch, compress="gzip")).json()
    warned_once(caplog)
    assert [answer["time"] for answer in body["answers"]] == [T, T + 1, T + 2]


def test_mosquitto_pub_sends_bare_values_on_three_topics(tmp_path, mosquitto, processes):
    source = {
        "kind": "mqtt",
        "topic": [f"car/{name}" for name in WHOLE],
        "broker": {"url": mosquitto.url},
    }
    agent = processes.agent(
        agent_toml(tmp_path, source, spec=SPEC, output={"answers": "-", "log": "d1.log.csv"})
    )
    agent.wait_for("reading car/speed")
    time.sleep(0.5)
    sent = []
    for n in range(60):
        speed, began = 30 + 37 * n % 50, time.time()
        for name, value in {"speed": speed, "rpm": 1500 + n % 3, "fuel": speed / 10}.items():
            command = ["mosquitto_pub", "-h", mosquitto.host, "-p", str(mosquitto.port), "-q", "1"]
            subprocess.run([*command, "-t", f"car/{name}", "-m", str(value)], check=True)
        wait_until(lambda n=n: len(agent.lines) > n)
        sent.append((began, time.time(), speed / 10))
    assert agent.stop() == 0
    answers = [json.loads(line) for line in agent.lines]
    assert [float(row["label"]) for row in logged(tmp_path)] == [fuel for *_, fuel in sent]
    for answer, (began, ended, _) in zip(answers, sent, strict=True):
        assert began - 0.01 <= answer["time"] <= ended + 0.01
    assert (
        max(abs(a["prediction"] - s[2]) for a, s in zip(answers[-10:], sent[-10:], strict=True))
        < 0.5
    )
