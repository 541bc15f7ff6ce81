"""A device whose agent speaks another version of the protocol."""

import msgpack
import pytest

from driftbus_coordinator.alerts.conditions import conditions
from driftbus_coordinator.alerts.settings import AlertSettings
from driftbus_coordinator.observe.status import describe_device
from driftbus_shared import messages as m
from driftbus_shared.codec import PROTOCOL
from driftbus_shared.topics import Publication
from tests.protocol.kit import TOPICS, Hub, Puppet


def say(hub, name, kind, version=PROTOCOL - 1):
    return hub.receive(Publication(TOPICS.up(name, kind.kind), msgpack.packb({"v": version})))


def condition(hub, name):
    return describe_device(hub.state.devices[name], hub.core.fleet)["condition"]


@pytest.mark.parametrize(("step", "older"), [(-1, "the agent"), (1, "the coordinator")])
def test_the_older_side_is_named_in_an_alert_that_outlasts_a_restart(step, older):
    hub = Hub()
    say(hub, "d", m.Hello, PROTOCOL + step)
    hub.restart()
    (found,) = conditions(hub.core.fleet)
    assert found.text == f"it cannot report or share until {older} is upgraded"
    assert AlertSettings().wants(found.kind, "d") and condition(hub, "d") == "needs_upgrade"


def test_it_keeps_its_place_and_no_round_waits_for_it():
    hub = Hub()
    a, b = hub.cluster_of("a", "b")
    assert not say(hub, "b", m.Heartbeat)
    hub.play_round({a: 0.5})
    assert hub.weight() == 0.5 and b.cluster == 1
    say(hub, "b", m.Offline)
    assert condition(hub, "b") == "offline"


def test_the_upgrade_ends_it_though_the_old_agents_will_comes_late():
    hub = Hub()
    say(hub, "d", m.Hello)
    Puppet(hub, "d").found()
    say(hub, "d", m.Offline)
    assert condition(hub, "d") == "member" and not list(conditions(hub.core.fleet))


def test_it_cannot_overfill_the_fleet():
    hub = Hub(max_devices=1)
    say(hub, "d", m.Hello), say(hub, "e", m.Hello)
    assert list(hub.state.devices) == ["d"]
