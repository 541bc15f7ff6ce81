"""What is normal for a few columns: their means and covariances, from which each predicts the rest.

With P the inverse of the correlation matrix and u the standardised row, (P u)_j / P_jj is what is
left of column j after its linear regression on all the others. One inverse gives every residual.
"""

from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from pydantic import PlainSerializer, PlainValidator

from driftbus_shared.model import Array

MEMORY = 8192
"""Rows. Until there are twice as many, the weight of a row grows with its position."""

NOISE = 0.003
"""No column is believed to be predictable to less than this share of its variance."""
_WILD = 5.0
_PATTERNS = 32


def _unpack(value: Any) -> Array:
    if isinstance(value, np.ndarray):
        return value
    shape, data = value
    return np.frombuffer(data, "<f8").reshape(shape).copy()


Exact = Annotated[
    Array, PlainValidator(_unpack), PlainSerializer(lambda a: (a.shape, a.astype("<f8").tobytes()))
]
"""Saved in double precision: a latitude varies in its seventh digit."""


@dataclass(slots=True)
class Moments:
    """`count` is of the rows that had both columns. `step` is the mean squared change from one row
    to the next, and `changes` the share of rows in which there was one."""

    count: Exact
    mean: Exact
    covariance: Exact
    step: Exact
    changes: Exact

    @classmethod
    def empty(cls, width: int) -> Self:
        square, row = np.zeros((width, width)), np.zeros(width)
        return cls(square, row, square.copy(), row.copy(), row.copy())

    @property
    def memory(self) -> Array:
        """How many rows of each column are worth one independent row."""
        variance = np.maximum(self.covariance.diagonal(), 0.0)
        return np.asarray(np.maximum(4 * variance / np.maximum(self.step, 1e-60) - 1, 1))


class Fit(NamedTuple):
    """`standardised @ weights` are the residuals, with a variance of 1."""

    weights: Array

    @property
    def unexplained(self) -> Array:
        """Each residual's standard deviation, as a share of its column's."""
        own: Array = self.weights.diagonal()
        return 1 / np.where(own > 0, own, 1.0)


class Normal:
    def __init__(self, moments: Moments) -> None:
        self.moments = moments
        self.refit()

    def learn(self, rows: Array) -> Array:
        """NaN is a missing reading. Gives the rows as learned: a lone wild value is drawn in."""
        old = self.moments
        present = rows == rows
        counts = present.T @ present.astype(float)
        own = counts.diagonal()
        ordered, at = np.sort(rows, axis=0), np.arange(len(own))
        low, high = ordered[1], ordered[own.astype(int) - 2, at]
        reach = _WILD * (high - low)
        rows = np.fmin(np.fmax(rows, low - reach), high + reach)
        if not old.count.diagonal().all():
            old.mean = np.where((old.count.diagonal() > 0) | (own < 2), old.mean, (low + high) / 2)
        counts *= np.outer(own > 1, own > 1)
        old.count += counts
        rate = counts * np.maximum(2 / np.maximum(old.count + counts, 1), 1 / MEMORY)
        each, own_rate = rate / np.maximum(counts, 1), rate.diagonal()
        centred = np.where(present & (own > 0), rows - old.mean, 0.0)
        shift = each.diagonal() * centred.sum(0)
        old.mean += shift
        old.covariance += each * (centred.T @ centred) - rate * old.covariance
        old.covariance -= np.outer(shift, shift)
        steps = np.where(present[1:] & present[:-1] & (own > 0), rows[1:] - rows[:-1], 0.0)
        old.step += each.diagonal() * (steps * steps).sum(0) - own_rate * old.step
        old.changes += each.diagonal() * (steps != 0).sum(0) - own_rate * old.changes
        return np.where(present, rows, np.nan)

    def refit(self) -> None:
        """A column that wanders slowly has shown few independent values, and is trusted less."""
        moments = self.moments
        variance = np.maximum(moments.covariance.diagonal(), 0.0)
        self.mean, self.spread = moments.mean.copy(), np.sqrt(variance)
        varies = self.spread > 1e-12 * np.abs(self.mean) + 1e-30
        self.scale = varies / np.where(varies, self.spread, 1.0)
        correlation = (moments.covariance * np.outer(self.scale, self.scale)).clip(-1, 1)
        np.fill_diagonal(correlation, 1.0)
        if moments.count.min() < moments.count.max():  # Pairs from different rows may disagree.
            values, vectors = np.linalg.eigh(correlation)
            correlation = (vectors * np.abs(values)) @ vectors.T
        self.correlation = correlation
        self._ridge = np.minimum(moments.memory / np.maximum(moments.count.diagonal(), 1), 10)
        self._fits: dict[bytes, Fit] = {}
        self._lines: dict[tuple[int, tuple[int, ...]], tuple[float, list[float], Any]] = {}

    def fit(self, present: Array) -> Fit:
        """Among the columns that are `present`. The weights of the others are 0."""
        if (fit := self._fits.get(key := present.tobytes())) is None:
            both = np.outer(present, present)
            noisy = self.correlation * both + NOISE * np.eye(len(both))
            weights = np.linalg.inv(noisy + np.diag(self._ridge))
            weights *= both / np.sqrt(((noisy @ weights) * weights).sum(0))
            if len(self._fits) >= _PATTERNS:
                self._fits.clear()
            fit = self._fits[key] = Fit(weights)
        return fit

    def residuals(self, standardised: Array) -> Array:
        """Of each reading, given the others in its row. 0 where it is missing."""
        present = standardised == standardised
        if present.all():
            return standardised @ self.fit(present[0]).weights
        residuals = np.where(present, standardised, 0.0)
        alike: dict[bytes, list[int]] = {}
        for at, pattern in enumerate(present):
            alike.setdefault(pattern.tobytes(), []).append(at)
        for rows in alike.values():
            residuals[rows] = residuals[rows] @ self.fit(present[rows[0]]).weights
        return residuals

    def expect(self, column: int, row: list[float]) -> float:
        """What the other readings of `row` say that `column` should read."""
        key = column, tuple(at for at, value in enumerate(row) if value == value and at != column)
        if (line := self._lines.get(key)) is None:
            if len(self._lines) >= _PATTERNS:
                self._lines.clear()
            present = np.isin(np.arange(len(row)), [column, *key[1]])
            weights = self.fit(present).weights[:, column]
            slopes = -weights * self.scale * self.spread[column] / weights[column]
            slopes[column] = 0.0
            line = self._lines[key] = self.mean.item(column), self.mean.tolist(), slopes.tolist()
        level, means, slopes = line
        return float(level + sum(slopes[at] * (row[at] - means[at]) for at in key[1]))
