"""Hellos, moves and foundings, and what is done with messages that make no sense."""

import logging

import pytest

from driftbus_coordinator.core.checks import largest_message
from driftbus_shared import codec
from driftbus_shared import messages as m
from driftbus_shared.topics import Publication
from tests.protocol.kit import TOPICS, WHY, Hub, Puppet, flat_model, make_spec, read


def test_founding_is_serialised():
    hub = Hub()
    a, b = Puppet(hub, "a"), Puppet(hub, "b")
    assert read(a.found(tested=()), m.Assignment)[0].founded
    (answer,) = read(b.found(tested=()), m.Assignment)
    assert (answer.founded, answer.current, answer.untested) == (False, None, (1,))
    assert read(b.found(tested=(1,)), m.Assignment)[0].current.cluster == 2
    assert [(e["cluster"], e["version"]) for e in hub.events("aggregation")] == [(1, 0), (2, 0)]


def test_at_the_cluster_limit_a_founder_joins_the_best():
    hub = Hub(max_clusters=2)
    Puppet(hub, "a").found(), Puppet(hub, "b").found()
    (answer,) = read(Puppet(hub, "c").found(best=2), m.Assignment)
    assert not answer.founded and answer.current.cluster == 2
    assert hub.events("joined")[0]["reason"]["test"] == "cluster limit"


def test_an_initial_model_is_the_first_cluster():
    hub = Hub(initial=flat_model(make_spec(), 0.5))
    (answer,) = read(Puppet(hub, "a").welcome, m.Assignment)
    assert answer.current.cluster == 1 and hub.weight() == 0.5


@pytest.mark.parametrize(
    "act",
    [
        Puppet.hello,
        Puppet.found,
        Puppet.drift,
        lambda puppet: puppet.join(1),
        lambda puppet: puppet.send(m.Stable, index=1, reason=WHY),
        lambda puppet: puppet.send(m.Fetch),
    ],
    ids=["hello", "found", "drift", "join", "stable", "fetch"],
)
@pytest.mark.parametrize("restart", [False, True])
def test_a_repeated_message_gets_the_same_answer_and_does_nothing(act, restart):
    def answers(publications):
        decoded = (codec.decode(p.payload, codec.kind_on(TOPICS, p.topic)) for p in publications)
        return [
            message.model_dump_json(
                exclude={"catalog": {"serial"}, "model": True, "current": {"model"}}
            )
            for message in decoded
        ]

    hub = Hub()
    hub.cluster_of("founder")
    a = Puppet(hub, "a")
    first = [p for p in act(a) if "/down/" in p.topic]
    if restart:
        hub.restart()
    assert first and answers(hub.receive(a.last)) == answers(first)


def test_an_overtaken_move_is_ignored():
    hub = Hub()
    (a,) = hub.cluster_of("a")
    drift = a.make(m.Drift, index=5, reason=WHY)
    a.join(1), hub.receive(drift)
    assert a.cluster == 1 and len(hub.events("drift")) == 1


def test_membership_lapses_after_silence_and_returns_with_any_message():
    hub = Hub()
    a, b = hub.cluster_of("a", "b")
    hub.wait(80, a)
    assert [event["device"] for event in hub.events("offline")] == ["b"]
    b.request()
    assert hub.state.devices["b"].online and b.cluster == 1


def test_a_heartbeat_repairs_a_lost_catalog_and_a_lost_version():
    hub = Hub()
    (a,) = hub.cluster_of("a")
    hub.play_round({a: 0.5})
    answer = a.send(m.Heartbeat, cluster=1, version=0, catalog=0)
    assert read(answer, m.Catalog)[0].clusters == (1,)
    assert read(answer, m.Listing)[0].versions == ((1, 1),)
    assert not read(answer, m.Version), "the first copy may still be on its way"


@pytest.mark.parametrize("fields", [{"epoch": 8}, {"boot": 2}])
def test_another_epoch_or_boot_must_say_hello_first(fields):
    hub = Hub()
    (a,) = hub.cluster_of("a")
    (refusal,) = read(a.send(m.Drift, index=1, reason=WHY, **fields), m.Refusal)
    assert refusal.reason == "stranger" and a.cluster == 1


def test_bad_messages_are_counted_logged_and_dropped(caplog):
    hub = Hub()
    (a,) = hub.cluster_of("a")
    drift = a.make(m.Drift, index=1, reason=WHY)
    bad = {
        "malformed": drift._replace(payload=b"\xc1"),
        "oversized": drift._replace(payload=bytes(largest_message(hub.spec) + 1)),
        "misaddressed": drift._replace(topic=TOPICS.up("a/x", "drift")),
        "retained": drift._replace(retain=True),
    }
    with caplog.at_level(logging.WARNING):
        for _ in range(3):
            assert not any(hub.receive(publication) for publication in bad.values())
    assert hub.core.refused.counts == dict.fromkeys(bad, 3)
    assert all(caplog.text.count(f"({reason},") == 2 for reason in bad)
    assert a.cluster == 1 and hub.receive(drift) and a.cluster is None


def test_the_retained_models_of_dead_clusters_are_cleared():
    hub = Hub()
    hub.cluster_of("a")
    assert not hub.receive(Publication(TOPICS.library(1), b"live", retain=True))
    assert set(hub.receive(Publication(TOPICS.library(9), b"dead", retain=True))) == {
        Publication(TOPICS.library(9), b"", retain=True),
        Publication(TOPICS.cluster(9, "model"), b"", retain=True),
    }
