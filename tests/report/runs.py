"""A small run of two devices, and ways to look at what was written of it."""

import csv
import json

import numpy as np
from click.testing import CliRunner

from driftbus_lab.cli import main
from driftbus_lab.plan import Plan
from driftbus_lab.run_folder.run import Run
from driftbus_lab.scoring import score
from driftbus_shared.spec import FleetSpec
from tests.scoring.cases import aggregation, alarm, record, trace, truth_of


def plan(classes=("no", "yes"), target="y"):
    task = "binary" if classes else "regression"
    data = {"features": ["x"], "target": target, "task": task, "classes": classes}
    return Plan(FleetSpec(fleet="f", data=data, model={"hidden": []}), {})


def drifting():
    """a drifts at 20, alarms at 23 and founds cluster 2. b drifts at 30 and never notices."""
    truth = truth_of(a="A" * 20 + "B" * 20, b="A" * 30 + "B" * 10)
    traces = {
        "a": trace([0] * 20 + [1] * 20, [0] * 24 + [1] * 16, [1] * 24 + [-1] * 6 + [2] * 10),
        "b": trace([0] * 30 + [1] * 9 + [np.nan], [0] * 40, 1),
    }
    why = {"test": "novel", "values": {"statistic": 13.25}}
    events = [
        aggregation(1, 0, ("a", 0, 9, 10), ("b", 0, 9, 10)),
        aggregation(1, 1, ("a", 10, 14, 5), ("b", 10, 14, 5)),
        aggregation(1, 2, ("a", 15, 19, 5), ("b", 15, 19, 5)),
        alarm("a", 23) | {"cluster": 1, "reason": why},
        {"type": "founded", "device": "a", "cluster": 2, "index": 29, "reason": {"test": "new"}},
        aggregation(2, 0, ("a", 24, 29, 6)),
        aggregation(1, 3, ("b", 20, 34, 15)),
    ]
    events = [event | {"id": n, "time": 1.7e9 + n} for n, event in enumerate(events, 1)]
    return record(traces, events, [1, 2]), truth


def scored(made, truth=None, task="binary", **fields):
    return Run("title", made, score(made, task, truth), truth=truth, **fields)


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def summary_of(folder):
    return json.loads((folder / "summary.json").read_text())


def report(*arguments, exits=0):
    result = CliRunner().invoke(main, ["report", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == exits, result.output
    return result.output


def finding(number, device, kind, onset, **fields):
    moments = {"index": 39, "since_index": onset, "at": 0.0, "since": 0.0}
    about = {"device": device, "kind": kind, "column": "x", "text": f"x {kind}"}
    return {"type": "finding", "finding": number, "state": "open"} | about | moments | fields
