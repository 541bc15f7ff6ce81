"""Slow lines and vehicles that are offline while they work, on the memory bus."""

from collections import Counter

import numpy as np
import pytest

from driftbus_agent.core.agent import Agent
from driftbus_agent.learning.learners import load_backend
from driftbus_lab.fleet.bus import Line
from driftbus_lab.fleet.memory import MemoryFleet
from driftbus_lab.scenarios import build
from driftbus_shared import messages as m
from tests.protocol.kit import WHY, Hub, Puppet, Wire, make_spec, read
from tests.small_scenario import small


def fleet_of(devices, policy, **changes):
    schedule = {"staggered": {"devices": devices, "order": ["A"]}}
    plan, _ = build(small(schedule=schedule, rounds={}, **changes), policy=policy)
    return MemoryFleet(plan, connect=False)


def counted(fleet):
    samples = Counter()
    for event in fleet.simulation.record.events:
        samples.update({part["device"]: part["count"] for part in event.get("contributions", ())})
    return samples


def drive(fleet, trips, rows):
    """Each vehicle is parked and online for half a minute after each trip."""
    names = list(fleet.simulation.players)
    for _ in range(trips):
        for name in names:
            fleet.disconnect(name)
        for _ in range(rows):
            fleet.step()
        for name in names:
            fleet.connect(name)
            for _ in range(round(30 * fleet.simulation.plan.rate)):
                fleet.step(samples=False)
            fleet.disconnect(name)


@pytest.mark.parametrize("pretrain", [0, 1000], ids=["cold", "initial model"])
@pytest.mark.parametrize("policy", ["guarded", "global"])
def test_vehicles_that_connect_only_while_idle_get_their_samples_counted(policy, pretrain):
    fleet = fleet_of(3, policy, samples=2800, pretrain=pretrain, rate=10.0)
    fleet.connect_all()
    drive(fleet, trips=4, rows=700)
    shares = [counted(fleet)[name] / 2800 for name in fleet.simulation.players]
    print("shares counted:", shares)
    assert min(shares) > 0.9


@pytest.mark.parametrize("answered", [False, True], ids=["before its answer", "just after"])
def test_a_founder_that_drives_off_at_once_loses_no_samples_and_raises_no_alarm(answered):
    wire = Wire(Hub(make_spec(policy={"name": "guarded"})), "founder")
    wire.hold = lambda publication: not answered and wire.hub.events("founded")
    while not wire.hub.events("founded"):
        wire.feed(1)
    wire.offline.add("founder")
    wire.hold = lambda publication: False
    wire.start("other")
    wire.feed(500)
    assert wire.hub.state.clusters[1].version > 0
    assert (wire.agents["founder"].membership.cluster == 1) == answered
    wire.connect("founder")
    wire.feed(100, "other")
    (_, founding), (first, last) = wire.contributions("founder")
    assert first == founding + 1 and last > 480 and not wire.hub.events("drift")


@pytest.mark.parametrize("rate", [30.0, 100.0], ids=["in time", "overrun by versions"])
def test_a_member_on_a_slow_line_counts_and_holds_nobody_up(rate):
    fleet = fleet_of(2, "global", samples=4500, pretrain=0, rate=rate, model={"hidden": [128, 128]})
    fast, slow = fleet.simulation.players
    fleet.bus.lines[slow] = Line(64_000, 0.6)
    fleet.connect_coordinator(), fleet.connect(fast)
    for _ in range(50):
        fleet.step()
    fleet.connect(slow)
    rounds = [event for event in fleet.run().events if "round" in event]
    assert len(rounds) >= 10 and sum(event["seconds"] for event in rounds) < 8
    assert counted(fleet)[slow] > (3000 if rate < 50 else 1000)
    agent = fleet.simulation.players[slow].agent
    assert agent.membership.followed is None and agent.membership.rounds.uncounted is None


def test_a_line_too_slow_for_one_normal_per_heartbeat_gets_each_only_once():
    schedule = {"staggered": {"devices": 3, "order": ["A"]}}
    scenario = small(schedule=schedule, samples=900, rate=4.0, rounds={"heartbeat": 1.0})
    fleet = MemoryFleet(build(scenario, policy="global")[0], connect=False)
    slow, player = next(iter(fleet.simulation.players.items()))
    fleet.bus.lines[slow] = Line(2000, 0.6)
    sent, publish = Counter(), fleet.publish

    def counting(sender, publication):
        if publication.topic.endswith(f"/down/{slow}/normal"):
            sent[publication.payload] += 1
        publish(sender, publication)

    fleet.publish = counting
    fleet.connect_all()
    fleet.run()
    assert player.agent.monitor.fleet_normal and set(sent.values()) == {1}
    assert 8 * min(map(len, sent)) / 2000 > 3


def test_a_lost_normal_is_sent_again_once_it_cannot_be_on_its_way():
    wire = Wire(Hub(), "a", "b")
    wire.feed(600)
    device = Puppet(wire.hub, "c")

    def copies(kind, **fields):
        return len(read(device.send(kind, fleet_normal=0, **fields), m.FleetNormal))

    assert [copies(m.Health), copies(m.Health), copies(m.Heartbeat)] == [1, 0, 0]
    assert [copies(m.Heartbeat, congested=True), copies(m.Heartbeat)] == [0, 1]
    device.hello()
    assert copies(m.Heartbeat) == 1


def test_normals_wait_until_a_rewind_is_answered():
    wire = Wire(Hub(), "a", "b")
    wire.feed(100)
    image = wire.agents["a"].checkpoint()
    wire.feed(600)
    agent = wire.start("a", image)
    wire.hold = lambda publication: publication.topic.endswith("/a/hello")
    wire.hub.core.fleet.send("a", m.Poll(epoch=agent.outbox.epoch))
    wire.carry()
    wire.feed(300)
    assert read(wire.held, m.Hello)[0].rewind
    summand, held = agent.sums.summands["normal"], image.monitor.fleet.serial
    assert agent.monitor.normal_rows(agent.outbox.epoch).new and agent.monitor.fleet_normal == held
    assert [samples.total for samples in summand.news().values()] == [0]
    wire.release()
    wire.feed(2)
    assert all(samples.total for samples in summand.news().values())
    assert agent.monitor.fleet_normal != held


def test_a_report_that_was_long_on_the_line_is_given_time_for_its_answer():
    wire = Wire(Hub())
    agent, reports = wire.start("d"), []
    for second in range(20):
        agent.tick(second, unconfirmed=2 if 0 < second <= 10 else 0)
        reports += [second for _ in read(agent.drain(), m.Health)]
    assert reports[:2] == [0, 10 + wire.hub.spec.rounds.retry]


def restarted_late(wire, name):
    """An agent that has had no tick yet, on a machine that has been up for a day."""
    checkpoint, spec = wire.agents[name].checkpoint(), wire.hub.spec
    wire.hub.now += 86_400
    backend = load_backend("numpy", spec)
    wire.agents[name] = Agent(spec, name, backend, boot=99, checkpoint=checkpoint)
    return wire.agents[name]


def test_work_that_falls_due_before_the_first_tick_has_waited_only_since_then(caplog):
    wire = Wire(Hub(), "d")
    wire.feed(600)
    agent = restarted_late(wire, "d")
    for a, b in np.random.default_rng(0).normal(size=(300, 2)).tolist():
        agent.learn(agent.observe([a, b]), float(a > b))
    agent.tick(wire.hub.now)
    assert agent.membership.rounds.uncounted is None and "has not counted" not in caplog.text
    agent.tick(wire.hub.now + 500)
    assert "has not counted for 500 s" in caplog.text


def test_an_alarm_before_the_first_tick_is_not_dated_to_the_start_of_the_machine():
    wire = Wire(Hub(), "d")
    wire.feed(600)
    agent = restarted_late(wire, "d")
    agent.membership.alarm(agent.rows, WHY)
    agent.tick(wire.hub.now)
    wire.hub.now += 2
    wire.hold = lambda publication: publication.topic.endswith("/drift")
    wire.connect("d")
    assert [drift.ago for drift in read(wire.held, m.Drift)] == [2]
