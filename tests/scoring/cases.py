"""Small runs, written out so that their scores can be worked out by hand."""

import numpy as np

from driftbus_lab.plan import NO_CLUSTER, Record, Trace
from driftbus_lab.truth import Truth


def trace(label, prediction=None, cluster=NO_CLUSTER):
    label = np.array(label, dtype=float)
    prediction = np.nan_to_num(label) if prediction is None else np.array(prediction, dtype=float)
    return Trace(label, prediction, np.broadcast_to(cluster, label.shape).copy())


def record(traces, events=(), clusters=()):
    return Record(traces, list(events), [], list(clusters))


def alarm(device, index):
    return {"type": "drift", "device": device, "index": index}


def aggregation(cluster, version, *parts):
    return {
        "type": "aggregation",
        "cluster": cluster,
        "version": version,
        "contributions": [
            dict(zip(("device", "first", "last", "count"), part, strict=True)) for part in parts
        ],
    }


def truth_of(**devices):
    """Each device's concepts as one letter per sample. A drift starts where the letter changes."""
    names = sorted(set("".join(devices.values()))) or ["A"]
    concept = {d: np.array([names.index(c) for c in text], int) for d, text in devices.items()}
    drifts = {d: (np.flatnonzero(np.diff(c)) + 1).tolist() for d, c in concept.items()}
    return Truth(names, concept, drifts)
