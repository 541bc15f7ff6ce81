"""Two things that any test on a sensor stream must allow for: its rows are not independent, and
its inputs move to values that a model has never seen."""

import math
from operator import le

import numpy as np

from driftbus_shared.model import Array
from driftbus_shared.spec import Scaling

_DEVIATIONS = 2.0
"""A model knows inputs within this many standard deviations of its scaling's mean: all of a uniform
input's range, and 95% of a normal one's."""


def dependence(values: Array) -> float:
    """How many consecutive values are worth one independent value.

    It is their integrated autocorrelation time, 1 + 2 (r1 + r2 + ...). The sum ends at the first
    correlation that is within two standard errors of zero.
    """
    centred, total = values - np.add.reduce(values) / len(values), 1.0
    variance = float(centred.dot(centred))
    chance = 2 * variance / math.sqrt(len(values))
    for lag in range(1, len(values)):
        covariance = float(centred[lag:].dot(centred[:-lag]))
        if covariance <= chance:
            break
        total += 2 * covariance / variance
    return total


class FamiliarInputs:
    """For each input, the range that covers the `rows` a model has learned, and its `scaling`."""

    def __init__(self, rows: Array, scaling: Scaling | None = None) -> None:
        if scaling:
            ends = scaling.mean + np.outer([-_DEVIATIONS, _DEVIATIONS], scaling.scale)
            rows = np.vstack([rows, ends])
        self._low, self._high = rows.min(0, initial=np.inf), rows.max(0, initial=-np.inf)
        self._lows, self._highs = self._low.tolist(), self._high.tolist()

    def columns(self, x: Array) -> Array:
        """Whether each value of `x`, which is one row or several, lies in its input's range."""
        return np.asarray((self._low <= x) & (x <= self._high))

    def rows(self, x: Array) -> Array:
        """Whether all of a row's values do, for each row."""
        return np.asarray(self.columns(x).all(axis=-1))

    def row(self, x: Array) -> bool:
        values = x.tolist()
        return all(map(le, self._lows, values)) and all(map(le, values, self._highs))
