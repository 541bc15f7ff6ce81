"""A device that is choosing its cluster."""

import numpy as np
import pytest

from driftbus_agent.learning.samples import Sample
from driftbus_agent.policies.guarded.decisions.probation import Probation
from driftbus_lab.fleet import run_fleet
from driftbus_lab.plan import Plan, Stream
from driftbus_shared.spec import FleetSpec
from tests.protocol.kit import Hub, Wire, make_spec

FIRST, SECOND, THIRD = (1, 1), (-1, 1), (1, -1)
DRIFT, ROWS = 2500, 3400


def stream(task, seed, *concepts):
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(ROWS, 2)), np.zeros(ROWS)
    for start, weights in concepts:
        y[start:] = x[start:] @ weights
    y += rng.normal(0, 0.2, ROWS)
    return Stream(x, y if task == "regression" else (y > 0) * 1.0)


@pytest.mark.parametrize("task", ["binary", "regression"])
@pytest.mark.parametrize("known", [True, False], ids=["known", "new"])
@pytest.mark.parametrize("after", [290, 325], ids=["before the verdict", "just after it"])
def test_the_device_ends_in_the_newer_concepts_cluster(task, known, after):
    classes = ["0", "1"] if task == "binary" else []
    data = {"features": [*"ab"], "target": "y", "task": task, "classes": classes}
    streams = {
        "changing": stream(task, 0, (0, FIRST), (DRIFT, SECOND), (DRIFT + after, THIRD)),
        "steady": stream(task, 1, (0, THIRD if known else FIRST)),
    }
    record = run_fleet(Plan(FleetSpec(fleet="plant", data=data), streams), "memory")
    changing, steady = (int(trace.cluster[-1]) for trace in record.traces.values())
    moves = [e for e in record.events if e["type"] in ("joined", "founded")]
    last = [event for event in moves if event["device"] == "changing"][-1]
    assert last["cluster"] == changing and (changing == steady) == known
    assert DRIFT + after < last["index"] < DRIFT + after + 400


def settled_fleet(probation=1000):
    """Three devices whose cluster has had over ten rounds, and a newcomer."""
    policy = {"name": "guarded", "guarded": {"probation": probation}}
    wire = Wire(Hub(make_spec(policy=policy, rounds={"samples": 30})), *"abc")
    wire.feed(450)
    assert wire.hub.state.clusters[1].version >= 10
    return wire, wire.start("new")


def test_a_probation_ends_only_once_the_device_s_own_model_has_been_measured():
    """A change that is noticed late leaves a long probation with an unmeasured challenger."""
    _, agent = settled_fleet(probation=100)
    probation = Probation(agent.membership, None)
    x = np.random.default_rng(0).normal(size=(200, 2))
    samples = [Sample(n, row, float(row[0] > 0)) for n, row in enumerate(x)]
    for sample in samples[:100]:
        probation.add(sample)
    assert probation.review() is None
    for sample in samples[100:]:
        probation.add(sample)
    assert "own loss" in probation.review().reason.values


@pytest.mark.parametrize("contrary", [True, False])
def test_a_newcomer_s_labels_leave_the_shared_model_as_soon_as_they_contradict_it(contrary):
    wire, agent = settled_fleet()
    wire.feed(60, "new", rule=lambda x: (x[0] > x[1]) != contrary)
    assert bool(agent.sums.summands["model"].news()) != contrary
