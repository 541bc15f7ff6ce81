"""A concept that changes again while the device is choosing its cluster."""

import numpy as np
import pytest

from driftbus_lab.fleet import run_fleet
from driftbus_lab.plan import Plan, Stream
from driftbus_shared.spec import FleetSpec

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
