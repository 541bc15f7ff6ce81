"""`privacy.mask_weights`, with real agents on a coordinator's core."""

from itertools import pairwise

import numpy as np
import pytest

from driftbus_coordinator.core.records import BLANK, QUARANTINED, UPDATE_LIMITS, Remark
from driftbus_coordinator.observe.waiting_sums import too_few_at_work
from driftbus_shared import codec, masks, weights_sum
from driftbus_shared import messages as m
from driftbus_shared.errors import UserError
from driftbus_shared.masked_sums import Subject
from driftbus_shared.model import Model, flatten, initial_weights
from driftbus_shared.spec import Scaling
from tests.protocol.kit import TOPICS, Hub, Wire, make_spec, read

ABC = ("a", "b", "c")
SUBJECT = Subject("weights", 1)


def spec_for(policy="global", masked=True):
    return make_spec(
        policy={"name": policy, "guarded": {"probation": 300}},
        rounds={"samples": 50, "deadline": 2.0, "retry": 1.0},
        training={"learning_rate": 0.03},
        privacy={"mask_weights": masked},
    )


class Fleet(Wire):
    """`sent` is all that was delivered. A `warm` fleet starts in cluster 1."""

    def __init__(self, names=ABC, policy="global", warm=True, masked=True):
        spec, self.sent = spec_for(policy, masked), []
        weights = initial_weights(spec, np.random.default_rng(1))
        initial = Model(weights=weights, scaling=Scaling(mean=(0, 0), scale=(1, 1)))
        super().__init__(Hub(spec, initial=initial if warm else None), *names)

    def deliver(self, publication):
        self.sent.append(publication)
        super().deliver(publication)

    @property
    def cluster(self):
        return self.hub.state.clusters[1]

    @property
    def rounds(self):
        events = [event for event in self.hub.events("aggregation") if event["contributions"]]
        return [{part["device"] for part in event["contributions"]} for event in events]

    @property
    def alone(self):
        found = too_few_at_work(self.hub.core.fleet, self.hub.core.sums)
        return {one["cluster"]: one["at_work"] for one in found}

    def of_weights(self, kind):
        return [one for one in read(self.sent, kind) if one.subject.kind == "weights"]

    def hold_back(self, name, kind):
        def wanted(publication):
            ours = publication.topic == TOPICS.up(name, kind.kind)
            return ours and codec.decode(publication.payload, kind).subject == SUBJECT

        self.hold = wanted

    def accuracy(self, name, model=None, flipped=False):
        membership, x = (
            self.agents[name].membership,
            np.random.default_rng(9).normal(size=(500, 2)),
        )
        panel = membership.backend.panel([model or membership.live.learner.model()])
        return np.mean((panel.predict_many(x)[0, :, 0] > 0.5) == ((x[:, 0] > x[:, 1]) != flipped))

    def counted_once(self):
        spans = (self.contributions(name) for name in self.agents)
        return all(a[1] < b[0] for own in spans for a, b in pairwise(own))

    def switch(self, masked):
        self.hub.spec = spec_for(self.hub.spec.policy.name, masked)
        self.hub.restart()

    def restart_agents(self):
        for name, agent in list(self.agents.items()):
            self.start(name, agent.checkpoint())


def flipped(x):
    return x[0] <= x[1]


@pytest.mark.parametrize("policy", ["guarded", "retrain", "global"])
def test_a_cold_fleet_founds_a_blank_cluster_and_trains_it_with_sums(policy):
    fleet = Fleet(policy=policy, warm=False)
    fleet.feed(500)
    assert len(fleet.hub.state.clusters) == 1 and not fleet.hub.core.fleet.records(BLANK)
    assert len(fleet.rounds) >= 4 and all(members == set(ABC) for members in fleet.rounds)
    assert fleet.accuracy("a", fleet.cluster.model) > 0.93 and fleet.cluster.loss < 0.15
    assert fleet.counted_once() and not read(fleet.sent, m.Update) and not fleet.alone
    untrained = fleet.agents["a"].membership.backend.initial_weights(np.random.default_rng(0))
    founded = read(fleet.sent, m.Found)
    assert founded
    for found in founded:
        assert all((found.model.weights[name] == own).all() for name, own in untrained.items())
        assert found.model.scaling == Scaling(mean=(0, 0), scale=(1, 1))


def test_a_masked_round_gives_the_version_that_a_plain_one_does_and_waits_for_no_tick():
    versions = []
    for masked in (False, True):
        fleet = Fleet(masked=masked)
        rng = np.random.default_rng(0)
        for agent in fleet.agents.values():
            for x in rng.normal(size=(50, 2)).tolist():
                agent.learn(agent.observe(x), float(x[0] > x[1]))
        fleet.carry()
        assert fleet.rounds == [set(ABC)]
        versions.append(flatten(fleet.hub.spec, fleet.cluster.model.weights))
    np.testing.assert_allclose(*versions, atol=1e-5)


@pytest.mark.parametrize("policy", ["guarded", "retrain", "global"])
@pytest.mark.parametrize("names", ["a", "ab"])
def test_one_or_two_devices_share_no_model_and_keep_their_own_through_a_restart(policy, names):
    fleet = Fleet(names, policy, warm=False)
    fleet.feed(300)
    assert fleet.alone == {1: list(names)} and fleet.cluster.version == 0
    assert not [p for p in read(fleet.sent, m.Part) if p.subject.kind in ("weights", "model")]
    fleet.restart_agents()
    assert fleet.agents["a"].cluster == 1 and fleet.accuracy("a") > 0.9


def test_two_members_of_a_trained_cluster_learn_alone_until_the_third_has_labels():
    fleet = Fleet()
    fleet.feed(200, "a", "b")
    assert fleet.alone == {1: ["a", "b"]} and not fleet.of_weights(m.Invitation)
    fleet.restart_agents()
    assert fleet.accuracy("a") > 0.9 > fleet.accuracy("a", fleet.cluster.model)
    fleet.feed(60)
    assert fleet.rounds == [set(ABC)] and not fleet.alone


def test_a_group_in_which_a_member_adds_zeros_is_not_opened_and_its_work_counts_later():
    fleet = Fleet()
    summand = fleet.agents["c"].sums.summands["weights"]
    summand.numbers = lambda subject, recipe: None
    fleet.feed(80)
    assert fleet.of_weights(m.Part) and not fleet.of_weights(m.AllIn)
    del summand.numbers
    fleet.feed(20)
    assert [fleet.contributions(name)[0][0] for name in ABC] == [0, 0, 0]


@pytest.mark.parametrize(("lost", "first"), [(m.Part, 0), (m.Reveal, 50)])
def test_work_goes_into_a_later_sum_only_if_its_seed_was_never_revealed(lost, first):
    fleet = Fleet("abcd")
    fleet.hold_back("d", lost)
    fleet.feed(55)
    assert fleet.held and not fleet.rounds
    fleet.hub.receive(fleet.agents["d"].farewell())
    fleet.offline.add("d")
    fleet.feed(120)
    assert fleet.rounds[0] == set(ABC) and fleet.contributions("a")[0][0] == first
    assert fleet.counted_once()


def test_a_round_outlasts_a_restart_of_the_coordinator():
    fleet = Fleet()
    fleet.hold_back("c", m.Reveal)
    fleet.feed(55)
    fleet.hub.restart()
    fleet.release()
    assert fleet.contributions("a") == [(0, 49)]


def test_a_device_that_reads_its_samples_again_does_not_share_them_again():
    fleet = Fleet()
    before = fleet.agents["a"].checkpoint()
    fleet.feed(110)
    fleet.start("a", before).rewinder.rereading = True
    fleet.feed(200)
    assert len(fleet.contributions("a")) > 2 and fleet.counted_once()


@pytest.mark.parametrize("act", ["rollback", "quarantine"])
def test_the_operator_voids_an_open_sum(act):
    fleet = Fleet("abcd")
    fleet.hold_back("d", m.Reveal)
    fleet.feed(55)
    core = fleet.hub.core
    if act == "rollback":
        core.lifecycle.roll_back(fleet.cluster, 0, fleet.cluster.model, None)
    else:
        core.fleet.put(QUARANTINED, "d", Remark(time=0, note=None))
    fleet.release()
    assert not fleet.rounds
    fleet.feed(100)
    assert fleet.rounds[-1] == set(ABC if act == "quarantine" else "abcd")


def test_a_large_cluster_has_several_groups_and_one_that_breaks_the_limit_is_left_out():
    fleet = Fleet("abcdefgh")
    summand = fleet.agents["a"].sums.summands["weights"]
    honest = summand.numbers

    def broken(subject, recipe):
        return honest(subject, recipe)._replace(numbers=np.full(recipe.length, recipe.bound))

    fleet.feed(55)
    assert fleet.rounds == [set("abcdefgh")]
    assert sorted(len(call.keys) for call in fleet.of_weights(m.Invitation)) == [4] * 8
    usual = fleet.hub.core.fleet.records(UPDATE_LIMITS)["1"]["usual"]
    summand.numbers = broken
    fleet.feed(50)
    assert fleet.of_weights(m.Invitation)[-1].recipe.bound == 2 * usual
    assert len(fleet.rounds[1]) == 4 and "a" not in fleet.rounds[1]


def test_a_member_shortens_its_own_update():
    spec = spec_for()
    recipe = weights_sum.recipe(spec, weights_sum.Terms(version=0, most_samples=100), limit=2.0)
    part = weights_sum.numbers(np.full(spec.weight_count, 50.0), 30, recipe)
    total = masks.doubles(masks.fixed_point(part, recipe), recipe)
    delta, length = weights_sum.opened(total, [30], recipe)
    assert [np.linalg.norm(delta), length] == pytest.approx([2, 2], abs=1e-4)


def test_the_device_lets_no_update_out_whatever_it_is_asked():
    fleet = Fleet("a")
    fleet.feed(60)
    agent, spec, epoch = fleet.agents["a"], fleet.hub.spec, fleet.hub.state.epoch
    recipe = weights_sum.recipe(spec, weights_sum.Terms(version=0, most_samples=100), limit=2.0)
    alone = m.Invitation(
        epoch=epoch,
        subject=SUBJECT,
        group=99,
        generation=99,
        keys=(masks.public_key(agent.sums.state().key),),
        recipe=recipe.model_copy(update={"alone": True}),
    )
    for call in (m.Collect(epoch=epoch, cluster=1, round=9, base=0), alone):
        agent.receive(TOPICS.down("a", call.kind), codec.encode(call), fleet.hub.now)
    assert [one.topic.rpartition("/")[2] for one in agent.drain()] == ["abstain", "decline"]
    with pytest.raises(ValueError, match="unmasked"):
        agent.outbox.make(m.Update)
    live = agent.membership.live.learner.model()
    assert agent.outbox.exit.release(m.Found, {"model": live})["model"] is agent.outbox.exit.blank


@pytest.mark.parametrize("policy", ["guarded", "retrain"])
def test_a_member_of_a_blank_cluster_notices_a_drift_and_joins_a_trained_one(policy):
    fleet = Fleet("abcd", policy, warm=False)

    def feed(count, rule):
        for _ in range(count):
            fleet.feed(1, *ABC)
            x = fleet._rng.normal(size=2).tolist()
            fleet.agents["d"].learn(fleet.agents["d"].observe(x), float(rule(x)))

    fleet.feed(700, *ABC)
    feed(600, flipped)
    assert fleet.alone == {2: ["d"]} and fleet.accuracy("d", flipped=True) > 0.9
    feed(500, lambda x: x[0] > x[1])
    assert fleet.agents["d"].cluster == 1 and "d" in fleet.rounds[-1]


def test_the_key_can_be_switched_on_and_off_in_a_running_fleet():
    fleet = Fleet(masked=False)
    fleet.feed(60)
    for masked in (True, False):
        fleet.switch(masked)
        rounds = len(fleet.rounds)
        fleet.feed(60)
        assert len(fleet.rounds) == rounds  # The agents still run the other spec.
        assert all(agent.published_spec == fleet.hub.spec for agent in fleet.agents.values())
        fleet.restart_agents()
        fleet.sent.clear()
        fleet.feed(60)
        assert len(fleet.rounds) > rounds and bool(read(fleet.sent, m.Update)) != masked
    assert fleet.counted_once()


def test_without_the_key_a_blank_cluster_gives_way_to_its_member_s_model():
    fleet = Fleet("a", warm=False)
    fleet.feed(200)
    fleet.switch(masked=False)
    fleet.restart_agents()
    fleet.feed(40)
    assert list(fleet.hub.state.clusters) == [2]
    assert fleet.accuracy("a", fleet.hub.state.clusters[2].model) > 0.9


def test_a_model_too_large_for_a_part_is_refused():
    with pytest.raises(UserError, match=r"under privacy\.mask_weights is 250,000"):
        make_spec(model={"hidden": [500, 500]}, privacy={"mask_weights": True})


@pytest.mark.parametrize(("names", "uncounted"), [("abcd", ["d"]), ("ad", [])])
def test_a_member_whose_parts_never_arrive_is_known_as_uncounted(names, uncounted):
    """A cluster of two is known to learn alone, which is no fault of a member's."""
    fleet = Fleet(names)
    fleet.hold = lambda publication: publication.topic.endswith("/d/part")
    for _ in range(8):
        fleet.feed(50)
        fleet.wait(20, step=2)
    devices = fleet.hub.state.devices
    assert [name for name in names if devices[name].uncounted_since] == uncounted
