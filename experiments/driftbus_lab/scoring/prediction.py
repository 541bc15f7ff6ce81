"""Prequential quality: every prediction was made before its label was seen."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from driftbus_lab.plan import Trace
from driftbus_lab.scoring.spread import ratio
from driftbus_shared import angles
from driftbus_shared.config import Frozen
from driftbus_shared.model import Array
from driftbus_shared.spec import Task

NOT_LOGGED = -2
"""In `Trace.cluster`: a real agent's log has no row for this index. Its label is NaN."""

_POINTS = 120
_MIN_STEP = 10
_ROUND_SECONDS = (1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 10_800, 21_600, 43_200)
_DAY = 86_400
_LATEST = 1e10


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


class TimedCurve(Curve):
    """The same in each stretch of `step` seconds of data time, from `start`."""

    start: int


class Binned(NamedTuple):
    """For each device and stretch of `step` from `start`: the summed error, and the labels."""

    start: int
    step: int
    sums: Array
    counts: Array

    @property
    def pooled(self) -> tuple[float | None, ...]:
        return tuple(map(ratio, self.sums.sum(axis=0), self.counts.sum(axis=0)))


def errors(label: Array, prediction: Array, task: Task | None, circular: bool) -> Array:
    """Each sample's 0/1 or absolute error."""
    minus = angles.subtraction(circular)
    error: Array = np.abs(minus(prediction, label)) if task == "regression" else prediction != label
    return error.astype(float, copy=False)


def quality(traces: Iterable[Trace], task: Task | None) -> Quality:
    """Pools the labelled rows of all `traces`."""
    traces = list(traces)
    rows = sum(int(np.count_nonzero(trace.cluster != NOT_LOGGED)) for trace in traces)
    label = np.concatenate([np.empty(0), *(trace.label for trace in traces)])
    prediction = np.concatenate([np.empty(0), *(trace.prediction for trace in traces)])
    known = ~np.isnan(label)
    label, count = label[known], int(known.sum())
    with np.errstate(over="ignore"):
        error = errors(label, prediction[known], task, any(trace.circular for trace in traces))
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


def mean_error(traces: Iterable[Trace], task: Task | None, start: int = 0) -> float:
    """The error rate or MAE from each trace's row `start` on. Infinite if it is undefined."""
    error = quality((trace.since(start) for trace in traces), task).error
    return math.inf if error is None else error


def times_of(traces: Mapping[str, Trace]) -> dict[str, Array] | None:
    """Each row's data time, or one between its neighbours'. None unless all devices have times."""
    times = {}
    for name, trace in traces.items():
        if trace.time is None or not len(known := np.flatnonzero(np.abs(trace.time) < _LATEST)):
            return None
        times[name] = np.interp(np.arange(len(trace.time)), known, trace.time[known])
    return times or None


def binned_errors(
    traces: Mapping[str, Trace],
    task: Task | None,
    points: int = _POINTS,
    times: Mapping[str, Array] | None = None,
) -> Binned:
    """In about `points` stretches of a round length: of `times` if given, else of indices."""
    length = max((len(trace.label) for trace in traces.values()), default=0)
    if times:
        first = min(times[name].min() for name in traces)
        last = max(times[name].max() for name in traces)
        least = (last - first) / min(points, math.ceil(length / _MIN_STEP))
        step = next((s for s in _ROUND_SECONDS if s >= least), math.ceil(least / _DAY) * _DAY)
        start = int(first - first % min(step, _DAY))
        bins = int((last - start) // step) + 1
    else:
        start, step = 0, max(_MIN_STEP, math.ceil(length / points))
        step += -step % 10 ** (len(str(step)) - 1)
        bins = math.ceil(length / step)
    sums, counts = np.zeros((len(traces), bins)), np.zeros((len(traces), bins))
    for row, (name, trace) in enumerate(traces.items()):
        at = np.flatnonzero(~np.isnan(trace.label))
        stretch = (((times[name][at] if times else at) - start) // step).astype(np.intp)
        error = errors(trace.label[at], trace.prediction[at], task, trace.circular)
        sums[row] = np.bincount(stretch, error, bins)
        counts[row] = np.bincount(stretch, minlength=bins)
    return Binned(start, step, sums, counts)


def curve(traces: Mapping[str, Trace], task: Task | None, points: int = _POINTS) -> Curve:
    binned = binned_errors(traces, task, points)
    return Curve(step=binned.step, error=binned.pooled)


def timed_curve(
    traces: Mapping[str, Trace], task: Task | None, points: int = _POINTS
) -> TimedCurve | None:
    if not (times := times_of(traces)):
        return None
    binned = binned_errors(traces, task, points, times)
    return TimedCurve(start=binned.start, step=binned.step, error=binned.pooled)
