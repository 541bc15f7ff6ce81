"""What a fleet engineer would try instead: river on each device, or the last label."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from river import linear_model, optim, tree

from driftbus_lab.plan import NO_CLUSTER, Plan, Stream, Trace
from driftbus_shared.model import Array
from driftbus_shared.spec import DataSpec

_LIMIT = 6.0


def last_label(plan: Plan) -> dict[str, Trace]:
    """The newest label that has arrived, or 0 before any has."""
    traces = {}
    for device, stream in plan.streams.items():
        waiting = np.full(plan.label_delay + 1, np.nan)
        arrived = np.concatenate([waiting, stream.y])[: len(stream.y)]
        newest = np.maximum.accumulate(np.where(np.isnan(arrived), 0, np.arange(len(arrived))))
        traces[device] = _trace(stream, np.nan_to_num(arrived[newest]))
    return traces


def river_linear(plan: Plan) -> dict[str, Trace]:
    return _per_device(plan, _linear, scaled=True)


def river_tree(plan: Plan) -> dict[str, Trace]:
    """The regressor's leaves hold linear models, and so need scaling. The classifier's do not."""
    return _per_device(plan, _tree, scaled=plan.spec.data.task == "regression")


def _linear(data: DataSpec) -> Any:
    if data.task == "regression":
        return linear_model.LinearRegression(_stable_sgd(data))
    if data.task == "binary":
        return linear_model.LogisticRegression(optim.SGD(0.05), intercept_lr=0.05)
    return linear_model.SoftmaxRegression(optim.SGD(0.05))


def _tree(data: DataSpec) -> Any:
    if data.task == "regression":
        leaf = linear_model.LinearRegression(_stable_sgd(data))
        return tree.HoeffdingTreeRegressor(leaf_model=leaf)
    return tree.HoeffdingTreeClassifier()


def _stable_sgd(data: DataSpec) -> Any:
    """river's default rate, lowered where there are so many inputs that it would diverge."""
    return optim.SGD(min(0.01, 0.1 / data.inputs))


def _per_device(plan: Plan, build: Callable[[DataSpec], Any], scaled: bool) -> dict[str, Trace]:
    data, delay, traces = plan.spec.data, plan.label_delay, {}
    as_label = {"regression": float, "binary": bool, "multiclass": int}[data.task]
    # river's softmax has no intercept of its own.
    constant = {"one": 1.0} if build is _linear and data.task == "multiclass" else {}
    for device, stream in plan.streams.items():
        model, labels = build(data), stream.y.tolist()
        x = standardised(stream.x) if scaled else stream.x
        prediction = np.zeros(len(labels))
        for index in range(len(labels)):
            prediction[index] = model.predict_one(_features(x[index]) | constant) or 0
            due = index - delay
            if due >= 0 and not math.isnan(labels[due]):
                model.learn_one(_features(x[due]) | constant, as_label(labels[due]))
        traces[device] = _trace(stream, prediction)
    return traces


def standardised(x: Array) -> Array:
    """Each row by the mean and spread up to that row, and clipped as Driftbus clips its inputs.

    This is river's `StandardScaler` but for the clip, without which SGD diverges on real logs.
    """
    shifted, count = x - x[:1], np.arange(1, len(x) + 1)[:, None]
    mean = shifted.cumsum(axis=0) / count
    spread = np.sqrt(np.maximum(np.square(shifted).cumsum(axis=0) / count - mean**2, 0))
    scaled: Array = np.clip((shifted - mean) / np.where(spread > 0, spread, 1), -_LIMIT, _LIMIT)
    return scaled


def _features(row: Array) -> dict[Any, float]:
    return dict(enumerate(row.tolist()))


def _trace(stream: Stream, prediction: Array) -> Trace:
    return Trace(stream.y, prediction, np.full(len(prediction), NO_CLUSTER))


BASELINES: dict[str, tuple[str, Callable[[Plan], dict[str, Trace]]]] = {
    "river linear": ("river's linear model, per device", river_linear),
    "river tree": ("river's Hoeffding tree, per device", river_tree),
    "last label": ("repeats the last label that arrived", last_label),
}
