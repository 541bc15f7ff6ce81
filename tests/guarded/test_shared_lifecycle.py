"""A cluster's shared model on the coordinator, and its way to the devices."""

import numpy as np
import pytest

from driftbus_coordinator.core.records import SHARED
from driftbus_coordinator.core.summation import Group
from driftbus_coordinator.observe.waiting_sums import waiting_sums
from driftbus_coordinator.operations import quarantine
from driftbus_shared.masked_sums import Samples, Subject
from driftbus_shared.shared_model import LARGEST_NUMBER, MEMORY
from tests.guarded.shared_kit import (
    DATA,
    PROBE,
    SharingFleet,
    answers,
    error,
    spec_with,
    truth,
)
from tests.protocol.kit import Hub, Wire, make_spec


def serial(fleet, cluster=1):
    return fleet.hub.core.fleet.records(SHARED)[str(cluster)].serial


def next_version(fleet):
    cluster = fleet.hub.state.clusters[1]
    fleet.hub.core.fleet.add_version(cluster, cluster.model, "round", {})
    fleet.carry()
    return cluster.version


def roll_back(fleet, version):
    cluster = fleet.hub.state.clusters[1]
    fleet.hub.core.lifecycle.roll_back(cluster, version, cluster.model, None)
    fleet.carry()


def test_generations_come_as_labels_grow_and_when_they_stop():
    fleet = SharingFleet()
    fleet.give(7)
    fleet.wait(600, step=10)
    assert fleet.solved() is None
    fleet.give(1)
    assert fleet.solved().labels == 32
    fleet.give(92)
    fleet.give(12)
    assert fleet.solved().labels == 400
    fleet.give(23)
    assert fleet.solved().labels == 540
    fleet.give(15)
    assert fleet.solved().labels == 540
    fleet.wait(120, step=10)
    assert fleet.solved().labels == 600 and error(fleet.solved()) < 0.2


def test_a_mature_cluster_has_a_generation_only_once_its_memory_is_mostly_new():
    fleet = SharingFleet(3)
    for _ in range(8):
        fleet.give(MEMORY)
    before = fleet.count("reveal")
    for _ in range(20):
        fleet.wait(100, step=10)
        fleet.give(MEMORY // 10 + 1)
    assert fleet.count("reveal") - before in (3, 6)  # Each of the three reveals once a generation.


def test_only_devices_that_serve_it_get_it_and_each_gets_it_once():
    fleet = SharingFleet()
    fleet.start("borrower")
    assert fleet.served("d0") is None and fleet.served("borrower") is None
    fleet.give(20)
    fleet.wait(200, step=10)
    assert fleet.count("shared") == fleet.count("fetch_shared") == 2
    assert answers(fleet.served("borrower")) == answers(fleet.solved())
    fleet.start("borrower", fleet.agents["borrower"].checkpoint())
    assert answers(fleet.served("borrower")) == answers(fleet.solved())
    assert fleet.count("shared") == 2


@pytest.mark.parametrize("kind", ["catalog", "fetch_shared", "shared"])
def test_a_loss_is_repaired_and_a_late_copy_changes_nothing(kind):
    fleet = SharingFleet()
    fleet.hold = lambda publication: publication.topic.endswith(f"/{kind}")
    fleet.give(20)
    assert fleet.served("d0") is None
    fleet.hold = lambda publication: False
    fleet.wait(4 * fleet.hub.spec.rounds.heartbeat)
    assert fleet.served("d0").labels == 80
    fleet.give(40)
    fleet.release()
    assert fleet.served("d0").labels == 240


def test_a_fleet_without_clusters_has_one_that_passes_to_the_first():
    fleet = SharingFleet(cluster=0)
    fleet.give(10)
    first = answers(fleet.served("d0", 0))
    assert not fleet.hub.state.clusters and not fleet.agents["d0"].membership.cache.clusters
    fleet.found("founder"), fleet.found("another")
    assert fleet.served("d0", 0) is None and fleet.served("d0", 2) is None
    assert answers(fleet.served("d0", 1)) == first and fleet.count("shared") == 1
    fleet.give(50)  # They still name cluster 0, which is no longer one concept.
    assert fleet.solved(0) is None and answers(fleet.solved(1)) == first


def test_status_does_not_wait_for_cluster_0_once_there_is_a_cluster():
    fleet = SharingFleet(cluster=0)
    fleet.give(10, "d0")
    core = fleet.hub.core
    assert [one["for"] for one in waiting_sums(core.fleet, core.sums)] == ["devices"]
    fleet.found("founder")
    assert not list(waiting_sums(core.fleet, core.sums))


def test_a_generation_that_is_open_at_the_first_founding_is_not_lost():
    fleet = SharingFleet(cluster=0)
    fleet.hold = lambda publication: publication.topic.endswith("/reveal")
    fleet.give(10)
    fleet.found("founder")
    fleet.release()
    assert fleet.solved(0) is None and fleet.solved(1).labels == 40


def test_two_members_in_a_larger_fleet_sum_nothing_and_get_no_other_cluster_s_model():
    fleet = SharingFleet(5)
    fleet.found("another")
    fleet.labels["d3"].cluster = fleet.labels["d4"].cluster = 2
    fleet.give(100)
    fleet.wait(2000, step=20)
    assert fleet.solved(1).labels == 300 and fleet.served("d3", 2) is None
    assert not [p for p in fleet.sent if "/d3/part" in p.topic]


def test_a_rollback_restores_the_model_from_before_that_version():
    fleet = SharingFleet()
    fleet.give(30)
    good, version = answers(fleet.served("d0")), next_version(fleet)
    fleet.give(30, rule=lambda x: -truth(x))
    later, spoiled = next_version(fleet), answers(fleet.served("d0"))
    roll_back(fleet, version)
    assert answers(fleet.served("d0")) == good != spoiled
    roll_back(fleet, later)
    assert answers(fleet.served("d0")) == spoiled
    roll_back(fleet, 0)
    assert fleet.served("d0") is None


@pytest.mark.parametrize("undo", ["rollback", "quarantine"])
def test_labels_that_the_operator_has_undone_are_in_no_later_sum(undo):
    wire = Wire(hub := Hub(make_spec(policy={"name": "guarded"})), "d0", "d1", "d2")
    wire.feed(500)
    before = hub.core.fleet.shared_model(1).labels
    if undo == "rollback":
        cluster = hub.state.clusters[1]
        hub.core.lifecycle.roll_back(cluster, cluster.version, cluster.model, None)
    else:
        quarantine.run(hub, "d0", None, undo=False)
        wire.feed(round(10 * hub.spec.rounds.heartbeat), "nobody")
        quarantine.run(hub, "d0", None, undo=True)
    wire.carry()
    wire.feed(300)
    kept = 0 if undo == "rollback" else 2
    assert before > 1000 and kept * 400 + 450 < hub.core.fleet.shared_model(1).labels
    assert hub.core.fleet.shared_model(1).labels <= kept * 500 + 900


def test_a_generation_that_a_rollback_overtakes_is_dropped():
    fleet = SharingFleet()
    fleet.hold = lambda publication: publication.topic.endswith("/reveal")
    fleet.give(30)
    roll_back(fleet, 0)
    assert fleet.held
    fleet.release()
    assert fleet.solved() is None
    fleet.give(10)
    assert fleet.solved().labels == 160


@pytest.mark.parametrize("solved", [(1, 2), (1,)])
def test_a_merge_keeps_the_survivor_s_model_or_else_the_other(solved):
    fleet = SharingFleet(6)
    hub = fleet.hub
    fleet.found("another")
    for name in ("d3", "d4", "d5"):
        fleet.labels[name].cluster = 2
    fleet.give(20, *(name for name, labels in fleet.labels.items() if labels.cluster in solved))
    expected = answers(fleet.served("d0", solved[-1]))
    hub.core.lifecycle._remove(hub.state.clusters[1], into=hub.state.clusters[2])
    assert fleet.served("d0", 1) is None and answers(fleet.served("d0", 2)) == expected
    assert list(hub.core.fleet.records(SHARED)) == ["2"]


def test_a_pruned_cluster_s_model_goes_with_it():
    fleet = SharingFleet(hub=Hub(spec_with(), max_clusters=1))
    fleet.give(20)
    assert fleet.served("d0")
    fleet.founder.drift()
    fleet.found("another")
    assert fleet.hub.events("pruned") and not fleet.hub.store.records(SHARED)
    assert fleet.served("d0", 1) is None and fleet.served("d0", 2) is None


@pytest.mark.parametrize("restarted", [False, True])
def test_the_labels_of_a_pruned_cluster_s_member_go_to_no_other_cluster(restarted):
    wire = Wire(hub := Hub(make_spec(policy={"name": "guarded"})), "first", "odd")
    wire.feed(300, "first")
    wire.feed(450, "odd", rule=lambda x: x[0] < x[1])
    holders, checkpoint = hub.core.sums.news.holders, wire.agents["odd"].checkpoint()
    assert "odd" in holders(Subject("model", 2))
    hub.core.lifecycle._remove(hub.state.clusters[2], into=None)
    if restarted:
        wire.start("odd", checkpoint)
    wire.wait(5)
    assert wire.agents["odd"].membership.cluster is None
    assert list(holders(Subject("model", 1))) == ["first"]


def test_a_quarantined_member_is_left_out_and_its_harm_is_mended_soon():
    fleet = SharingFleet()
    fleet.give(200, "d0", rule=lambda x: 5 - 3 * truth(x))
    fleet.give(200, "d1", "d2", "d3")
    spoiled = error(fleet.solved())
    quarantine.run(fleet.hub, "d0", None, undo=False)
    fleet.give(25)
    assert fleet.solved().labels == 3 * 225 and error(fleet.solved()) < spoiled / 2


@pytest.mark.parametrize(
    "damage",
    [
        lambda part: -part,
        lambda part: 1000 * part,
        lambda part: np.full_like(part, LARGEST_NUMBER),
        lambda part: np.random.default_rng(0).uniform(-1, 1, len(part)) * LARGEST_NUMBER,
    ],
    ids=["negated", "magnified", "largest", "random"],
)
def test_a_broken_member_s_harm_is_bounded_and_passes(damage):
    fleet = SharingFleet(6)
    for count in (20, 20, 30):
        fleet.give(count)
    sound = error(fleet.solved())
    fleet.labels["d0"].damage = damage
    for count in (40, 50):
        fleet.give(count)
        assert error(fleet.solved()) < truth(PROBE).std()
    fleet.labels["d0"].damage = lambda part: part
    for count in (70, 100):
        fleet.give(count)
    assert error(fleet.solved()) < sound


def test_a_member_that_always_sends_nonsense_costs_only_its_own_group():
    fleet = SharingFleet(8)
    fleet.labels["d0"].damage = lambda part: -1000 * part
    for count in (20, 20, 30, 40, 50):
        fleet.give(count)
    assert error(fleet.solved()) < 0.1


@pytest.mark.parametrize(("size", "culprit"), [(4, "d0"), (5, "d3")])
def test_a_group_that_is_too_small_to_halve_goes_on_without_such_a_member(size, culprit):
    fleet = SharingFleet(size)
    fleet.labels[culprit].damage = lambda part: -1000 * part
    for count in (20, 20, 20, 20, 30, 30, 40, 40, 50, 50):
        fleet.give(count)
    assert error(fleet.solved()) < 0.15


def test_a_member_that_has_missed_a_rollback_adds_nothing():
    wire = Wire(hub := Hub(make_spec(policy={"name": "guarded"})), "d0", "d1", "d2")
    wire.feed(100)
    cluster, subject = hub.state.clusters[1], Subject("model", 1)
    summand, group = wire.agents["d0"].sums.summands["model"], Group({"d0": Samples(300, 300)})

    def part():
        return summand.numbers(subject, hub.core.sums.summations["model"].plan(subject, [group]))

    assert part()
    hub.core.lifecycle.roll_back(cluster, cluster.version, cluster.model, None)
    assert part() is None


def test_a_member_with_absurd_labels_does_little_harm():
    fleet = SharingFleet(6)
    for count in (20, 20, 30, 40):
        fleet.give(count, "d0", rule=lambda x: 1e9 * x[:, 0])
        fleet.give(count, "d1", "d2", "d3", "d4", "d5")
    assert error(fleet.solved()) < 0.25


def test_a_few_labels_do_not_refit_a_model_that_rests_on_many():
    fleet = SharingFleet()
    fleet.give(500)
    fleet.give(10, memory=10)  # As after a restart of every device.
    fleet.wait(600, step=10)
    assert fleet.solved().labels == 2000


def test_a_changed_spec_converts_it_alike_on_both_sides():
    def spec(*features):
        data = DATA | {"features": features}
        return make_spec(data=data, policy={"name": "guarded"}, model={"hidden": [4]})

    fleet = SharingFleet(hub=Hub(spec("a", "b")))
    fleet.give(50)
    before, checkpoint = answers(fleet.served("d0")), fleet.agents["d0"].checkpoint()
    fleet.hub.spec = spec("c", "b", "a")
    fleet.hub.restart()
    del fleet.labels["d0"]
    fleet.start("d0", checkpoint)
    x = np.c_[np.full(len(PROBE), 7.0), PROBE[:, ::-1]]
    assert answers(fleet.solved(), x) == pytest.approx(before, abs=1e-5)
    assert answers(fleet.served("d0"), x) == answers(fleet.solved(), x)
    assert fleet.count("shared") == 1


@pytest.mark.parametrize(
    "change", [{"data": DATA | {"target": "z"}}, {"policy": {"name": "retrain"}}]
)
def test_it_does_not_outlive_its_target_or_its_policy(change):
    fleet = SharingFleet(cluster=0)
    fleet.give(10)
    assert fleet.solved(0)
    fleet.hub.spec = make_spec(**fleet.hub.spec.model_dump(exclude_none=True) | change)
    fleet.hub.restart()
    assert fleet.solved(0) is None and not fleet.hub.store.records(SHARED)
