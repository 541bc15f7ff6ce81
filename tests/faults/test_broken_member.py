"""A cluster's scaling follows its members, but no single one of them."""

import numpy as np
import pytest

from driftbus_shared import messages as m
from tests.protocol.kit import Hub, Wire, make_spec, moments


def healthy(rng):
    return rng.normal(3.6, 0.3, 2)


def broken(rng):
    return np.array([rng.normal(3.6, 0.3), 65535 if rng.random() < 0.1 else rng.normal(3.6, 0.3)])


def fleet(policy, size, x):
    names = [f"d{number}" for number in range(size)]
    wire = Wire(Hub(make_spec(policy={"name": policy})), *names)
    wire.feed(600, x=x)
    return wire, names


def scale(hub):
    return hub.state.clusters[1].model.scaling.scale[1]


@pytest.mark.parametrize(("policy", "size"), [("guarded", 4), ("global", 4), ("global", 2)])
def test_a_member_that_sends_65535_while_the_rest_are_parked_does_bounded_harm(policy, size):
    wire, (culprit, *rest) = fleet(policy, size, healthy)
    before = wire.hub.state.clusters[1].version
    wire.feed(3000, culprit, x=broken, rule=lambda x: x[0] > min(x[1], 3.6 + (x[1] < 9) * 9))
    assert wire.hub.state.clusters[1].version > before + 10
    assert 0.2 < scale(wire.hub) < 1.2
    wire.feed(400, *rest, x=healthy)
    assert not [event for event in wire.hub.events("drift") if event["device"] in rest]


@pytest.mark.parametrize("size", [2, 3, 4])
@pytest.mark.parametrize(
    ("mean", "variance"), [(6553, 4e8), (65535, 0), (65535, 1), (-65535, 1), (0, 1e-6), (0, 0)]
)
def test_no_number_of_rounds_alone_lets_one_member_widen_shift_or_narrow_it(size, mean, variance):
    hub = Hub()
    culprit, *rest = members = hub.cluster_of(*(f"d{number}" for number in range(size)))
    hub.play_round(dict.fromkeys(members, 0.0))
    hub.wait(80, *members)
    for round in range(40):
        if round == 20:
            hub.restart()
            for member in members:
                member.hello()
            hub.wait(80, *members)
        hub.play_round({culprit: 0.0}, moments=moments(mean, variance, count=10**6))
        for member in rest:
            member.send(m.Abstain, cluster=1, round=hub.state.clusters[1].rounds, idle=True)
    assert hub.state.clusters[1].version > 35
    assert 0.2 < scale(hub) < 10 and abs(hub.state.clusters[1].model.scaling.mean[1]) < 10


@pytest.mark.parametrize(("size", "culprits"), [(5, 1), (7, 1), (15, 3)])
def test_a_fifth_of_a_larger_cluster_does_not_move_it_at_all(size, culprits):
    hub = Hub()
    members = hub.cluster_of(*(f"d{number}" for number in range(size)))
    members[0].request()
    for number, member in enumerate(members):
        member.update(0.0, moments=moments(1000, 1e6) if number < culprits else moments())
    cluster = hub.state.clusters[1]
    assert cluster.version == 1
    assert cluster.moments.mean == pytest.approx(0) and cluster.moments.variance == pytest.approx(1)


@pytest.mark.parametrize(("jitter", "movers"), [(0, 1), (0, 4), (0.01, 2), (0.01, 4)])
def test_a_fleet_that_was_founded_while_parked_gets_its_scaling_once_it_moves(jitter, movers):
    """The vehicles go out one at a time, so no round holds two that move."""
    wire, names = fleet("global", 4, lambda rng: rng.normal(0, [1, jitter]))
    wire.feed(700, "nobody")
    for name in names[:movers]:
        wire.feed(1400, name, x=lambda rng: rng.normal([0, 50], [1, 20]))
    assert 12 < scale(wire.hub) < 40
