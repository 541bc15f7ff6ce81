"""FedDrift's own measure: train up to the end of step t, then test frozen on step t + 1."""

import numpy as np

from driftbus_agent.learning.learners import load_backend
from driftbus_lab.plan import NO_CLUSTER, Plan, Record, Trace
from driftbus_shared.model import Model
from driftbus_shared.outputs import answers


def frozen(plan: Plan, record: Record, step: int) -> dict[str, Trace]:
    """What a Driftbus run would have answered under that rule. The first step has no answers.

    At the end of a step, a device's frozen model is its cluster's newest version that holds no
    later sample of any device. A device between clusters is scored with the one that it left, and
    one that has had no model yet with its most frequent label.
    """
    backend = load_backend("numpy", plan.spec)
    traces = {}
    before = {
        end: _models_before(record, end)
        for end in range(step, max(len(y) for _, y, _ in plan.streams.values()), step)
    }
    for device, (x, y, _) in plan.streams.items():
        visited, prediction = record.traces[device].cluster, np.full(len(y), np.nan)
        for end in range(step, len(y), step):
            models, rows = before[end], slice(end, end + step)
            held = visited[:end][np.isin(visited[:end], list(models))]
            if len(held):
                outputs = backend.panel([models[int(held[-1])]]).predict_many(x[rows])
                prediction[rows] = answers(plan.spec.data.task, outputs[0])
            else:
                prediction[rows] = np.bincount(y[:end].astype(int)).argmax()
        traces[device] = Trace(y, prediction, np.full(len(y), NO_CLUSTER))
    return traces


def _models_before(record: Record, end: int) -> dict[int, Model]:
    """Each cluster's last version before the first that was trained on sample `end` or later."""
    too_late: dict[int, int] = {}
    for event in record.events:
        if event["type"] == "aggregation" and any(c["last"] >= end for c in event["contributions"]):
            too_late.setdefault(event["cluster"], event["version"])
    return {
        v.cluster: v.model
        for v in sorted(record.versions, key=lambda v: v.version)
        if v.version < too_late.get(v.cluster, v.version + 1)
    }
