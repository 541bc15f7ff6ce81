"""A failed sensor costs one column, never the row."""

import numpy as np
import pytest

from driftbus_lab.fleet import run_fleet
from driftbus_lab.plan import Plan, Stream
from driftbus_shared.spec import FleetSpec
from tests.health.kit import pump, run, spec

ROWS, DEATH, FLIP = 2600, 1000, 1500
CLASSES = {"binary": ["0", "1"], "multiclass": ["0", "1", "2"], "regression": []}


def stream(task, seed, blank):
    """`c` is irrelevant. The concept flips at `FLIP`."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(ROWS, 3)) + np.array([0, 0, 700])
    y = (x[:, 0] + x[:, 1]) * np.where(np.arange(ROWS) < FLIP, 1, -1) + rng.normal(0, 0.3, ROWS)
    if task != "regression":
        y = np.digitize(y, [0] if task == "binary" else [-0.6, 0.6]).astype(float)
    x[blank, 2] = np.nan
    return Stream(x, y)


def outcome(task, policy, blank, seed=0, devices=2):
    """The mean error, the devices that noticed the flip, and those that contributed after it."""
    data = {"features": [*"abc"], "target": "y", "task": task, "classes": CLASSES[task]}
    streams = {f"d{n}": stream(task, devices * seed + n, blank) for n in range(devices)}
    fleet = FleetSpec(fleet="plant", data=data, policy={"name": policy})
    record = run_fleet(Plan(fleet, streams, seed=seed), "memory")
    misses = np.array([abs(trace.label - trace.prediction) for trace in record.traces.values()])
    drifts = [e for e in record.events if e["type"] == "drift" and 0 <= e["index"] - FLIP < 300]
    parts = [part for event in record.events for part in event.get("contributions", ())]
    return (
        (misses if task == "regression" else misses > 0).mean(),
        {event["device"] for event in drifts},
        {part["device"] for part in parts if part["first"] > FLIP},
    )


@pytest.mark.parametrize("policy", ["guarded", "retrain", "global"])
@pytest.mark.parametrize("task", CLASSES)
def test_devices_with_a_blank_column_learn_alarm_and_contribute_like_healthy_ones(task, policy):
    """One draw in a few takes `retrain` back to the wrong cluster, so its error is a mean."""
    seeds = range(4 if policy == "retrain" else 1)
    healthy, alarmed, _ = zip(*(outcome(task, policy, slice(0), s) for s in seeds), strict=True)
    assert {len(devices) for devices in alarmed} == {0 if policy == "global" else 2}
    for blank in slice(None), slice(DEATH, None):
        runs = (outcome(task, policy, blank, seed) for seed in seeds)
        errors, also_alarmed, contributed = zip(*runs, strict=True)
        assert np.mean(errors) < 1.1 * np.mean(healthy) and also_alarmed == alarmed
        assert {len(devices) for devices in contributed} == {2}


@pytest.mark.parametrize("fault", [np.nan, 1234.0], ids=["missing", "stuck"])
@pytest.mark.parametrize("policy", ["guarded", "retrain", "global"])
def test_a_failed_column_teaches_the_cluster_nothing(policy, fault):
    table = pump(0, 4000)
    table[1500:, 0] = fault
    record = run(table, spec_=spec(policy))
    *_, before, _, after = [v.model for v in record.versions if v.cluster == record.clusters[-1]]
    same = [
        np.allclose(old / before.scaling.scale[at], new / after.scaling.scale[at], rtol=1e-3)
        for at, (old, new) in enumerate(zip(before.weights["w0"], after.weights["w0"], strict=True))
    ]
    assert same == [True, False, False]
    assert after.scaling.scale[0] == pytest.approx(table[:1500, 0].std(), rel=0.3)
    trace = record.traces["d0"]
    assert abs(trace.label - trace.prediction)[1600:].mean() < 2
