"""Prequential quality: every prediction was made before its label was seen."""

import math
from collections.abc import Iterable, Mapping

import numpy as np

from driftbus_lab.plan import Trace
from driftbus_lab.scoring.spread import ratio
from driftbus_shared.config import Frozen
from driftbus_shared.model import Array
from driftbus_shared.spec import Task

NOT_LOGGED = -2
"""In `Trace.cluster`: a real agent's log has no row for this index. Its label is NaN."""

_POINTS = 120
_MIN_STEP = 10


class Quality(Frozen):
    """`score` is the accuracy, or in regression the MAE. What is undefined is None."""

    rows: int
    labelled: int
    score: float | None = None
    accuracy: float | None = None
    balanced_accuracy: float | None = None
    mae: float | None = None
    rmse: float | None = None

    @property
    def error(self) -> float | None:
        """The error rate or the MAE: lower is better in every task."""
        return self.mae if self.accuracy is None else 1 - self.accuracy


class Curve(Frozen):
    """The mean error of all devices in each stretch of `step` sample indices."""

    step: int
    error: tuple[float | None, ...]


def errors(label: Array, prediction: Array, task: Task) -> Array:
    """Each sample's 0/1 or absolute error."""
    error: Array = np.abs(prediction - label) if task == "regression" else prediction != label
    return error.astype(float, copy=False)


def quality(traces: Iterable[Trace], task: Task) -> Quality:
    """Pools the labelled rows of all `traces`."""
    traces = list(traces)
    rows = sum(int(np.count_nonzero(trace.cluster != NOT_LOGGED)) for trace in traces)
    label = np.concatenate([np.empty(0), *(trace.label for trace in traces)])
    prediction = np.concatenate([np.empty(0), *(trace.prediction for trace in traces)])
    known = ~np.isnan(label)
    label, count = label[known], int(known.sum())
    with np.errstate(over="ignore"):
        error = errors(label, prediction[known], task)
        if task == "regression":
            mae, mse = ratio(error.sum(), count), ratio(np.square(error).sum(), count)
            rmse = None if mse is None else math.sqrt(mse)
            return Quality(rows=rows, labelled=count, score=mae, mae=mae, rmse=rmse)
    classes = label.astype(np.intp)
    seen, right = np.bincount(classes), np.bincount(classes, 1 - error)
    recalls = right[seen > 0] / seen[seen > 0]
    accuracy = ratio(right.sum(), count)
    return Quality(
        rows=rows,
        labelled=count,
        score=accuracy,
        accuracy=accuracy,
        balanced_accuracy=ratio(recalls.sum(), len(recalls)),
    )


def binned_errors(
    traces: Mapping[str, Trace], task: Task, points: int = _POINTS
) -> tuple[int, Array, Array]:
    """A step, and for each device and stretch of that many indices: summed error, and labels."""
    length = max((len(trace.label) for trace in traces.values()), default=0)
    step = max(_MIN_STEP, math.ceil(length / points))
    step += -step % 10 ** (len(str(step)) - 1)  # up to a round number
    bins = math.ceil(length / step)
    sums, counts = np.zeros((len(traces), bins)), np.zeros((len(traces), bins))
    for row, trace in enumerate(traces.values()):
        at = np.flatnonzero(~np.isnan(trace.label))
        sums[row] = np.bincount(
            at // step, errors(trace.label[at], trace.prediction[at], task), bins
        )
        counts[row] = np.bincount(at // step, minlength=bins)
    return step, sums, counts


def curve(traces: Mapping[str, Trace], task: Task, points: int = _POINTS) -> Curve:
    """With at most `points` stretches."""
    step, sums, counts = binned_errors(traces, task, points)
    return Curve(step=step, error=tuple(map(ratio, sums.sum(axis=0), counts.sum(axis=0))))
