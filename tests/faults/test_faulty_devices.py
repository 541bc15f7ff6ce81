"""The limits on what one device can do to the rest."""

import numpy as np
import pytest

from driftbus_shared import messages as m
from tests.protocol.kit import Hub, Puppet, filled, flat_model, make_spec, read

SPEC = make_spec()


@pytest.mark.parametrize(
    ("fields", "why"),
    [
        ({"delta": filled(SPEC, np.nan)}, "not finite"),
        ({"delta": filled(SPEC, -np.inf)}, "not finite"),
        ({"delta": filled(SPEC, 1e20)}, "beyond"),
        ({"delta": filled(SPEC, 0) | {"w0": np.zeros((4, 2), np.float32)}}, "shapes"),
        ({"delta": {}}, "shapes"),
        ({"count": 29}, "fewer than 30"),
        ({"loss": 7.0}, "error rate above 1"),
    ],
)
def test_an_invalid_update_is_refused_and_the_round_goes_on(fields, why):
    hub = Hub()
    a, b = hub.cluster_of("a", "b")
    a.request(), a.update(0.5)
    (refusal,) = read(b.update(0.1, **fields), m.Refusal)
    assert refusal.reason == "invalid" and why in refusal.detail
    assert hub.weight() == 0.5


@pytest.mark.parametrize(
    ("model", "why"),
    [
        (flat_model(SPEC, np.nan), "not finite"),
        (flat_model(SPEC, 1e30), "beyond"),
        (flat_model(SPEC, scale=(1e-300, 1)), "scaling"),
        (flat_model(SPEC, mean=(1e300, 0)), "scaling"),
        (flat_model(SPEC, mean=(0,)), "scaling"),
        (flat_model(SPEC, target_scale=1e300), "scaling"),
        (flat_model(SPEC, limit=1e300), "scaling"),
        (flat_model(SPEC, 1e5, limit=1e29), "overflow"),
    ],
)
def test_a_model_that_could_overflow_founds_nothing(model, why):
    hub = Hub()
    (refusal,) = read(Puppet(hub, "a").found(model=model), m.Refusal)
    assert why in refusal.detail and not hub.state.clusters


def test_a_claimed_count_weighs_as_two_rounds_at_most():
    hub = Hub()
    a, b = hub.cluster_of("a", "b")
    a.request(), a.update(0.3, count=100), b.update(0.6, count=10**12)
    assert hub.weight() == pytest.approx((100 * 0.3 + 200 * 0.6) / 300)
    assert hub.state.clusters[1].samples == 100 + 100 + 200


@pytest.mark.parametrize(("value", "mean"), [(-0.3, 0.0), (-0.6, 0.0), (-50, 0.0), (0.1, 0.2)])
def test_one_device_pulls_no_harder_than_two_ordinary_ones(value, mean):
    hub = Hub()
    a, b, c = hub.cluster_of("a", "b", "c")
    a.request(), a.update(0.3, count=30), b.update(0.3, count=30), c.update(value, count=200)
    assert hub.weight() == pytest.approx(mean, abs=1e-6)


@pytest.mark.parametrize(("settings", "counted"), [({}, -0.2), ({"clip": 0}, -90)])
def test_an_update_is_clipped_to_twice_the_median_length(settings, counted):
    hub = Hub(**settings)
    a, b, c = hub.cluster_of("a", "b", "c")
    hub.play_round({a: 0.1, b: 0.1, c: -90})
    assert hub.weight() == pytest.approx((0.2 + counted) / 3, abs=1e-5)


def test_a_device_cannot_make_versions_alone_while_the_others_are_at_work():
    hub = Hub()
    a, b, c = hub.cluster_of("a", "b", "c")
    hub.play_round({a: 0.25, b: 0.25, c: 0.25})
    hub.play_round({a: 50}), b.abstain()
    assert not read(c.abstain(), m.Receipt)[0].counted and hub.weight() == 0.25
    hub.wait(80, a, b, c)  # They have been parked for a while now.
    hub.play_round({a: 0.5}), b.abstain(), c.abstain()
    assert hub.weight() == 0.75


def test_the_expected_loss_is_the_members_median():
    hub = Hub()
    a, b, c = hub.cluster_of("a", "b", "c")
    a.request(), a.update(0, loss=0.1), b.update(0, loss=0.2), c.update(0, loss=1, count=10**9)
    assert hub.state.clusters[1].loss == hub.store.find(1, 0).loss == 0.2


def test_founding_is_rate_limited_for_each_device():
    hub = Hub(foundings_per_hour=3)
    a = Puppet(hub, "a")
    refusals = [refusal.reason for _ in range(5) for refusal in read(a.found(), m.Refusal)]
    assert refusals == ["busy", "busy"] and len(hub.state.clusters) == 3
    assert read(Puppet(hub, "b").found(), m.Assignment)[0].founded
    hub.wait(1201)
    assert read(a.found(), m.Assignment)[0].founded and read(a.found(), m.Refusal)


def test_a_flood_is_dropped_and_the_others_are_served():
    hub = Hub(messages_per_second=2)
    a, b = Puppet(hub, "a"), Puppet(hub, "b")
    assert sum(bool(a.drift()) for _ in range(100)) == 20 and hub.core.refused.counts["busy"] == 80
    assert b.drift()
    hub.wait(1)
    assert [bool(a.drift()) for _ in range(3)] == [True, True, False]


def test_rounds_are_not_held_up_by_the_rate_limit():
    hub = Hub(make_spec(rounds={"samples": 100, "min_interval": 0}), messages_per_second=1)
    a, b = Puppet(hub, "a"), Puppet(hub, "b")
    a.found(), b.join(1)
    for _ in range(50):
        hub.play_round({a: 0.01, b: 0.01})
    assert hub.state.clusters[1].version == 50


def test_a_full_fleet_makes_room_only_by_forgetting_the_silent():
    hub = Hub(max_devices=2)
    a, _, c = (Puppet(hub, name) for name in "abc")
    assert read(c.welcome, m.Refusal)[0].reason == "busy"
    hub.wait(80, a)
    assert read(c.hello(), m.Assignment) and hub.state.devices.keys() == {"a", "c"}


def test_a_clone_is_reported_once_and_kept_out_while_the_other_lives():
    hub = Hub()
    first, second = Puppet(hub, "a", boot=1), Puppet(hub, "a", boot=2)
    hub.wait(21, second)
    assert [read(first.hello(), m.Refusal)[0].reason for _ in range(2)] == ["cloned", "cloned"]
    assert [event["device"] for event in hub.events("cloned")] == ["a"]
    assert read(second.found(), m.Assignment)[0].founded
    hub.wait(80)
    assert read(first.hello(), m.Assignment)


def test_a_late_hello_from_before_a_restart_is_no_clone():
    hub = Hub()
    before, after = Puppet(hub, "a", boot=1), Puppet(hub, "a", boot=2)
    assert not hub.receive(before.last)
    assert read(after.found(), m.Assignment)[0].founded and not hub.events("cloned")


def test_a_minority_cannot_make_the_first_version_before_the_newcomers_are_ready():
    hub = Hub()
    hasty, *others = (Puppet(hub, name) for name in "abcd")
    hasty.found()
    for puppet in others:
        puppet.join(1)
    hub.play_round({hasty: 5.0})
    for puppet in others:
        puppet.abstain()
    assert hub.state.clusters[1].round is None and hub.state.clusters[1].version == 0
