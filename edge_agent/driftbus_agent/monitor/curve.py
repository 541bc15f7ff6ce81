"""The target as a curved function of the inputs: a ridge regression on them and their products.

A straight line mistakes each new season or load for a deviation, and misses a wrong gain where the
relation bends.
"""

import functools
from dataclasses import dataclass
from typing import Self

import numpy as np

from driftbus_agent.monitor.normal import MEMORY, NOISE, Exact
from driftbus_shared.model import Array

_ALL_PAIRS = 6
"""Of more inputs than this, only the squares are taken."""
_ROWS_PER_TERM = 64
_RIDGE = 1e-3


@dataclass(slots=True)
class CurveState:
    """`sums` are the products of the terms and the target, around `origin`. `bounds` are those of
    the inputs seen."""

    origin: Exact
    bounds: Exact
    sums: Exact

    @classmethod
    def around(cls, origin: Array) -> Self:
        terms = len(_pairs(len(origin) - 1)[0]) + 1
        return cls(origin.copy(), np.array([origin[:-1]] * 2), np.zeros((terms, terms)))


class Curve:
    """A row's last column is the target. `spread` is the residuals', or 0 until it is `fit`."""

    def __init__(self, state: CurveState) -> None:
        self._state = state
        self.spread = 0.0
        self.fit()

    def learn(self, rows: Array) -> None:
        """`rows` have had their wild values drawn in."""
        state, rows = self._state, rows[~np.isnan(rows).any(1)]
        if len(rows):
            seen = np.vstack([state.bounds, rows[:, :-1]])
            state.bounds = np.array([seen.min(0), seen.max(0)])
            terms = self._terms(rows)
            state.sums = state.sums * (1 - len(rows) / MEMORY) + terms.T @ terms

    def fit(self) -> None:
        sums = self._state.sums
        self._low, self._high = self._state.bounds
        if (count := sums.item(0)) < _ROWS_PER_TERM * len(sums):
            return
        scale = np.sqrt(sums.diagonal()) + 1e-30
        scaled = sums / np.outer(scale, scale)
        weights = np.linalg.solve(
            scaled[:-1, :-1] + _RIDGE * np.eye(len(sums) - 1), scaled[:-1, -1]
        )
        weights = np.append(-weights, 1.0)
        variance = max(weights @ scaled @ weights, NOISE * (1 - scaled[0, -1] ** 2))
        self.spread = float(scale[-1] * np.sqrt(variance / count))
        self._weights = weights * scale[-1] / scale / (self.spread or np.inf)

    def residuals(self, rows: Array) -> Array:
        """In units of `spread`, and 0 where a reading is missing.

        Beyond the inputs seen, the curve may be off by twice as much as it moves out there.
        """
        residuals = self._terms(rows) @ self._weights
        familiar = rows.copy()
        familiar[:, :-1] = np.minimum(np.maximum(rows[:, :-1], self._low), self._high)
        if (familiar != rows).any():
            slack = 2 * np.abs(residuals - self._terms(familiar) @ self._weights)
            residuals = np.nan_to_num(residuals - np.clip(residuals, -slack, slack))
        return np.asarray(residuals)

    def _terms(self, rows: Array) -> Array:
        """A constant, the inputs, their products, and the target."""
        centred = np.ones((len(rows), rows.shape[1] + 1))
        centred[:, 1:] = rows - self._state.origin
        left, right = _pairs(rows.shape[1] - 1)
        return np.column_stack([centred[:, left] * centred[:, right], centred[:, -1]])


@functools.cache
def _pairs(inputs: int) -> tuple[Array, Array]:
    left, right = np.triu_indices(inputs + 1)
    kept = (left == 0) | (left == right) | (inputs <= _ALL_PAIRS)
    return left[kept], right[kept]
