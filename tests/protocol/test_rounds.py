"""Rounds, as a coordinator runs them with scripted devices."""

import gc

import numpy as np
import pytest

from driftbus_shared import messages as m
from tests.protocol.kit import TOPICS, Hub, Puppet, make_spec, read


def test_fedavg_weighs_updates_by_their_samples():
    hub = Hub()
    a, b = hub.cluster_of("a", "b", value=1.0)
    (call,) = read(a.request(), m.Collect)
    assert (call.cluster, call.round, call.base) == (1, 1, 0)
    assert not a.update(0.4, count=150)
    version = read(b.update(0.8, count=50), m.Version)[0]
    assert version.version == 1
    assert version.model.weights["w0"] == pytest.approx(1 + (150 * 0.4 + 50 * 0.8) / 200)
    assert hub.events("aggregation")[-1]["contributions"] == [
        {"device": "a", "first": 100, "last": 249, "count": 150},
        {"device": "b", "first": 0, "last": 49, "count": 50},
    ]


def test_an_update_may_list_its_tensors_in_any_order():
    hub = Hub()
    (a,) = hub.cluster_of("a", value=0.0)
    shapes = reversed(hub.spec.shapes.items())
    delta = {n: np.arange(np.prod(s), dtype=np.float32).reshape(s) + len(s) for n, s in shapes}
    a.request(), a.update(0.0, delta=delta)
    for name, tensor in hub.state.clusters[1].model.weights.items():
        assert np.array_equal(tensor, delta[name])


def test_a_held_update_is_one_object_to_the_garbage_collector():
    hub = Hub()
    a, _ = hub.cluster_of("a", "b")
    a.request(), a.update(0.5, loss=0.1)
    gc.collect(), gc.collect()
    offer = hub.state.clusters[1].round.updates["a"]
    assert offer.scores
    assert list(filter(gc.is_tracked, gc.get_referents(offer))) == [offer.state, type(offer)]


def test_the_median_gives_each_device_one_vote():
    hub = Hub(aggregator="median")
    a, b, c = hub.cluster_of("a", "b", "c")
    a.request()
    a.update(0.1, count=200), b.update(0.2, count=30), c.update(0.35, count=30)
    assert hub.weight() == pytest.approx(0.2)


@pytest.mark.parametrize(("silent", "seconds", "repeats"), [("b", 3, 1), ("bc", 7.75, 4)])
def test_the_silent_are_called_again_and_if_they_are_most_until_the_deadline(
    silent, seconds, repeats
):
    hub = Hub()
    a, *_ = hub.cluster_of("a", *silent)
    a.request(), a.update(0.5)
    calls = [p.topic for p in hub.wait(seconds) if p.topic.endswith("collect")]
    assert calls == [TOPICS.down(name, "collect") for name in silent] * repeats
    assert hub.state.clusters[1].version == 0
    hub.wait(0.25)
    assert hub.weight() == 0.5
    assert [part["device"] for part in hub.events("aggregation")[-1]["contributions"]] == ["a"]


def test_a_member_that_missed_a_round_is_not_waited_for_until_it_is_heard():
    hub = Hub()
    a, b = hub.cluster_of("a", "b")
    a.request(), a.update(0.5), hub.wait(8)
    hub.play_round({a: 0.5})
    assert hub.state.clusters[1].version == 2
    hub.wait(1, b), hub.play_round({a: 0.5})
    assert hub.state.clusters[1].round.silent == {"b"}


def test_an_offline_member_ends_the_wait():
    hub = Hub()
    a, b = hub.cluster_of("a", "b")
    a.request(), a.update(0.5), b.send(m.Offline), hub.wait(0.25)
    assert hub.weight() == 0.5


def test_an_empty_round_makes_no_version():
    hub = Hub()
    a, b = hub.cluster_of("a", "b")
    a.request(), a.abstain(), b.abstain()
    assert hub.state.clusters[1].round is None and hub.state.clusters[1].version == 0


def test_requests_join_the_open_round_and_the_next_keeps_its_distance():
    hub = Hub(make_spec(rounds={"samples": 100, "min_interval": 5}))
    a, b = hub.cluster_of("a", "b")
    assert read(a.request(), m.Collect) and not b.request()
    a.update(0.1), b.update(0.1)
    assert not a.request() and not read(hub.wait(4.75), m.Collect)
    assert [call.round for call in read(hub.wait(0.25), m.Collect)] == [2]


def test_clusters_do_not_wait_for_each_other():
    hub = Hub()
    a, _silent = hub.cluster_of("a", "silent")
    c = Puppet(hub, "c")
    c.found(1.0), a.request(), a.update(0.5)
    for _ in range(3):
        hub.play_round({c: 0.25})
    assert hub.state.clusters[1].round and hub.weight(1) == 0 and hub.weight(2) == 1.75


def test_a_repeated_update_counts_once_and_is_told_so():
    hub = Hub()
    a, b = hub.cluster_of("a", "b")
    a.request(), a.update(0.25), hub.receive(a.last), b.update(0.5)
    assert hub.weight() == 0.375
    hub.wait(1), b.request()
    (receipt,) = read(hub.receive(a.last), m.Receipt)
    assert receipt.counted and not hub.state.clusters[1].round.updates


@pytest.mark.parametrize(
    ("fields", "why"),
    [
        ({"base": 5}, "another version"),
        ({"round": 9}, "over"),
        ({"span": m.Span(first=99, last=198, count=100)}, "counted before"),
    ],
)
def test_an_update_counts_only_for_its_round_its_base_and_new_samples(fields, why):
    hub = Hub()
    (a,) = hub.cluster_of("a")
    a.request()
    (receipt,) = read(a.update(0.5, **fields), m.Receipt)
    assert not receipt.counted and why in receipt.detail and hub.weight() == 0


def test_an_update_does_not_count_in_a_cluster_that_the_device_is_not_in():
    hub = Hub()
    (a,), b = hub.cluster_of("a"), Puppet(hub, "b")
    b.found(), a.request()
    assert not read(b.update(9.0, cluster=1), m.Receipt)[0].counted
    a.update(0.5)
    assert (hub.weight(1), hub.weight(2)) == (0.5, 0)


def test_a_drift_withdraws_the_update_that_is_waiting():
    hub = Hub()
    a, b = hub.cluster_of("a", "b")
    a.request(), a.update(0.75), a.drift(), b.update(0.5)
    assert hub.weight() == 0.5


def test_a_member_that_is_behind_gets_the_versions_number_instead_of_a_round():
    hub = Hub()
    (a,) = hub.cluster_of("a")
    hub.play_round({a: 0.5}), hub.wait(1)
    answer = a.send(m.Request, cluster=1, version=0)
    assert [listing.versions for listing in read(answer, m.Listing)] == [((1, 1),)]
    assert len(answer) == 1, "the model may still be on its way"


def test_the_library_is_refreshed_at_doublings_and_then_by_the_clock():
    hub = Hub()
    (a,) = hub.cluster_of("a")
    for _ in range(20):
        hub.play_round({a: 0.01})
    hub.wait(900)
    shelved = read([p for p in hub.published if "/library/" in p.topic], m.Version)
    assert [version.version for version in shelved] == [0, 1, 2, 4, 8, 16, 20]


def test_a_member_that_answers_late_is_slow_until_it_answers_in_time_also_over_a_restart():
    hub = Hub()
    a, b = hub.cluster_of("a", "b")
    a.request(), a.update(0.5), hub.wait(4)
    assert read(b.abstain(), m.Receipt)[0].patience == pytest.approx(0.8)
    hub.wait(61, a, b), hub.restart()
    hub.play_round({a: 0.5})
    assert hub.weight() == 1 and hub.state.devices["b"].slow
    b.abstain()
    hub.play_round({a: 0.5})
    assert hub.state.clusters[1].round.silent == {"b"}
