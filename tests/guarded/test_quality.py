"""A small seeded version of `bench quality`: whole fleets on the memory bus."""

import functools

import pytest
from click.testing import CliRunner

from driftbus_lab.bench.quality import parts
from driftbus_lab.bench.quality.unseen import random_scenario
from driftbus_lab.cli import main
from driftbus_lab.trial import Trial
from tests.small_scenario import small

SUBTLE = {
    "A": {"kind": "hyperplane", "weights": [1, -1], "offset": 0.0},
    "B": {"kind": "hyperplane", "weights": [1, -1], "offset": 0.2},
}
THREE = {"devices": 4, "order": ["A", "B", "C"], "first": 2000, "stagger": 150, "period": 2500}


def recurring(**changes):
    order = {"devices": 4, "order": ["A", "B", "A"], "first": 1000, "stagger": 200, "period": 1800}
    usual = {"samples": 4500, "pretrain": 3000, "schedule": {"staggered": order}}
    return small(**usual | changes)


def run(scenario, **choices):
    return Trial(scenario, window=1000, **choices).run()


@functools.cache
def usual_run():
    return run(recurring())


def without(*switches):
    return {"guarded": {"without": list(switches)}}


def assert_tracks(scores, poisoning):
    assert (scores.detection.recall, scores.detection.precision) == (1, 1)
    assert scores.one_cluster_per_concept
    assert scores.poisoning <= poisoning
    assert scores.participation > 0.8


def test_an_abrupt_drift_is_found_at_once_and_its_return_reuses_the_cluster():
    outcome = usual_run()
    scores = outcome.scores()
    assert_tracks(scores, poisoning=0)
    assert scores.detection.delay <= 8
    assert sorted(outcome.record.clusters) == [1, 2]
    for policy in ("retrain", "global", "local"):
        assert scores.error < 0.8 * run(recurring(), policy=policy).scores().error


@pytest.mark.parametrize(("noise", "poisoning"), [(0, 0.001), (0.1, 0.01)])
def test_a_drift_that_changes_a_sixth_of_the_labels_is_found(noise, poisoning):
    assert_tracks(run(recurring(concepts=SUBTLE), noise=noise).scores(), poisoning)


@pytest.mark.parametrize(("task", "inputs"), [("multiclass", 4), ("regression", 3)])
def test_other_tasks_from_a_cold_start_in_raw_units(task, inputs):
    scenario = random_scenario(task, inputs, 0)
    shorter = {"samples": 7000, "schedule": type(scenario.schedule)(staggered=THREE)}
    scores = run(scenario.model_copy(update=shorter)).scores()
    assert scores.detection.recall >= 0.9 and scores.detection.precision >= 0.9
    assert scores.one_cluster_per_concept and scores.poisoning <= 0.005


@pytest.mark.parametrize("noise", [0, 0.1])
def test_a_stationary_fleet_raises_no_alarm(noise):
    still = {"staggered": {"devices": 4, "order": ["A"]}}
    scores = run(recurring(schedule=still, samples=6000), noise=noise).scores()
    assert (scores.alarms, scores.clusters) == (0, 1)


def test_moved_inputs_leave_no_new_cluster():
    shifts = {
        "left": {"concept": "A", "inputs": {"x1": [0, 0.5]}},
        "right": {"concept": "A", "inputs": {"x1": [0.5, 1]}},
    }
    order = {"devices": 4, "order": ["left", "right"], "first": 1500, "stagger": 200}
    scores = run(recurring(shifts=shifts, schedule={"staggered": order}, samples=6000)).scores()
    assert scores.clusters == 1


def test_devices_that_drift_together_found_one_cluster_over_mosquitto(mosquitto):
    together = {"staggered": {"devices": 10, "order": ["A", "B"], "first": 500, "stagger": 0}}
    scenario = recurring(schedule=together, samples=1500)
    record = Trial(scenario, transport="mqtt").run(mosquitto.url).record
    assert [e["cluster"] for e in record.events if e["type"] == "founded"] == [1, 2]
    assert {int(trace.cluster[-1]) for trace in record.traces.values()} == {2}


def test_every_move_says_which_test_fired_and_what_it_compared():
    events = usual_run().record.events
    alarms = [event["reason"] for event in events if event["type"] == "drift"]
    assert {"loss rose"} <= {reason["test"] for reason in alarms}
    assert all(reason["values"]["loss"] > reason["values"]["expected"] for reason in alarms)
    _, second = (event["reason"] for event in events if event["type"] == "founded")
    assert second["test"] == "challenger won"
    assert second["values"]["own loss"] < second["values"]["its loss"]


def test_it_is_the_clearance_that_stops_poisoning():
    once = {"staggered": {"devices": 4, "order": ["A", "B"], "first": 1000, "stagger": 200}}
    brief = {"concepts": SUBTLE, "schedule": once, "samples": 2400, "rounds": {"samples": 30}}
    scenario, guarded = recurring(**brief, policy=without("clearance")), recurring(**brief)
    assert run(guarded).scores().poisoning < run(scenario).scores().poisoning


def test_it_is_the_mixture_that_recovers_early():
    bare = run(recurring(policy=without("mixture")))
    assert usual_run().scores().error < 0.8 * bare.scores().error


def test_the_benchmark_prints_each_figure_beside_its_target(monkeypatch):
    together = {"staggered": {"devices": 3, "order": ["A", "B"], "first": 500, "stagger": 0}}
    scenarios = {"simultaneous": recurring(schedule=together, samples=1500)}
    monkeypatch.setattr(parts, "load_scenario", scenarios.get)
    arguments = ["bench", "quality", "--part", "simultaneous", "--seeds", "1", "--jobs", "1"]
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == 0, result.output
    assert "one new cluster" in result.output and "1 of 1" in result.output
