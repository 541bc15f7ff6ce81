"""Merging and pruning, with devices that report whatever losses the test gives them."""

import pytest

from driftbus_shared import messages as m
from driftbus_shared.spec import GuardedSpec
from tests.protocol.kit import Hub, Puppet, make_spec


def two_clusters(policy="guarded", **guarded):
    hub = Hub(make_spec(policy={"name": policy, "guarded": guarded}))
    return hub, hub.cluster_of("a", "b", "c"), hub.cluster_of("d", "e", "f")


def play(hub, rounds, reports, worth=100):
    """`reports` has each puppet's losses of the clusters 1 and 2."""
    for _ in range(rounds):
        for cluster in (1, 2):
            members = [puppet for puppet in reports if puppet.cluster == cluster]
            if not members or hub.events("merged"):
                continue
            hub.wait(2, *reports)
            members[0].request()
            for puppet in members:
                losses = zip(hub.state.clusters.values(), reports[puppet], strict=True)
                puppet.update(0.0, scores=[m.Score(c.id, c.version, x, worth) for c, x in losses])


def test_twins_are_merged_and_their_members_brought_together():
    hub, first, second = two_clusters()
    play(hub, 10, dict.fromkeys(first + second, (0.1, 0.1)))
    (event,) = hub.events("merged")
    assert {puppet.cluster for puppet in first + second} == {event["into"]}
    assert list(hub.state.clusters) == [event["into"]]
    assert event["reason"]["test"] == "cross loss" and event["reason"]["values"]["loss"] == 0.1
    hub.restart()
    assert hub.state.merged == {event["cluster"]: event["into"]}


def test_on_a_slow_stream_twins_take_twenty_rounds():
    hub, first, second = two_clusters()
    reports = dict.fromkeys(first + second, (0.1, 0.1))
    play(hub, 20, reports, worth=2)
    assert not hub.events("merged")
    play(hub, 6, reports, worth=2)
    assert len(hub.events("merged")) == 1


def test_the_better_trained_twin_is_kept():
    hub, first, second = two_clusters()
    play(hub, 10, dict.fromkeys(first + second, (0.08, 0.03)))
    assert list(hub.state.clusters) == [2]


@pytest.mark.parametrize("away", [0.9, 0.13])
def test_different_concepts_stay_apart(away):
    hub, first, second = two_clusters()
    play(hub, 30, dict.fromkeys(first, (0.1, away)) | dict.fromkeys(second, (away, 0.1)))
    assert list(hub.state.clusters) == [1, 2]


def test_one_false_report_in_each_cluster_merges_nothing():
    hub, first, second = two_clusters()
    reports = dict.fromkeys(first, (0.1, 0.2)) | dict.fromkeys(second, (0.2, 0.1))
    play(hub, 30, reports | {first[0]: (1.0, 0.0), second[0]: (0.0, 1.0)})
    assert list(hub.state.clusters) == [1, 2]


def test_untrained_models_are_not_compared():
    hub, first, second = two_clusters()
    play(hub, 4, dict.fromkeys(first + second, (0.5, 0.5)))
    assert list(hub.state.clusters) == [1, 2]


@pytest.mark.parametrize("choice", [{"policy": "retrain"}, {"without": ["merging"]}])
def test_merging_can_be_off(choice):
    hub, first, second = two_clusters(**choice)
    play(hub, 10, dict.fromkeys(first + second, (0.1, 0.1)))
    assert list(hub.state.clusters) == [1, 2]


def test_a_stored_spec_that_names_the_former_part_known_opens():
    stored = '{"without": ["known", "merging"]}'
    assert GuardedSpec.model_validate_json(stored).without == ("merging",)
    with pytest.raises(ValueError, match="without"):
        GuardedSpec.model_validate_json(stored.replace("known", "unknown"))


def test_an_empty_cluster_is_kept_for_its_concept_but_not_as_a_twin():
    for loss, live in ((0.6, [1, 2]), (0.1, [2])):
        hub, first, second = two_clusters()
        for puppet in first:
            puppet.drift()
        play(hub, 10, dict.fromkeys(second, (loss + 0.001, 0.1)))
        assert list(hub.state.clusters) == live


def test_at_the_limit_the_empty_cluster_that_was_used_longest_ago_is_pruned():
    hub = Hub(make_spec(policy={"name": "guarded"}), max_clusters=3)
    roamer = Puppet(hub, "roamer")
    for move in (roamer.found, roamer.found, roamer.found, lambda: roamer.join(1), roamer.found):
        move()
        hub.wait(10, roamer)
        roamer.drift()
    assert [event["cluster"] for event in hub.events("pruned")] == [2]
    assert list(hub.state.clusters) == [1, 3, 4]
    assert not hub.store.history(2)


def test_with_nothing_to_prune_a_founder_joins_its_second_choice():
    hub = Hub(make_spec(policy={"name": "guarded"}), max_clusters=2)
    late, a, b = (Puppet(hub, name) for name in ("late", "a", "b"))
    a.found()
    b.found()
    late.found(best=2)
    assert late.cluster == 2 and list(hub.state.clusters) == [1, 2]
