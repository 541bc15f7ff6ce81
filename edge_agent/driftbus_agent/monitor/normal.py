"""What is normal for a group of columns: their means and covariances, so each predicts the rest.

With R the correlation matrix, P its inverse and u the standardised row, column j is expected to
read uⱼ - (P u)ⱼ / Pⱼⱼ, give or take 1 / √Pⱼⱼ. Under a Student distribution with ν degrees of
freedom, that spread widens by √((ν + d²) / (ν + k)), where d is the Mahalanobis distance of the k
other columns. So a row is judged leniently where the others are unfamiliar, and the column that
is at fault is the only one that gets no such allowance.

The means are the device's own, which takes out its steady offset. Spreads and correlations start
as the fleet's, and become the device's own with its rows.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from driftbus_agent.monitor import parameters as p
from driftbus_shared.model import Array
from driftbus_shared.sums import Sums

_CACHED_FITS = 32
_FEW_FITS = 4
"""With more sets of predictors in a block, `apply_with_blanks` is quicker than a fit for each."""
_BATCH = 128
"""Rows that are corrected at once. Each takes up to a whole matrix of memory."""


class Kinds(NamedTuple):
    """Which of a group's columns are of each of `data.kinds`."""

    angle: Array
    counter: Array
    setting: Array


class _Fit(NamedTuple):
    """For one set of predictors: `u @ slopes` is each column's expected value, within `spread`."""

    slopes: Array
    spread: Array
    precision: Array
    predictors: Array

    def apply(self, values: Array) -> tuple[Array, Array, Array]:
        """Each cell's expected value and spread, and each row's squared distance."""
        distance = ((values @ self.precision) * values).sum(1, keepdims=True)
        return values @ self.slopes, self.spread[None], distance

    def apply_with_blanks(
        self, values: Array, predicts: Array, ridge: Array
    ) -> tuple[Array, Array, Array]:
        """The same, where each row lacks some predictors M, and has 0 there.

        Without them the precision is P - P[:, M] B P[M, :], with B the inverse of P[M, M]. So only
        that small matrix is inverted. B is also the covariance of M, given the rest.
        """
        blank, precision = self.predictors & ~predicts, self.precision
        rows, most = np.arange(len(values))[:, None], blank.sum(1).max()
        at = np.argsort(~blank, axis=1, kind="stable")[:, :most]  # Padded with other columns.
        both = blank[rows, at][:, None] & blank[rows, at][..., None]
        b = (
            np.linalg.inv(np.where(both, precision[at[..., None], at[:, None]], np.eye(most)))
            * both
        )
        filled, of_blanks = values.copy(), np.zeros_like(values)
        filled[rows, at] -= (b @ (values @ precision)[rows, at, None])[..., 0]
        of_blanks[rows, at] = b.diagonal(axis1=1, axis2=2)
        weights = np.where(self.predictors, precision, self.slopes)[at]
        lost = (weights * (b @ weights)).sum(1)
        own, pulls = np.where(predicts, precision.diagonal() - lost, 1.0), filled @ precision
        expected = np.where(self.predictors, filled - predicts * pulls / own, filled @ self.slopes)
        variance = np.where(predicts, 1 / own, of_blanks) - ridge
        variance = np.where(self.predictors, variance, self.spread**2 + lost)
        return expected, np.sqrt(variance), (pulls * filled).sum(1, keepdims=True)


class Residuals(NamedTuple):
    """Per cell, or NaN: its `size` in units of the column's `spread`, and its `score` in those of
    the residual's. `unexplained` is the ratio of the two, where the row is familiar. It has one
    row if all have the same. `expected` is in the column's unit."""

    size: Array
    score: Array
    unexplained: Array
    spread: Array
    expected: Array


def blend(own: Array, fleet: Array, share: Array) -> Array:
    """The device's figure where that is the larger. Else the fleet's, fading as `share` grows."""
    return np.asarray(np.maximum(own, share * own + (1 - share) * fleet))


def dependence(step: Array) -> Array:
    """How many rows are worth an independent one, if their mean step is so many standard
    deviations. That is (1 + r) / (1 - r) for a Gaussian series with the autocorrelation r."""
    return np.asarray(np.maximum(8 / np.pi / np.maximum(step, 0.01) ** 2 - 1, 1))


class Normal:
    """A column is `known` once it has been read here, and has moved here or in the fleet.

    An angle's column holds its lead, which has been predicted already and predicts no other.
    """

    def __init__(self, own: Sums, numeric: Array, kinds: Kinds) -> None:
        self.numeric, self.kinds = numeric, kinds
        self._present, self._identity = np.ones(len(numeric)), np.eye(len(numeric))
        self._between_angles = kinds.angle | kinds.angle[:, None]
        self.own = own
        self.take_fleet(own.weighted(0.0))

    def take_fleet(self, fleet: Sums) -> None:
        self.fleet, self._fleet_spread = fleet, _spread(fleet)
        self._fleet_covariance = fleet.covariance

    def measure(self) -> Array:
        """Each column's spread as the sums have it. This is the first step of a `refit`."""
        rows, own = self.own.count, _spread(self.own)
        self._share = rows / np.maximum(rows + np.minimum(self.fleet.count, p.FLEET_WORTH), 1)
        self._own_spread, self.moved = own, own > 0
        spread = blend(own, self._fleet_spread, self._share * self.moved)
        return np.asarray(np.maximum(spread, p.ANGLE_SPREAD * self.kinds.angle))

    def refit(self, measured: Array, resolution: Array, step: Array) -> None:
        """No spread is below the column's `resolution`, or a coarse column's next step would be a
        gross deviation. One whose mean `step` is small has shown few independent values, and is
        trusted less as a predictor, unless it is a setting, which is a cause and no bystander."""
        own, share, spread = self.own, self._share, np.maximum(measured, resolution)
        self.known = self.numeric & (own.count > 0) & (spread > 0)
        self.mean, self.spread = own.mean, np.where(self.known, spread, 1.0)
        self._unit = np.where(self.known, spread, np.nan)
        self.dependence = dependence(step / self.spread)
        rows = np.maximum(own.count + self.fleet.count, 1)
        self.wanders = np.where(self.kinds.setting, 1, self.dependence) / rows
        self._ridge = np.minimum(self.wanders, 10)
        self._correlation = _correlation(own.covariance, self._own_spread, share)
        self._correlation += _correlation(self._fleet_covariance, self._fleet_spread, 1 - share)
        self._correlation[self._between_angles] = 0.0
        self._correlation.flat[:: len(share) + 1] = 1 + p.NOISE + self._ridge
        self._fits: dict[bytes, _Fit] = {}

    def expected(self, row: Array, unsound: Array) -> Array:
        """As `residuals` has it for one row, in a third of the time."""
        standardised = (row - self.mean) / self._unit
        predicts = (standardised == standardised) & ~unsound
        slopes = self._fit(predicts.tobytes()).slopes
        return np.asarray(self.mean + (np.where(predicts, standardised, 0.0) @ slopes) * self._unit)

    def residuals(self, rows: Array, unsound: Array) -> Residuals:
        """The `unsound` columns predict no other. A cell that is NaN or not `known` has none."""
        standardised = (rows - self.mean) / self._unit
        predicts = (standardised == standardised) & ~unsound
        values, keys = np.where(predicts, standardised, 0.0), predicts.tobytes()
        if keys == keys[: len(unsound)] * len(rows):
            predicts = predicts[:1]
            expected, spread, distance = self._fit(keys[: len(unsound)]).apply(values)
        else:
            expected, spread, distance = self._apply_by_row(values, predicts)
        size = standardised - expected
        others = distance - np.where(predicts, size * size / (spread * spread + self._ridge), 0.0)
        allowance = (p.TAILS + others) / (p.TAILS + predicts.sum(1, keepdims=True) - predicts)
        score = size / spread / np.sqrt(np.maximum(allowance, 1.0))
        return Residuals(size, score, spread, self.spread, self.mean + expected * self._unit)

    def sums_of(self, rows: Array) -> Sums:
        return Sums.of(self.own.columns, np.where(self.numeric, rows, np.nan), products=True)

    def learn(self, rows: Array, unsound: Array) -> None:
        """A cell that is NaN or `unsound` counts as what is expected of it, with the variance left
        open, as in expectation maximisation. So it teaches nothing, and unlearns nothing."""
        rows = np.where(unsound, np.nan, _without_wild_values(rows))
        blank = np.isnan(rows)
        present = 1 - blank.sum(0) / len(rows)
        self._present += (present - self._present) * min(len(rows) / p.WINDOWS[-1], 1)
        sparse = (self._present > p.SPARSE[0]) & (self._present < p.SPARSE[1])
        if np.count_nonzero(sparse := sparse & self.known & ~unsound):
            kept = ~blank[:, np.where(sparse, self._present, 1.0).argmin()]
            rows, blank = rows[kept], blank[kept]
        if np.count_nonzero(guessed := blank & self.known):
            residuals = self.residuals(rows, unsound)
            left_open = ((residuals.unexplained * self.spread) ** 2 * guessed).sum(0)
            new = self.sums_of(np.where(blank, residuals.expected, rows))
            new = new.model_copy(update={"scatter": new.scatter + np.diag(left_open)})
        else:
            new = self.sums_of(rows)
        self.own = (self.own + new).at_most(p.MEMORY)

    def offsets(self, levels: Sums, unsound: Array) -> tuple[Array, Array]:
        """The size of this device's steady offsets from its peers, whose means `levels` sums, and
        the spread of those peers' own."""
        fit = self._fit((self.known & ~unsound & (levels.count > 0)).tobytes())
        weights = (self._identity - fit.slopes) * fit.predictors / self.spread[:, None]
        among_peers = ((levels.covariance @ weights) * weights).sum(0)
        return (self.mean - levels.mean) @ weights, np.sqrt(np.abs(among_peers))

    def _apply_by_row(self, values: Array, predicts: Array) -> tuple[Array, Array, Array]:
        keys, width, alike = predicts.tobytes(), values.shape[1], defaultdict(list)
        for at in range(len(values)):
            alike[keys[at * width : (at + 1) * width]].append(at)
        expected, spread = np.empty_like(values), np.empty_like(values)
        distance = np.empty((len(values), 1))
        if len(alike) <= _FEW_FITS:
            for key, places in alike.items():
                rows = np.array(places)
                expected[rows], spread[rows], distance[rows] = self._fit(key).apply(values[rows])
        else:
            fit = self._fit(np.any(predicts, axis=0).tobytes())
            for part in (slice(at, at + _BATCH) for at in range(0, len(values), _BATCH)):
                figures = fit.apply_with_blanks(values[part], predicts[part], self._ridge)
                expected[part], spread[part], distance[part] = figures
        return expected, spread, distance

    def _fit(self, key: bytes) -> _Fit:
        if fit := self._fits.get(key):
            return fit
        predictors, correlation = np.frombuffer(key, bool), self._correlation
        both = predictors & predictors[:, None]
        precision = np.linalg.inv(np.where(both, correlation, self._identity)) * both
        own = np.where(predictors, precision.diagonal(), 1.0)
        regression = precision @ correlation
        slopes = np.where(predictors, self._identity - precision / own, regression)
        left = 1 + p.NOISE - (regression * correlation).sum(0)
        variance = np.where(predictors, 1 / own - self._ridge, left)
        if len(self._fits) >= _CACHED_FITS:
            self._fits.clear()
        fit = self._fits[key] = _Fit(slopes, np.sqrt(variance), precision, predictors)
        return fit


def _spread(sums: Sums) -> Array:
    """0 where it is only rounding error."""
    spread = np.sqrt(sums.variance)
    return np.where(spread > 1e-12 * np.abs(sums.mean) + 1e-30, spread, 0.0)


def _correlation(covariance: Array, spread: Array, share: Array) -> Array:
    scale = np.sqrt(share) / np.where(spread > 0, spread, np.inf)
    return np.asarray(covariance * (scale * scale[:, None]))


def _without_wild_values(rows: Array) -> Array:
    """Each column's extremes are drawn in to a few times the range of the rest."""
    if len(rows) < 4:
        return rows
    ordered, last = np.sort(rows, axis=0), (rows == rows).sum(0) - 1
    low, high = ordered[1], ordered[last - 1, np.arange(rows.shape[1])]
    reach = np.where(last >= 3, p.WILD * (high - low), np.inf)
    return np.where(rows == rows, np.fmin(np.fmax(rows, low - reach), high + reach), np.nan)
