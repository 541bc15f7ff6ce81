import json
import signal
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from driftbus_coordinator.config import load_config
from driftbus_coordinator.observe.decoded_message import decode_message
from driftbus_coordinator.observe.watch import Selection
from driftbus_shared import codec
from driftbus_shared import messages as m
from driftbus_shared.topics import Publication, Topics
from tests.deploy.conftest import folder, plugin, server  # noqa: F401
from tests.deploy.servers import driftbus
from tests.links import Peer, running, until
from tests.observe.kit import ESCAPES, FLEET, MODEL, Devices, new_service, on_air
from tests.processes import Processes, write_toml

TOPICS = Topics("plant")
WATCH = (sys.executable, "-m", "driftbus_coordinator", "watch", "--config")
UP = {"epoch": 1, "boot": 1, "seq": 1}


def hear(topic, payload):
    payload = payload if isinstance(payload, bytes) else codec.encode(payload)
    return decode_message(TOPICS, Publication(TOPICS.root + topic, payload), 1e9)


async def test_every_message_of_a_run_is_decoded(tmp_path, broker):
    config = write_toml(tmp_path / "fleet.toml", FLEET | {"broker": {"url": broker.url}})
    service, devices = new_service(broker.url), Devices(broker.url, "a", "b")
    with Processes(tmp_path) as processes:
        watch = processes.start("watch", *WATCH, config, "--json", "--skip", "coordinator")
        watch.wait_for("watching driftbus/plant/#")
        async with on_air(service), devices.running():
            await devices.share_a_cluster(service.coordinator.core.fleet.state)
            await until(lambda: any('"version": 3' in line for line in watch.lines))
        watch.send(signal.SIGINT)
        assert watch.wait() == 0
        heard = [json.loads(line) for line in watch.lines]
    kinds = {line["kind"] for line in heard}
    assert kinds >= {"spec", "hello", "found", "collect", "update", "model", "library", "event"}
    assert "coordinator" not in kinds and not any(line["problem"] for line in heard)
    update = next(line for line in heard if line["kind"] == "update")
    assert update["message"]["delta"]["w0"] == {"shape": [2, 8]}


async def test_it_does_not_disconnect_the_coordinator(server):  # noqa: F811
    config = load_config(server.config)
    coordinator = Peer(config.broker, "coordinator")
    async with running(coordinator):
        watch = server.processes.start("watch", *WATCH, server.config)
        await until(lambda: "watching" in watch.log or not watch.running, 90)
        coordinator.publish(Publication(Topics(config.fleet).event("drift"), b'{"device": "a"}'))
        (line,) = await until(lambda: watch.lines)
        assert "events/drift" in line and line.endswith("device=a")
        assert coordinator.connects == 1 and coordinator.problem is None


def test_mistakes_are_explained(tmp_path, mosquitto):
    mosquitto.stop()
    open_broker = {"url": mosquitto.url}
    login = open_broker | {"username": "plant.coordinator"}
    for tables, flags, code, words in (
        ({"broker": login}, [], 2, "[watch]"),
        ({"broker": login, "watch": login}, [], 2, "could disconnect the coordinator"),
        ({"broker": open_broker}, ["--kind", "updates"], 2, "Did you mean 'update'?"),
        ({"broker": open_broker}, [], 1, mosquitto.url),
    ):
        config = write_toml(tmp_path / "fleet.toml", FLEET | tables)
        assert words in driftbus("watch", "--config", config, *flags, code=code).output


@pytest.mark.parametrize(
    ("selection", "expected"),
    [
        (Selection(), [0, 1, 2, 3, 4]),
        (Selection(devices=("a",)), [0, 1, 3]),
        (Selection(clusters=(2,)), [1, 2, 4]),
        (Selection(devices=("a", "b"), clusters=(2,)), [1, 4]),
        (Selection(kinds=("event", "library")), [2, 3, 4]),
        (Selection(devices=("a",), skipped=("heartbeat",)), [1, 3]),
    ],
)
def test_filters(selection, expected):
    heard = [
        hear("up/a/heartbeat", m.Heartbeat(**UP, cluster=1)),
        hear("up/a/request", m.Request(**UP, cluster=2, version=0)),
        hear("library/2", m.Version(epoch=1, cluster=2, version=0, model=MODEL, layout=0)),
        hear("events/drift", b'{"device": "a", "cluster": 1}'),
        hear("events/merged", b'{"cluster": 3, "into": 2, "members": ["b"]}'),
    ]
    assert [n for n, message in enumerate(heard) if selection.takes(message)] == expected


def test_text_from_devices_stays_text():
    reason = m.Reason(test=ESCAPES, values={ESCAPES: 1})
    for heard, words in (
        (hear("up/a/drift", m.Drift(**UP, index=5, reason=reason)), r'reason="\u001b[2J\n'),
        (hear(f"up/{ESCAPES}/hello", b"\x80"), "UNREADABLE"),
        (hear("up/a/update", b"\xc1"), "UNREADABLE"),
        (hear("events/drift", b'{"loss": 1e999}'), "UNREADABLE"),
        (hear("events/drift", b"[" * 100_000), "UNREADABLE"),
        (hear("events/drift", b'{"a":' * 50 + b"1" + b"}" * 50), "UNREADABLE"),
        (hear("library/2", b""), "(cleared)"),
    ):
        assert words in heard.as_text()
        assert all(t.isascii() and t.isprintable() for t in (heard.as_text(), heard.as_json()))


TEXT = st.just(ESCAPES)
KEYS = st.sampled_from(["reason", "test", "values", "members", "current", "model"]) | TEXT
VALUES = st.recursive(
    st.none() | st.integers() | st.floats() | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)


@settings(deadline=None, database=None, derandomize=True, max_examples=60)
@given(st.dictionaries(KEYS, VALUES, max_size=4))
def test_no_event_breaks_it(fields):
    heard = hear("events/x", json.dumps(fields).encode())
    Selection(devices=("a",)).takes(heard), Selection(clusters=(1,)).takes(heard)
    assert heard.as_text().isascii() and heard.as_text().isprintable()
