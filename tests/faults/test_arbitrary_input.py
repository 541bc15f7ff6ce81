"""Any bytes and any messages, for the codec and both cores: no crash, and bounded memory."""

import json
import tracemalloc

import msgpack
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from driftbus_shared import codec
from driftbus_shared import messages as m
from driftbus_shared.model import model_problem
from driftbus_shared.topics import Publication
from tests.protocol.kit import SPEC, TOPICS, WHY, Hub, Puppet, Wire, flat_model, make_spec

KINDS = [*m.UP.values(), *m.DOWN.values(), m.Spec]
REGRESSION = {**SPEC["data"], "task": "regression", "classes": []}
SPECS = [
    make_spec(data=data, policy={"name": policy}, rounds={"samples": 30, "min_interval": 0})
    for data, policy in ((SPEC["data"], "guarded"), (REGRESSION, "guarded"), (REGRESSION, "global"))
]
EXAMPLES = settings(
    max_examples=60, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck)
)

numbers = (
    st.sampled_from([0, 1, 2, 3, 30, -1, 2**53 - 1, 2**63, 1e-300, 1e-29, 1e29, 1e59, 1e300])
    | st.floats()
)
values = st.recursive(
    st.none() | st.booleans() | numbers | st.text(max_size=8) | st.binary(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3)
    ),
    max_leaves=5,
)
topics = st.text(max_size=20) | st.lists(
    st.sampled_from(["up", "down", "a", "1", "²", "", "library", "clusters", *m.UP, *m.DOWN]),
    max_size=4,
).map(lambda levels: TOPICS.root + "/".join(levels))


def places(value, path=()):
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield (*path, key)
            yield from places(item, (*path, key))


def mutate(data, payload):
    """A true message with up to three parts changed, mostly so that it is still well formed."""
    fields = msgpack.unpackb(payload)
    for _ in range(data.draw(st.integers(0, 3))):
        *path, key = data.draw(st.sampled_from(list(places(fields))))
        holder = fields
        for step in path:
            holder = holder[step]
        if isinstance(holder[key], bytes):
            weight = np.float32(data.draw(st.floats(width=32))).tobytes()
            holder[key] = (weight * len(holder[key]))[: len(holder[key])]
        else:
            holder[key] = data.draw(numbers if data.draw(st.integers(0, 3)) else values)
    return msgpack.packb(fields)


def fleet_in_a_round(spec):
    """Agents in a cluster, with the messages of an open round held back."""
    hub = Hub(spec, initial=flat_model(spec, 0.1))
    wire = Wire(hub, "a", "b")
    wire.hold = lambda publication: publication.topic.endswith("/update")
    for _ in range(20):
        if not wire.held:
            wire.feed(25)
    assert wire.held
    return hub, wire


def assert_sound(hub, wire):
    wire.release(), wire.feed(40), hub.wait(10), wire.carry(), hub.restart()
    assert not any(model_problem(hub.spec, c.model) for c in hub.state.clusters.values())
    for event in hub.store.events():
        json.dumps(event, allow_nan=False)
    for agent in wire.agents.values():
        assert np.isfinite(agent.observe([1.0, 1.0]).value)
        codec.encode(agent.checkpoint())


@settings(EXAMPLES, max_examples=400)
@given(st.binary(max_size=200) | values.map(msgpack.packb), st.sampled_from(KINDS))
def test_the_codec_decodes_or_refuses_any_bytes(payload, kind):
    try:
        assert isinstance(codec.decode(payload, kind), kind)
    except codec.BadMessage as bad:
        assert bad.reason in ("malformed", "protocol") and len(bad.detail) <= 300


@settings(EXAMPLES, max_examples=30)
@given(st.lists(st.tuples(topics, st.binary(max_size=60), st.booleans()), max_size=30))
def test_both_cores_drop_any_bytes_on_any_topic(publications):
    hub = Hub()
    agent = Wire(hub, "a").agents["a"]
    before = hub.store.events()
    for topic, payload, retain in publications:
        hub.receive(Publication(topic, payload, retain))
        agent.receive(topic, payload, 0.0)
    assert hub.store.events() == before and not agent.drain()


@EXAMPLES
@given(st.data(), st.sampled_from(SPECS))
def test_the_coordinator_survives_any_message(data, spec):
    hub, wire = fleet_in_a_round(spec)
    odd, update = Puppet(hub, "odd"), codec.decode(wire.held[0].payload, m.Update)
    report = {"index": 1, "reason": m.Reason(test="odd", values={"x": 1.0})}
    work = {"span": update.span}
    templates = [
        *wire.held,
        odd.make(m.Hello, stream=1, cluster=1, release=m.RELEASE, layout=odd.layout),
        odd.make(m.Heartbeat, cluster=1, version=0, loss=0.5),
        odd.make(m.Join, cluster=1, **report),
        odd.make(
            m.Found, model=flat_model(spec, 0.1), tested=(1,), loss=0.1, best=1, **report, **work
        ),
        odd.make(m.Request, cluster=1, version=0),
        odd.make(m.Fetch, held=((1, 0),), only=1),
        odd.make(m.Abstain, cluster=1, round=1),
        odd.make(m.Stable, **report),
        odd.make(m.Drift, **report),
        odd.make(m.Offline),
    ]
    for template in data.draw(st.lists(st.sampled_from(templates), min_size=1, max_size=8)):
        hub.receive(template._replace(payload=mutate(data, template.payload)))
    assert_sound(hub, wire)


@EXAMPLES
@given(st.data(), st.sampled_from(SPECS))
def test_an_agent_survives_any_message(data, spec):
    hub, wire = fleet_in_a_round(spec)
    agent = wire.agents["a"]
    wire.hold = lambda publication: "/up/" in publication.topic
    (
        agent.hello(),
        agent.membership.refresh(),
        agent.membership.stable(1, WHY),
        wire.carry(),
    )
    hello, fetch, stable = (question.seq for question in agent.outbox.open(m.Up))
    reply = {"epoch": 7, "boot": agent.outbox.boot}
    catalog = m.Catalog(epoch=7, serial=9, clusters=(1, 2), merged=((3, 1),))
    version = m.Version(
        epoch=7,
        cluster=1,
        version=1,
        layout=hub.core.fleet.layout,
        model=flat_model(spec, 0.2),
        loss=0.1,
    )
    other = version.model_copy(update={"cluster": 2})
    templates = [
        *(catalog, version, other),
        m.Collect(epoch=7, cluster=1, round=2, base=0),
        m.Assignment(seq=hello, catalog=catalog, current=other, untested=(2,), **reply),
        m.Listing(seq=fetch, catalog=catalog, versions=((1, 1),), **reply),
        m.Ack(seq=stable, **reply),
        m.Receipt(seq=hello - 1, counted=False, **reply),
        m.Refusal(seq=hello - 1, reason="invalid", **reply),
    ]
    for message in data.draw(st.lists(st.sampled_from(templates), min_size=1, max_size=8)):
        agent.receive(TOPICS.down("a", message.kind), mutate(data, codec.encode(message)), hub.now)
        wire.feed(2)
    assert_sound(hub, wire)


def peak_of(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "payload",
    [
        b"\xdd\x7f\xff\xff\xff",
        b"\xc6\x7f\xff\xff\xff",
        msgpack.packb({"v": codec.PROTOCOL, "junk": [[{}] * 8000] * 120}),
        msgpack.packb({"v": codec.PROTOCOL, "held": [["x"] * 8000] * 120}),
        msgpack.packb({"v": codec.PROTOCOL, "delta": {"w0": ["f4", [2**31, 2**31], b""]}}),
    ],
    ids=["long array", "long bytes", "empty maps", "wrong values", "huge tensor"],
)
def test_a_payload_cannot_claim_much_more_memory_than_its_size(payload):
    def refuse():
        for kind in (m.Update, m.Fetch):
            with pytest.raises(codec.BadMessage):
                codec.decode(payload, kind)

    refuse()
    assert peak_of(refuse) < 100_000 + 4 * len(payload)


def test_endless_names_boots_and_reports_leave_a_bounded_state():
    hub = Hub(max_devices=20, messages_per_second=1e6, keep_events=50)
    a = Puppet(hub, "a")
    for number in range(2, 300):
        Puppet(hub, f"d{number}"), a.drift()
    device = hub.state.devices["a"]
    assert (len(hub.state.devices), len(device.reports), len(hub.store.events())) == (20, 64, 50)
    for number in range(2, 300):
        Puppet(hub, "a", boot=number)
    assert len(device.former_boots) == 8


def test_an_agent_that_gets_no_answers_keeps_a_bounded_number_of_questions():
    agent = Wire(Hub(), "a").agents["a"]
    for index in range(500):
        agent.membership.alarm(index, WHY)
    assert len(agent.outbox.open(m.Up)) == 64
