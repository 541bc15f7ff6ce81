"""A cluster's network follows the fleet's scaling, which no single member can capture.

tests/protocol/test_fleet_scaling.py has the scaling's own cases.
"""

import numpy as np
import pytest

from tests.protocol.kit import Hub, Wire, make_spec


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
    assert 0.2 < scale(wire.hub) < 1.2
    assert not [event for event in wire.hub.events("drift") if event["device"] in rest]


@pytest.mark.parametrize(("jitter", "movers"), [(0, 1), (0, 4), (0.01, 2), (0.01, 4)])
def test_a_cluster_that_was_founded_while_parked_gets_its_scaling_once_it_moves(jitter, movers):
    """The others stay parked, and go on logging: a sum needs three with new rows."""

    def parked(rng):
        return rng.normal(0, [1, jitter])

    wire, names = fleet("global", 4, parked)
    for _ in range(10):
        wire.feed(70, *names[:movers], x=lambda rng: rng.normal([0, 50], [1, 20]))
        wire.feed(70, "nobody", *names[movers:], x=parked)
    assert 12 < scale(wire.hub) < 40
