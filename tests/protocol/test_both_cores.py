"""Real agents and a real coordinator, on a link whose messages the test can hold back."""

from itertools import pairwise

import numpy as np
import pytest

from driftbus_agent.policies.local import Local
from driftbus_shared import codec
from driftbus_shared import messages as m
from tests.protocol.kit import LAYOUT, SPEC, TOPICS, WHY, Hub, Puppet, Wire, flat_model, make_spec

GLOBAL = make_spec(policy={"name": "global"})


def kind(*kinds):
    return lambda publication: publication.topic.rpartition("/")[2] in kinds


def by_hand(*names):
    """Agents that move only when the test says so, and clusters 1 and 2 in their libraries."""
    hub = Hub()
    Puppet(hub, "founder-1").found(0.1), Puppet(hub, "founder-2").found(0.2)
    hub.wait(80)
    wire = Wire(hub, *names, policy=Local)
    for agent in wire.agents.values():
        agent.membership.refresh()
    wire.carry()
    return hub, wire, wire.agents[names[0]].membership


def test_a_cold_fleet_founds_one_cluster_and_shares_nearly_every_sample():
    wire = Wire(Hub(GLOBAL), "a", "b", "c")
    wire.feed(600)
    assert len(wire.hub.events("founded")) == 1
    for name, agent in wire.agents.items():
        spans = wire.contributions(name)
        assert all(end + 1 == start for (_, end), (start, _) in pairwise(spans))
        assert (
            spans[-1][1] >= 500
            and agent.membership.base.version == len(wire.contributions("a")) - 1
        )
    assert [wire.agents["c"].observe(x).value for x in ([1.0, 0], [0, 1.0])] == [1, 0]


def test_what_is_learned_during_a_round_goes_into_the_next():
    wire = Wire(Hub(GLOBAL), "a")
    wire.feed(100)
    wire.hold = kind("update")
    wire.feed(60)
    assert wire.held
    wire.release(), wire.feed(100)
    assert wire.contributions("a") == [(0, 29), (30, 129), (130, 229)]


def test_the_scaling_follows_a_truck_that_drives_off():
    data = {**SPEC["data"], "task": "regression", "classes": []}
    spec = make_spec(data=data, policy={"name": "global"}, model={"hidden": [16]})
    wire, fuel = Wire(Hub(spec), "a", "b"), lambda x: 0.2 * x[0] + x[1] / 500
    wire.feed(400, rule=fuel, x=lambda rng: rng.normal([0, 600], [0, 2]))
    assert wire.hub.state.clusters[1].model.scaling.scale[1] < 3
    wire.feed(1200, rule=fuel, x=lambda rng: rng.uniform([0, 600], [70, 2000]))
    assert 300 < wire.agents["a"].membership.base.model.scaling.scale[1] < 600
    x = np.random.default_rng(1).uniform([0, 600], [70, 2000], (50, 2))
    assert np.mean([abs(wire.agents["b"].observe(row).value - fuel(row)) for row in x]) < 0.5


def test_one_wild_reading_does_not_set_the_scale():
    wire = Wire(Hub(GLOBAL), "a")
    wire.feed(1, x=lambda rng: np.array([1e200, 0.0]))
    wire.feed(300)
    assert wire.hub.state.clusters[1].model.scaling.scale[0] < 10


def test_a_late_answer_to_a_join_does_not_undo_the_drift_after_it():
    _, wire, member = by_hand("a")
    wire.hold = kind("assignment")
    member.join(1, 0, WHY), member.alarm(1, WHY), wire.carry()
    wire.release()
    assert member.cluster is None


def test_a_founding_takes_effect_while_an_earlier_report_is_unanswered():
    _, wire, member = by_hand("a")
    wire.hold = kind("ack")
    member.alarm(0, WHY), wire.feed(40), member.found(40, WHY), wire.carry()
    assert member.cluster == 3


def test_a_founding_that_is_refused_as_busy_is_repeated():
    hub = Hub(foundings_per_hour=1)
    wire = Wire(hub, "a", policy=Local)
    member = wire.agents["a"].membership
    for _ in range(2):
        member.alarm(0, WHY), wire.feed(40), member.found(40, WHY), wire.carry()
    assert member.cluster is None and hub.core.refused.counts["busy"] == 1
    hub.now += 3600
    wire.feed(1)
    assert member.cluster == 2


def test_a_restart_during_a_round_neither_counts_twice_nor_strands_the_device():
    hub, wire, member = by_hand("a")
    member.join(1, 0, WHY), wire.carry()
    checkpoint, slow = wire.agents["a"].checkpoint(), Puppet(hub, "slow")
    slow.join(1), wire.feed(100)
    assert "a" in hub.state.clusters[1].round.updates
    wire.start("a", checkpoint)
    wire.feed(20), slow.abstain(), slow.drift(), wire.feed(400)
    first, second, *_ = wire.contributions("a")
    assert first == (0, 99) and second[0] >= 100


def test_a_live_model_that_has_diverged_starts_again_from_the_clusters():
    hub, wire, member = by_hand("a")
    member.join(1, 0, WHY), member.live.load(flat_model(hub.spec, 1e7))
    wire.feed(250)
    assert hub.core.refused.counts == {"invalid": 1} and wire.contributions("a") == [(100, 199)]


@pytest.mark.parametrize("restarts", [False, True])
def test_a_device_that_was_offline_during_a_merge_finds_its_way_back(restarts):
    hub, wire, member = by_hand("a")
    member.join(2, 0, WHY), wire.feed(50)
    checkpoint = wire.agents["a"].checkpoint()
    wire.offline.add("a")
    hub.core.fleet.remove_cluster(hub.state.clusters[2], into=hub.state.clusters[1])
    wire.feed(800)
    assert member.cluster == 2 and not hub.state.devices["a"].online
    wire.start("a", checkpoint) if restarts else wire.connect("a")
    member = wire.agents["a"].membership
    assert member.cluster == 1 and member.live.learner.model().weights["w0"] == pytest.approx(0.1)
    wire.feed(100)
    assert hub.events("aggregation")[-1]["cluster"] == 1 and len(wire.contributions("a")) == 1


def test_old_retained_messages_do_a_device_no_harm():
    hub, wire, member = by_hand("a")
    member.join(1, 0, WHY), wire.carry()
    old = [publication for publication in hub.published if publication.retain]
    hub.core.fleet.remove_cluster(hub.state.clusters[2], into=None)
    wire.feed(250)
    member.follows_library = True
    foreign = m.Version(epoch=99, cluster=1, version=50, layout=LAYOUT, model=flat_model(hub.spec))
    for publication in (
        *old,
        old[0]._replace(topic=TOPICS.library(1), payload=codec.encode(foreign)),
    ):
        wire.deliver(publication), wire.carry()
    assert member.cache.held == ((1, 2),) and member.base.version == 2


def test_a_device_counts_and_drops_bad_messages():
    hub, wire, member = by_hand("a")
    agent = wire.agents["a"]

    def version(model):
        return codec.encode(m.Version(epoch=7, cluster=1, version=9, layout=LAYOUT, model=model))

    agent.receive(TOPICS.catalog, b"\xc1", 0)
    agent.receive(TOPICS.library(2), version(flat_model(hub.spec)), 0)
    agent.receive(TOPICS.down("b", "model"), version(flat_model(hub.spec)), 0)
    agent.receive(TOPICS.library(1), version(flat_model(hub.spec, np.nan)), 0)
    agent.receive(TOPICS.library(1), version(flat_model(make_spec(model={"hidden": [5]}))), 0)
    assert agent.dropped.counts == {"malformed": 1, "misaddressed": 2, "invalid": 2}
    assert member.cache.held == ((1, 0), (2, 0))


def test_two_agents_under_one_name_are_reported_and_only_one_contributes():
    wire = Wire(Hub(GLOBAL), "a")
    wire.feed(150)
    wire.agents["original"] = wire.agents["a"]
    clone = wire.start("a", wire.agents["original"].checkpoint())
    before = len(wire.contributions("a"))
    wire.feed(600)
    assert [event["device"] for event in wire.hub.events("cloned")] == ["a"]
    assert wire.hub.state.devices["a"].boot == clone.outbox.boot
    assert len(wire.contributions("a")) >= before + 5
