"""Masked sums between real cores, with a kind whose sums show whose samples they hold."""

import random
from collections import Counter

import pytest

from driftbus_coordinator.core.records import (
    ENROLMENTS,
    QUARANTINED,
    SUM_GROUPS,
    Enrolment,
    Remark,
)
from driftbus_coordinator.observe.status_text import _waiting_sum
from driftbus_coordinator.observe.waiting_sums import waiting_sums
from driftbus_coordinator.storage import backup
from driftbus_lab.fleet.bus import Line
from driftbus_lab.fleet.memory import MemoryFleet
from driftbus_lab.scenarios import build
from driftbus_shared import codec, masks
from driftbus_shared import messages as m
from driftbus_shared.masked_sums import MAX_PART, Recipe, Samples, Subject
from driftbus_shared.topics import Publication
from tests.protocol.kit import SPEC, TOPICS, Puppet, make_spec, read
from tests.protocol.sums_kit import SUBJECT, Collector, CountingFleet, CountingHub, SampleCounter
from tests.small_scenario import small


def ending(*ends):
    return lambda publication: publication.topic.endswith(ends)


def stalled(devices, *ends, count=10):
    """A fleet whose first generation waits for these messages."""
    fleet = CountingFleet(devices)
    fleet.hold = ending(*ends)
    fleet.give(count)
    fleet.wait(0.5)
    assert fleet.held and not fleet.sums
    return fleet


def status(fleet):
    core = fleet.hub.core
    return [_waiting_sum(waiting) for waiting in waiting_sums(core.fleet, core.sums)]


def test_a_sum_opens_in_one_tick_once_the_group_has_thirty_new_samples():
    fleet = CountingFleet(4)
    fleet.give(7)
    fleet.wait(5)
    assert fleet.sums == [] and status(fleet) == [
        "the shared model waits for 30 samples, and has 28"
    ]
    fleet.give(2, "d3")
    fleet.wait(0.5)
    assert fleet.sums == [{"d0": 7, "d1": 7, "d2": 7, "d3": 9}]
    fleet.give(7)
    fleet.wait(60)
    assert len(fleet.sums) == 1 and status(fleet) == []


def test_a_large_fleet_is_split_into_like_groups_of_one_generation():
    fleet = CountingFleet(70)
    fleet.give(1)
    fleet.wait(0.5)
    assert len(fleet.hub.collector.generations) == 1
    assert [len(one) for one in fleet.sums] == [35, 35]


def test_a_member_that_goes_offline_costs_one_retry_and_its_part_stays_closed():
    fleet = stalled(4, "d3/part")
    fleet.leave("d3")
    fleet.wait(0.5)
    assert fleet.sums == [{"d0": 10, "d1": 10, "d2": 10}]
    fleet.release()
    first, second = {(i.group, i.generation): None for i in read(fleet.sent, m.Invitation)}
    assert first[1] == second[1]
    assert {reveal.group for reveal in read(fleet.sent, m.Reveal)} == {second[0]}
    assert fleet.counters["d3"].used == 0


@pytest.mark.parametrize("silent", ["d4/part", "d4/reveal"])
def test_a_member_that_is_online_and_never_answers_is_invited_ever_less_often(silent):
    fleet = stalled(5, silent)
    for _ in range(60):
        fleet.give(10)
        fleet.wait(20, step=2)
    sent = [p for p in fleet.sent if p.topic.endswith("d4/invitation")]
    assert len(fleet.sums) > 15 and len(sent) <= 5
    assert all("d4" not in one for one in fleet.sums)


def test_one_outage_is_one_miss_however_many_sums_it_lets_down():
    fleet, counters = CountingFleet(4), []
    for kind in ("scaling", "target", "normal", "model"):
        fleet.hub.core.sums.summations[kind] = fleet.hub.collector
        for place, agent in enumerate(fleet.agents.values()):
            agent.sums.summands[kind] = SampleCounter(place, Subject(kind, 0))
            counters.append(agent.sums.summands[kind])
    for hold in (ending("d3/part"), lambda publication: False):
        fleet.hold = hold
        for counter in counters:
            counter.total += 20
        fleet.wait(60)
    assert ["d3" in one for one in fleet.sums] == 4 * [False] + 4 * [True]


def test_once_seeds_were_asked_for_the_others_wait_for_a_fresh_recipe_and_new_samples():
    fleet = stalled(4, "d3/reveal")
    fleet.leave("d3")
    fleet.wait(120)
    assert fleet.sums == [] and status(fleet) == ["the shared model waits for an answer from d3"]
    fleet.give(10, "d0", "d1", "d2")
    fleet.wait(5)
    fleet.release()
    assert fleet.sums == [{"d0": 20, "d1": 20, "d2": 20}]
    assert len({(i.generation, i.recipe.seed) for i in read(fleet.sent, m.Invitation)}) == 2


def test_a_member_with_nothing_to_add_does_not_count_as_one_of_three():
    fleet = CountingFleet(3)
    fleet.counters["d2"].empty = True
    fleet.give(50)
    fleet.wait(60)
    assert not read(fleet.sent, m.AllIn) and len(read(fleet.sent, m.Part)) == 3
    assert status(fleet) == ["the shared model waits for 3 devices with samples, and has 2"]


def invite(fleet, name, keys, group=90, generation=90, **recipe):
    invitation = m.Invitation(
        epoch=fleet.hub.state.epoch,
        subject=SUBJECT,
        group=group,
        generation=generation,
        keys=keys,
        recipe=Recipe(length=8, bits=32, bound=1000.0, **recipe),
    )
    agent = fleet.agents[name]
    agent.receive(TOPICS.down(name, "invitation"), codec.encode(invitation), fleet.hub.now)
    assert not agent.failed.counts
    return agent.drain()


def test_a_device_itself_refuses_what_would_give_its_part_away():
    fleet = CountingFleet(3)
    fleet.give(10)
    fleet.wait(0.5)
    (first, *_) = read(fleet.sent, m.Invitation)
    own, other, _ = keys = first.keys
    refused = [
        invite(fleet, "d0", (own, other)),
        invite(fleet, "d0", (own, other, other)),
        invite(fleet, "d0", (own, other, bytes(32))),
        invite(fleet, "d0", keys[1:] * 2),
        invite(fleet, "d0", keys, generation=first.generation),
    ]
    assert [[d.reason for d in read(sent, m.Decline)] for sent in refused] == [["refused"]] * 5
    assert not any(read(sent, m.Part) for sent in refused)
    (alone,) = read(invite(fleet, "d0", (own,), alone=True), m.Part)
    assert alone.samples == (0, 0)


def test_a_later_invitation_wipes_the_seed_of_an_earlier_part():
    fleet = stalled(3, "d0/all_in")
    invite(fleet, "d0", read(fleet.sent, m.Invitation)[0].keys)
    fleet.release()
    assert [d.reason for d in read(fleet.sent, m.Decline)] == ["lost"] and not fleet.sums


def test_two_devices_each_send_alone_when_their_count_has_doubled():
    fleet = CountingFleet(2)
    fleet.give(30, "d0")
    fleet.wait(5)
    assert fleet.sums == []
    fleet.wait(5)
    for _ in range(110):
        fleet.give(1, "d0")
        fleet.wait(0.5)
    counts = [one["d0"] for one in fleet.sums]
    assert len(counts) == 3 and counts[0] == 30
    assert counts[1] >= 2 * counts[0] and counts[2] >= 2 * counts[1]


def test_an_enrolled_device_that_has_yet_to_connect_makes_a_fleet_of_three():
    fleet = CountingFleet(2)
    fleet.hub.core.fleet.put(ENROLMENTS, "d2", Enrolment(state="enrolled", time=0.0))
    fleet.give(100)
    fleet.wait(100)
    assert not read(fleet.sent, m.Invitation)


@pytest.mark.parametrize("step", ["invitation", "part", "all_in", "reveal"])
@pytest.mark.parametrize("who", ["nobody", "coordinator", "d0", "d1"])
def test_a_sum_opens_after_a_lost_message_and_a_restart_at_any_step(step, who):
    fleet = stalled(3, f"d0/{step}")
    fleet.hold, fleet.held = ending(), []
    if who == "coordinator":
        fleet.hub.restart()
    elif who != "nobody":
        fleet.start(who, fleet.agents[who].checkpoint())
    fleet.wait(8)
    assert fleet.sums == [{"d0": 10, "d1": 10, "d2": 10}]
    assert len({i.group for i in read(fleet.sent, m.Invitation)}) == 1
    assert not fleet.hub.core.fleet.records(SUM_GROUPS)


@pytest.mark.parametrize("keeps_key", [True, False])
def test_a_member_that_lost_its_seed_in_a_crash_costs_a_retry_and_no_samples(keeps_key):
    fleet = CountingFleet(3)
    old = fleet.agents["d1"].checkpoint()
    fleet.hold = ending("d0/part")
    fleet.give(10)
    fleet.wait(0.5)
    fleet.start("d1", old if keeps_key else None)
    fleet.wait(0.5)
    fleet.release()
    assert fleet.sums == [{"d0": 10, "d1": 10, "d2": 10}]


def test_samples_are_not_new_again_because_a_device_forgot_its_reveal():
    fleet = CountingFleet(3)
    old = fleet.agents["d0"].checkpoint()
    fleet.give(40)
    fleet.wait(1)
    fleet.counters["d0"].used = 0
    fleet.start("d0", old)
    fleet.wait(1)
    fleet.give(5)
    fleet.wait(30)
    assert len(fleet.sums) == 1
    fleet.give(5)
    fleet.wait(1)
    assert fleet.sums[1:] == [{"d0": 50, "d1": 50, "d2": 50}]


@pytest.mark.parametrize("step", ["part", "reveal"])
@pytest.mark.parametrize(
    "table, record",
    [(QUARANTINED, Remark(time=0.0, note=None)), (ENROLMENTS, Enrolment(state="revoked", time=0))],
)
def test_no_sum_has_a_part_of_a_device_that_is_barred_meanwhile(step, table, record):
    fleet = stalled(4, f"d0/{step}")
    fleet.hub.core.fleet.put(table, "d3", record)
    fleet.release()
    fleet.give(10)
    fleet.wait(5)
    assert fleet.sums and all(list(one) == ["d0", "d1", "d2"] for one in fleet.sums)


@pytest.mark.parametrize("change", ["spec", "restore"])
def test_an_open_generation_does_not_outlast_its_spec_or_its_epoch(change):
    fleet = stalled(3, "d0/part")
    hub = fleet.hub
    if change == "spec":
        hub.spec = make_spec(data=SPEC["data"] | {"features": ["b", "a"]})
    else:
        backup.renew(hub.store, None, 8, hub.now)
    hub.restart()
    fleet.release()
    for name, agent in list(fleet.agents.items()):
        fleet.start(name, agent.checkpoint())
    fleet.wait(5)
    first, *_, last = read(fleet.sent, m.Invitation)
    assert len(fleet.sums) == 1 and first.recipe.seed != last.recipe.seed
    assert {reveal.group for reveal in read(fleet.sent, m.Reveal)} == {last.group}


def test_the_largest_part_is_taken_and_one_of_a_wrong_length_is_refused():
    fleet = CountingFleet(4)
    fleet.hub.collector.length = MAX_PART // 4
    fleet.hold = ending("d3/part")
    fleet.give(10)
    fleet.wait(0.5)
    short = read(fleet.held, m.Part)[0].model_copy(update={"numbers": b"1234"})
    fleet.deliver(Publication(TOPICS.up("d3", "part"), codec.encode(short)))
    fleet.carry()
    assert fleet.hub.core.refused.counts == {"invalid": 1}
    assert fleet.sums == [{"d0": 10, "d1": 10, "d2": 10}]


@pytest.mark.parametrize("devices", [3, 10])
def test_vehicles_that_are_never_online_together_get_through(devices):
    fleet, rng = CountingFleet(devices), random.Random(0)
    for name in fleet.counters:
        fleet.leave(name)
    for _ in range(12):  # Each has one short connection a day, after a restart.
        for name in rng.sample(sorted(fleet.counters), devices):
            fleet.give(15, name)
            fleet.start(name, fleet.agents[name].checkpoint())
            fleet.wait(2, step=1)
            fleet.leave(name)
            for _ in range(24):
                fleet.hub.now += 3600 / devices
                fleet.hub.core.tick(fleet.hub.now)
    assert len(fleet.sums) >= 2
    assert len({name for one in fleet.sums for name in one}) >= 0.8 * devices


@pytest.mark.parametrize("seed", range(6))
def test_under_loss_disorder_and_restarts_each_sum_is_exact_and_has_thirty_new_samples(seed):
    fleet, rng = CountingFleet(7), random.Random(seed)
    fleet.hold = lambda publication: rng.random() < 0.25
    for _ in range(600):
        name = rng.choice(sorted(fleet.counters))
        fleet.give(rng.randrange(6), name)
        if (chance := rng.random()) < 0.03:
            fleet.leave(name)
        elif chance < 0.08:
            fleet.start(name, fleet.agents[name].checkpoint())
        elif chance < 0.09:
            fleet.hub.restart()
        for _ in range(min(len(fleet.held), rng.randrange(2))):
            fleet.deliver(rng.choice(fleet.held[-20:]))
        fleet.wait(1, step=1)
    last = Counter()
    for opened in (one for sums in fleet.hub.collector.generations for one in sums):
        held = {f"d{n}": x for n, x in enumerate(opened.numbers.tolist()) if x}
        assert held == {name: samples.total for name, samples in opened.members.items()}
        assert len(held) >= 3 and sum(total - last[name] for name, total in held.items()) >= 30
        last |= Counter(held)
    assert len(fleet.sums) >= 5


def test_a_mature_device_seldom_tells_its_news():
    fleet = CountingFleet(3)
    fleet.give(10_000)
    fleet.wait(1)
    fleet.sent.clear()
    for _ in range(300):
        fleet.give(10)
        fleet.wait(0.5)
    assert 1 <= len(read(fleet.sent, m.News)) / 3 <= 3


def test_a_huge_fleet_is_invited_a_few_groups_at_a_time():
    hub, keys = CountingHub(), random.Random(0)
    puppets = {f"d{number}": Puppet(hub, f"d{number}") for number in range(1100)}
    zeros = {"samples": Samples(0, 0), "numbers": bytes(4 * hub.collector.length)}
    for puppet in puppets.values():
        key = masks.public_key(keys.randbytes(32))
        puppet.send(m.News, key=key, news=((SUBJECT, Samples(5, 5)),))
    invited = read(hub.wait(6), m.Invitation)
    assert 512 <= len(invited) < 512 + 64
    # A group that is done with makes room at once, and silent ones do after a deadline.
    for name in list(hub.core.sums.generations[SUBJECT].groups[1].awaited):
        puppets[name].send(m.Part, subject=SUBJECT, group=1, part=1, **zeros)
    assert 0 < len(more := read(hub.wait(0.25), m.Invitation)) <= 64
    assert len(invited + more + read(hub.wait(9), m.Invitation)) == 1100


@pytest.mark.parametrize("restart", [False, True])
def test_groups_that_wait_their_turn_are_summed_also_after_a_restart(monkeypatch, restart):
    monkeypatch.setattr("driftbus_coordinator.core.masked_sums._AWAITED_AT_ONCE", 3)
    fleet = CountingFleet(9)
    fleet.hub.core.sums.news.group_sizes[SUBJECT] = 3
    fleet.give(10)
    fleet.wait(0.5)
    assert fleet.hub.core.sums.generations[SUBJECT].queued
    if restart:
        fleet.hub.restart()
    fleet.wait(10)
    assert {name for one in fleet.sums for name in one} == set(fleet.counters)
    assert len(fleet.hub.collector.generations) == 1 + restart


def test_no_reveal_is_repeated_while_one_is_on_its_way():
    fleet = CountingFleet(3)
    fleet.give(10)
    fleet.wait(1)
    agent, now = fleet.agents["d0"], fleet.hub.now
    (call,) = (p for p in fleet.sent if p.topic.endswith("d0/all_in"))
    for unconfirmed, copies in ((1, 0), (0, 1)):
        agent.tick(now, unconfirmed)
        agent.receive(call.topic, call.payload, now)
        assert len(read(agent.drain(), m.Reveal)) == copies


def test_a_slow_line_carries_one_copy_of_an_invitation_and_of_a_part():
    schedule = {"staggered": {"devices": 3, "order": ["A"]}}
    plan, _ = build(small(samples=100, schedule=schedule), policy="local")
    fleet, sent, collector = MemoryFleet(plan, connect=False), Counter(), Collector()
    collector.plan = lambda *_: Recipe(length=2500, bits=32, bound=1e4, terms=bytes(5000))
    fleet.simulation.coordinator.core.sums.summations = {"model": collector}
    for place, (name, player) in enumerate(fleet.simulation.players.items()):
        counter = SampleCounter(place)
        counter.total, player.agent.sums.summands = 10, {"model": counter}
        fleet.bus.lines[name] = Line(2000 if place else 64_000, 0.6)

    def publish(sender, publication, carry=fleet.publish):
        sent[publication.topic.rpartition("/")[2]] += 1
        carry(sender, publication)

    fleet.publish = publish
    fleet.connect_all()
    while fleet.simulation.now < 100:
        fleet.step(samples=False)
    assert (sent["invitation"], sent["part"], len(collector.generations)) == (3, 3, 1)
