"""What a device has found reaches people, whatever else it or the fleet has found."""

import numpy as np
import pytest

from driftbus_coordinator.observe.stored_findings import read_findings
from driftbus_shared import messages as m
from driftbus_shared.findings import Finding, Moment, Symptom
from driftbus_shared.sentences import alert_text
from tests.protocol.kit import SPEC, Hub, Puppet, Wire, make_spec, read


def with_features(*features, policy="local"):
    return make_spec(data=SPEC["data"] | {"features": features}, policy={"name": policy})


def missing(column, **fields):
    start = Moment(index=5, time=1.0)
    return Finding(symptom=Symptom("missing", column), since=start, opened=start, **fields)


def told(hub):
    return [(e["state"], e["device"], e["kind"], e["column"]) for e in hub.events("finding")]


def play(wire, count, dead=(), flowing=True):
    """A row a second to the device `d`, in which the columns `dead` are blank."""
    agent, hub, rng = wire.agents["d"], wire.hub, np.random.default_rng(0)
    features = agent.spec.data.features
    for _ in range(count):
        hub.now += 1
        hub.core.tick(hub.now)
        agent.tick(hub.now)
        if flowing:
            row = np.where(np.isin(features, list(dead)), np.nan, rng.normal(size=len(features)))
            agent.monitor.observe(agent.rows, row.tolist(), None)
            agent.rows += 1
        wire.carry()


def test_dropping_a_feature_closes_its_finding_and_later_ones_are_told():
    wire = Wire(hub := Hub(with_features("a", "b", "c")), "d")
    play(wire, 100), play(wire, 60, dead="c")
    hub.spec = with_features("a", "b")
    hub.restart()
    wire.start("d", wire.agents["d"].checkpoint())
    play(wire, 60, dead="a")
    assert told(hub) == [
        ("open", "d", "missing", "c"),
        ("closed", "d", "missing", "c"),
        ("open", "d", "missing", "a"),
    ]


def test_it_closes_also_on_a_device_that_is_away():
    hub = Hub(with_features("a", "b"))
    Puppet(hub, "d").send(m.Health, findings=[missing("a"), missing("b")])
    hub.spec = with_features("a")
    hub.restart()
    hub.wait(1)
    assert told(hub)[2:] == [("closed", "d", "missing", "b")]


def test_a_misnamed_column_is_no_recovery_and_its_finding_returns_with_the_name():
    wire = Wire(hub := Hub(with_features("a", "b")), "d")
    play(wire, 100), play(wire, 300, dead="b")
    for name in ("misnamed", "b"):
        hub.spec = with_features("a", name)
        hub.restart()
        play(wire, 30, dead="b")
    assert told(hub) == [(state, "d", "missing", "b") for state in ("open", "closed", "open")]
    assert (
        alert_text(hub.events("finding")[1]) == "d: b is no longer in the spec, and is not judged"
    )
    assert "no longer in the spec" in read_findings(hub.store, hub.now)[0]["closed"]["outcome"]


def test_words_that_a_device_chose_reach_nobody_and_block_nothing(caplog):
    hub, start = Hub(), Moment(index=5)
    symptom = Symptom("deviates", "a", "higher")
    deviation = Finding(symptom=symptom, since=start, opened=start, rival="call 555")
    answers = Puppet(hub, "d").send(m.Health, findings=[missing("call 555"), deviation])
    assert read(answers, m.Ack) and told(hub) == [("open", "d", "deviates", "a")]
    assert "555" not in hub.events("finding")[0]["text"] and "call 555" in caplog.text


@pytest.mark.parametrize(
    ("count", "name"), [(60, "s"), (200, "s"), (60, "温" * 500)], ids=["60", "200", "long names"]
)
def test_any_number_of_dead_sensors_is_told_once_and_then_the_input_that_stops(count, name):
    sensors = [f"{name}{n}" for n in range(count)]
    wire = Wire(hub := Hub(with_features("alive", *sensors)), "d")
    rng = np.random.default_rng(1)
    play(wire, 40)
    wire.hold = lambda sent: sent.topic.endswith(("/health", "/ack")) and rng.random() < 0.3
    play(wire, 40, dead=sensors), play(wire, 300, flowing=False)
    expected = [("d", "input_stopped", None), *(("d", "missing", one) for one in sensors)]
    assert sorted(told(hub)) == sorted(("open", *one) for one in expected)
    wire.release()
    play(wire, 20)
    assert sorted(told(hub)[count + 1 :]) == sorted(("closed", *one) for one in expected)


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("left", [False, True], ids=["members", "after a drift"])
def test_each_cluster_has_its_own_finding_for_one_column(restart, left):
    hub = Hub()
    first, second = hub.cluster_of(*"abc"), hub.cluster_of(*"xyz", value=0.5)
    hub.wait(1, *first, *second)
    for puppet in first + second:
        puppet.send(m.Health)
    for puppet in first:
        puppet.send(m.Health, findings=[missing("a")])
    hub.wait(10, *first, *second)
    if restart:
        hub.restart()
    for puppet in second:
        if left:
            puppet.drift()
        puppet.send(m.Health, findings=[missing("a")])
    hub.wait(10, *first, *second)
    one, two = hub.events("finding")
    assert (one["cluster"], one["devices"]) == (1, list("abc"))
    assert two["cluster"] == (None if left else 2) and set("xyz") <= set(two["devices"])
    for cluster in (first, second):
        for puppet in cluster:
            puppet.send(m.Health)
    closed = [(e["state"], e["finding"]) for e in hub.events("finding")[2:]]
    assert closed == [("closed", one["finding"]), ("closed", two["finding"])]


def test_findings_that_came_one_by_one_are_not_the_fleets():
    hub = Hub()
    puppets = hub.cluster_of(*"abcd")
    for puppet in puppets:
        puppet.send(m.Health)
    for puppet in puppets:
        puppet.send(m.Health, findings=[missing("a")])
        hub.wait(60, *puppets)
    assert told(hub) == [("open", name, "missing", "a") for name in "abcd"]
    assert hub.events("finding")[-1]["peers"] == {"polled": 3, "showing": [*"abc"]}
