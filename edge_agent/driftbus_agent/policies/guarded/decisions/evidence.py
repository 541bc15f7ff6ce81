"""The likelihood ratio behind every decision: does a model err more than is expected of it?

An *error* is 1 for a wrong class and 0 for a right one. In regression it is a residual's distance
from the residuals just before it, so an offset, steady or wandering, is no error. *Evidence* is the
log-likelihood ratio of a risen error against the expected one, in nats per independent sample.
"""

import math
import sys
from collections import deque
from collections.abc import Mapping
from itertools import repeat
from typing import Protocol

import numpy as np

from driftbus_shared import angles
from driftbus_shared.medians import median
from driftbus_shared.messages import Reason
from driftbus_shared.model import Array
from driftbus_shared.spec import DataSpec, Scaling

_TURNED_WRONG = (0.08, 0.25, 0.8)
"""The shares of right answers that a drift may turn wrong. The first is the least that counts as
another concept. They are a factor of 3 apart, since a CUSUM that is off by less loses little."""
_LEAST_RATE = 0.005
"""No error rate is taken to be lower, so that it takes three wrong answers to reach 13 nats."""
_WIDER = 4.0
"""Errors that have risen are this many times wider. The evidence turns positive at 1.85 times."""
_CAP = 6.0
"""A larger error counts as this many expected ones, so that it takes five to reach 13 nats."""
_LEVEL = 5
"""A residual's level is the median of this many before it, which two wild values cannot move."""
_NEGLIGIBLE = 0.02
"""An error below this share of the target's standard deviation does not separate two concepts."""
_GUESSED_ANGLE = 90.0
"""The mean error of a guess at an angle."""
_TINY = sys.float_info.min


class Measure(Protocol):
    """Errors and evidence for one task. `answers` are one model's, or a row for each of several."""

    def errors(self, answers: Array, y: Array) -> Array: ...

    def losses(self, answers: Array, y: Array) -> Array:
        """Errors with any offset left in, as a cluster's published loss has them."""

    def constant_errors(self, y: Array) -> Array:
        """The errors of always giving the same answer."""

    def capped(self, errors: Array) -> Array:
        """With the largest few lowered, so that none decides a mean."""

    def least(self, y: Array) -> float:
        """No model is expected to err less than this on such labels."""

    def untrained(self, scaling: Scaling) -> float:
        """The loss to expect of a model whose loss nobody has measured."""

    def evidence(self, error: float, expected: float) -> list[float]:
        """For each size of rise, the smallest first. `error` is one sample's, or a mean."""

    def calibrate(self, answers: Array, y: Array, shared: float) -> Array:
        """Learn what `step` should expect from these samples, and from the cluster's loss.

        Returns their errors, less what is now expected of them or as multiples of it.
        """

    def step(self, answer: float, y: float) -> tuple[float, float]:
        """The error on a stream's next sample, and the error to expect of such a sample."""


class ClassMeasure:
    """Errors are coin flips, with a rate for each answer: another mix of classes is no drift."""

    def __init__(self, classes: int) -> None:
        self._rates = [1.0] * classes

    def errors(self, answers: Array, y: Array) -> Array:
        return np.asarray(answers != y, dtype=np.float64)

    losses = errors

    def constant_errors(self, y: Array) -> Array:
        return self.errors(np.full_like(y, np.bincount(y.astype(int)).argmax()), y)

    def capped(self, errors: Array) -> Array:
        return errors

    def least(self, y: Array) -> float:
        return _LEAST_RATE

    def untrained(self, scaling: Scaling) -> float:
        return 1 - 1 / len(self._rates)

    def evidence(self, error: float, expected: float) -> list[float]:
        if not error:
            return _IF_RIGHT
        odds, steps = 1 / max(expected, _LEAST_RATE) - 1, []
        for share, right in zip(_TURNED_WRONG, _IF_RIGHT, strict=True):
            steps.append(error * math.log(1 + share * odds) + (1 - error) * right)
        return steps

    def calibrate(self, answers: Array, y: Array, shared: float) -> Array:
        errors, given, classes = self.errors(answers, y), answers.astype(int), len(self._rates)
        wrong, seen = np.bincount(given, errors, classes), np.bincount(given, minlength=classes)
        jeffreys = (wrong + 0.5) / (seen + 1)
        self._rates = np.maximum(jeffreys, max(shared, errors.mean())).tolist()
        return np.asarray(errors - jeffreys[given])

    def step(self, answer: float, y: float) -> tuple[float, float]:
        return float(answer != y), self._rates[int(answer)]


_IF_RIGHT = [math.log(1 - share) for share in _TURNED_WRONG]


class ValueMeasure:
    """Errors have a Laplace distribution, which is wider where the answer moves more."""

    def __init__(self, circular: bool = False) -> None:
        self._circular, self._minus = circular, angles.subtraction(circular)
        self._calm = self._slope = 0.0
        self._residuals = deque([0.0] * _LEVEL, _LEVEL)
        self._answers = self._residuals.copy()

    def errors(self, answers: Array, y: Array) -> Array:
        residuals = self._minus(y, answers)
        mirrored = np.concatenate([residuals[..., _LEVEL:0:-1], residuals[..., :-1]], axis=-1)
        count = residuals.shape[-1]
        distances = (self._minus(residuals, mirrored[..., at : at + count]) for at in range(_LEVEL))
        return np.abs(_median_of_five(*distances))

    def losses(self, answers: Array, y: Array) -> Array:
        return np.asarray(np.abs(self._minus(y, answers)))

    def constant_errors(self, y: Array) -> Array:
        return self.errors(np.zeros_like(y), y)

    def capped(self, errors: Array) -> Array:
        """The largest, and one more in each hundred, count as the next largest."""
        rank = len(errors) - 2 - len(errors) // 100
        return np.asarray(np.minimum(errors, np.partition(errors, rank)[rank]))

    def least(self, y: Array) -> float:
        y = angles.unwrapped(y) if self._circular else y
        return _NEGLIGIBLE * float(self.capped(abs(y - median(y))).std())

    def untrained(self, scaling: Scaling) -> float:
        return _GUESSED_ANGLE if self._circular else scaling.target_scale

    def evidence(self, error: float, expected: float) -> list[float]:
        times = error / (expected or _TINY)
        return [(1 - 1 / _WIDER) * (_CAP if times > _CAP else times) - math.log(_WIDER)]

    def calibrate(self, answers: Array, y: Array, shared: float) -> Array:
        errors, moves = (
            self.capped(self.errors(answers, y)),
            self.capped(self.constant_errors(answers)),
        )
        usual = float(errors.mean())
        calm = float(errors[moves <= median(moves)].mean())
        self._calm = max(min(calm, usual), self.least(y)) or _TINY
        self._slope = max(usual - self._calm, 0) / (float(moves.mean()) or 1.0)
        expected = self._calm + self._slope * moves
        return np.asarray(np.minimum(errors, _CAP * expected) / expected)

    def step(self, answer: float, y: float) -> tuple[float, float]:
        residual = self._minus(y, answer)
        if self._circular:
            error = abs(sorted(map(self._minus, repeat(residual), self._residuals))[_LEVEL // 2])
            move = abs(sorted(map(self._minus, repeat(answer), self._answers))[_LEVEL // 2])
        else:  # The median distance is then the distance from the median.
            error = abs(residual - sorted(self._residuals)[_LEVEL // 2])
            move = abs(answer - sorted(self._answers)[_LEVEL // 2])
        self._residuals.append(residual)
        self._answers.append(answer)
        return error, self._calm + self._slope * move


def _median_of_five(a: Array, b: Array, c: Array, d: Array, e: Array) -> Array:
    """The least and the greatest of the first four cannot be it. That leaves a median of three."""
    f = np.maximum(np.minimum(a, b), np.minimum(c, d))
    g = np.minimum(np.maximum(a, b), np.maximum(c, d))
    return np.asarray(np.maximum(np.minimum(f, g), np.minimum(np.maximum(f, g), e)))


def measure_for(data: DataSpec) -> Measure:
    if data.task == "regression":
        return ValueMeasure(data.circular)
    return ClassMeasure(len(data.classes))


def mean(measure: Measure, errors: Array) -> float:
    return float(np.add.reduce(measure.capped(errors)) / len(errors))


def reason(test: str, values: Mapping[str, float]) -> Reason:
    """Figures that are unknown, or that a broken model has made infinite, are left out."""
    return Reason(test=test, values={name: v for name, v in values.items() if math.isfinite(v)})
