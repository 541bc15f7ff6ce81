"""What the coordinator makes of notes, idle peers, sizes and moves, from scripted devices."""

import pytest

from driftbus_coordinator.core.findings import unjudged
from driftbus_coordinator.core.notes import BURST, INTERVAL
from driftbus_coordinator.core.records import HEALTH, NAMES, DeviceFindings
from driftbus_shared import messages as m
from driftbus_shared.finding_events import pair
from driftbus_shared.findings import Finding, Moment, Symptom
from tests.protocol.kit import Hub, Puppet, read


def odd(trend="higher", column="a", since=900, kind="deviates", **fields):
    moments = {"since": Moment(index=since, time=1.0), "opened": Moment(index=since + 100, ago=2)}
    return Finding(symptom=Symptom(kind, column, trend), **moments | fields)


def test_a_note_is_published_once_through_repeats_restarts_and_rewinds():
    hub, brief = Hub(), odd("lower", size=2.345, closed=Moment(index=1000, time=2.0))
    device = Puppet(hub, "d")
    assert read(device.send(m.Health, notes=[brief]), m.Ack)
    hub.receive(device.last)
    device.send(m.Health, notes=[brief.model_copy(update={"opened": Moment(index=1000, ago=9)})])
    hub.restart()
    device = Puppet(hub, "d", boot=2)
    device.send(m.Health, notes=[brief])
    device.hello(rewind=m.Rewind(index=1001, spent=0))
    device.send(m.Health, notes=[brief, odd(since=950)])
    first, second = hub.events("note")
    assert (first["size"], first["index"], first["since_index"]) == (-2.3, 1000, 900)
    assert first["text"].startswith("a was briefly lower than expected")
    assert second["since_index"] == 950 and not hub.events("finding")
    Puppet(hub, "d", boot=3, stream=5).send(m.Health, notes=[brief])
    assert len(hub.events("note")) == 3, "after a fresh start, the same indices are other samples"


def test_a_flood_of_notes_is_bounded_and_logged_and_holds_up_no_finding(caplog):
    hub = Hub()
    device = Puppet(hub, "d")
    for first in range(0, 640, 64):
        device.send(m.Health, notes=[odd(since=first + n) for n in range(64)], findings=[odd()])
    assert len(hub.events("note")) == BURST and "has sent too many" in caplog.text
    assert len(hub.events("finding")) == 1
    hub.wait(INTERVAL, device)
    device.send(m.Health, notes=[odd(since=5000), odd(column="not in the spec")])
    assert len(hub.events("note")) == BURST + 1


def test_wear_a_new_value_and_an_unclear_cause_are_worded_with_advice_to_fit():
    hub = Hub()
    findings = [odd("drifting", size=3), odd(column="b", rival="y", size=1.5)]
    notes = [odd("new", value="eco\n"), odd("new", value="sport"), odd("new", "b")]
    Puppet(hub, "d").send(m.Health, findings=findings, notes=notes)
    wear, unclear = pair(hub.events("finding"))
    assert "wear" in wear.last["text"] and "inspected" in wear.advice and wear.last["size"] == 3
    assert unclear.last["text"].endswith("the cause cannot be told: it may be b or y")
    assert "Compare the columns" in unclear.advice
    assert [note["text"] for note in hub.events("note")] == [
        "a had the new value 'eco\\n'",
        "a had the new value 'sport'",
        "b moved for the first time",
    ]


def test_all_columns_are_young_until_the_first_report_and_then_as_reported():
    hub = Hub()
    device = Puppet(hub, "d")
    assert unjudged(hub.core.fleet, "d") == dict.fromkeys("aby", "young")
    device.send(m.Health, unjudged={"b": "constant", "not in the spec": "unread"})
    hub.restart()
    assert unjudged(hub.core.fleet, "d") == {"b": "constant"}
    device.send(m.Health)
    assert unjudged(hub.core.fleet, "d") == {}


@pytest.mark.parametrize(
    ("finding", "showing", "idle", "owner"),
    [
        (odd(), "bcde", "", None),
        (odd(), "bcde", "bcde", "a"),
        (odd(), "bc", "", "a"),
        (odd(), "bc", "defg", None),
        (odd(None, None, kind="input_stopped"), "bcde", "bcde", None),
    ],
    ids=["most", "most but idle", "few", "all that are at work", "stopped together"],
)
def test_an_idle_peer_has_no_vote(finding, showing, idle, owner):
    hub = Hub()
    first, *peers = hub.cluster_of(*"abcdefg")
    for puppet in peers:
        puppet.send(m.Health)
    first.send(m.Health, findings=[finding])
    for puppet in peers:
        signs = [finding.symptom] * (puppet.name in showing)
        puppet.send(m.Health, signs=signs, idle=puppet.name in idle)
    hub.wait(10, first, *peers)
    assert [event["device"] for event in hub.events("finding")] == [owner]


@pytest.fixture
def trucks():
    """`truck` is in cluster 1, and one other device in cluster 2."""
    hub = Hub()
    truck, _ = hub.cluster_of("truck", "empty")
    hub.cluster_of("full", value=0.5)
    hub.core.fleet.put(NAMES, "2", {"name": "loaded", "alert": False})
    return hub, truck


def move(truck, cluster, index):
    truck.index = index
    truck.drift()
    truck.join(cluster) if cluster else truck.found(0.9)


def seen(hub):
    hub.wait(hub.spec.rounds.heartbeat + 1)
    (view,) = pair(hub.events("finding", "explained"))
    return view


@pytest.mark.parametrize("moved_first", [True, False])
def test_a_device_that_has_moved_behaves_like_its_new_cluster(trucks, moved_first):
    hub, truck = trucks
    if moved_first:
        move(truck, 2, 880)
        hub.restart()
    truck.send(m.Health, findings=[odd(rival="b")])
    if not moved_first:
        assert "like" not in seen(hub).last
        move(truck, 2, 1400)
    view = seen(hub)
    assert view.last["text"].endswith("expected; the device behaves like cluster 2 (loaded)")
    assert "load or a setting" in view.advice
    truck.send(m.Health)
    assert [(e["state"], e.get("like")) for e in hub.events("finding")] == [
        ("open", 2 if moved_first else None),
        ("closed", 2),
    ]
    assert len(hub.events("explained")) == (not moved_first)


@pytest.mark.parametrize(
    ("finding", "moves"),
    [
        (odd(), [(2, 300)]),
        (odd(), [(1, 1200)]),
        (odd(), [(2, 1200), (1, 1500)]),
        (odd(since=0), []),
        (odd(None, kind="stuck"), [(2, 1200)]),
    ],
    ids=["long before", "to the same", "and back", "its first cluster", "no deviation"],
)
def test_other_moves_explain_nothing(trucks, finding, moves):
    hub, truck = trucks
    truck.send(m.Health, findings=[finding])
    for cluster, index in moves:
        move(truck, cluster, index)
        seen(hub)
    assert "like" not in seen(hub).last["text"] and "Check the a sensor" in seen(hub).advice


def test_a_founded_cluster_explains_once_another_device_has_shared_it(trucks):
    hub, truck = trucks
    truck.send(m.Health, findings=[odd()])
    move(truck, None, 1200)
    assert "like" not in seen(hub).last
    (other := Puppet(hub, "other")).join(3)
    assert seen(hub).last["like"] == 3
    other.join(1)
    assert seen(hub).last["like"] == 3


def test_a_stored_faint_finding_is_dropped_unless_the_fleets_finding_stands_for_it():
    faint = odd().model_dump(mode="json") | {"faint": True}
    stored = HEALTH.from_json({"entries": [{"finding": faint, "number": n} for n in (None, 7)]})
    assert isinstance(stored, DeviceFindings) and [e.number for e in stored.entries] == [7]
