"""Rivals that learn on each device alone, from its inputs, their history and the newest labels."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from driftbus_lab.compare.rivals.known import Arrivals, arrivals, inputs
from driftbus_lab.plan import Plan, Trace
from driftbus_shared import angles
from driftbus_shared.model import Array

_LIMIT = 6.0
_KEPT = 0.999
"""Least squares forgets over about a thousand labels."""


class _Online(Protocol):
    def predict(self, row: int) -> float: ...

    def learn(self, row: int, label: float) -> None: ...


def least_squares(plan: Plan) -> dict[str, Trace]:
    return _per_device(plan, _LeastSquares)


def forest(plan: Plan) -> dict[str, Trace]:
    return _per_device(plan, _AngleForests if plan.spec.data.circular else _Forest)


def _per_device(plan: Plan, make: Callable[[Plan, Array, Arrivals], _Online]) -> dict[str, Trace]:
    """The first label is repeated until a row that knew of it has been learned."""
    traces = {}
    for device in plan.streams:
        known = arrivals(plan, device)
        model, prediction = make(plan, inputs(plan, device), known), known.newest()
        learned, ready = 0, False
        for row, count in enumerate(known.arrived.tolist()):
            for taught in known.taught[learned:count].tolist():
                if known.arrived[taught]:
                    model.learn(taught, known.label.item(taught))
                    ready = True
            learned = count
            if ready:
                prediction[row] = model.predict(row)
        traces[device] = known.trace(prediction)
    return traces


class _LeastSquares:
    """It predicts the step from the newest label, and keeps within the labels seen.

    For classes it fits one output for each, and answers with the largest. For an angle it fits
    the sine and the cosine.
    """

    def __init__(self, plan: Plan, x: Array, known: Arrivals) -> None:
        self._classes = classes = len(plan.spec.data.classes)
        lags = known.lags(classes)
        self._circular, outputs = known.circular, classes or 1 + known.circular
        self._newest = lags[:, :outputs].copy()
        if outputs == 1 and len(known.taught):
            lags[:, 1:] -= self._newest
            lags[:, 0] -= known.label[known.taught[0]]
        self._rows = np.hstack([np.ones((len(x), 1)), standardised(x), lags])
        self._inverse = np.eye(self._rows.shape[1])
        self._weights = np.zeros((len(self._inverse), outputs))
        self._low, self._high = np.inf, -np.inf

    def predict(self, row: int) -> float:
        out = self._newest[row] + self._rows[row] @ self._weights
        if self._classes:
            return float(out.argmax())
        if self._circular:
            return angles.direction(*out)
        newest = self._newest.item(row)
        return float(min(max(out.item(), min(self._low, newest)), max(self._high, newest)))

    def learn(self, row: int, label: float) -> None:
        z, inverse = self._rows[row], self._inverse
        self._low, self._high = min(self._low, label), max(self._high, label)
        wanted = np.arange(self._classes) == label if self._classes else label
        if self._circular:
            wanted = np.array(angles.point(label))
        direction = inverse @ z
        gain = direction / (_KEPT + z @ direction)
        self._weights += np.outer(gain, wanted - self._newest[row] - z @ self._weights)
        inverse -= np.outer(gain, direction)
        if inverse.trace() < len(inverse):  # Else a column that stands still would wind it up.
            self._inverse = (inverse + inverse.T) / (2 * _KEPT)


class _Forest:
    """river's defaults: ten trees, each replaced when its own drift detector fires."""

    def __init__(self, plan: Plan, x: Array, known: Arrivals) -> None:
        from river import forest  # It is slow to import.

        classes = len(plan.spec.data.classes)
        self._rows = np.hstack([standardised(x), known.lags(classes)])
        self._kind = int if classes else float
        self._model = (
            forest.ARFClassifier(seed=plan.seed)
            if classes
            else forest.ARFRegressor(seed=plan.seed, leaf_prediction="mean")
        )

    def predict(self, row: int) -> float:
        return float(self._model.predict_one(self._features(row)) or 0)

    def learn(self, row: int, label: float) -> None:
        self._model.learn_one(self._features(row), self._kind(label))

    def _features(self, row: int) -> dict[int, float]:
        return dict(enumerate(self._rows[row].tolist()))


class _AngleForests:
    """One forest for an angle's sine, and one for its cosine."""

    def __init__(self, plan: Plan, x: Array, known: Arrivals) -> None:
        self._forests = _Forest(plan, x, known), _Forest(plan, x, known)

    def predict(self, row: int) -> float:
        return angles.direction(*(forest.predict(row) for forest in self._forests))

    def learn(self, row: int, label: float) -> None:
        for forest, part in zip(self._forests, angles.point(label), strict=True):
            forest.learn(row, part)


def standardised(x: Array) -> Array:
    """Each row by the mean and spread up to that row, and clipped as Driftbus clips its inputs."""
    shifted, count = x - x[:1], np.arange(1, len(x) + 1)[:, None]
    mean = shifted.cumsum(axis=0) / count
    spread = np.sqrt(np.maximum(np.square(shifted).cumsum(axis=0) / count - mean**2, 0))
    scaled: Array = np.clip((shifted - mean) / np.where(spread > 0, spread, 1), -_LIMIT, _LIMIT)
    return scaled
