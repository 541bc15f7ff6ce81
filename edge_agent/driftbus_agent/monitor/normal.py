"""What is normal for a group of columns: their means and covariances, so each predicts the rest.

With R the correlation matrix, P its inverse and u the standardised row, column j is expected to
read uⱼ - (P u)ⱼ / Pⱼⱼ, give or take 1 / √Pⱼⱼ. Under a Student distribution with ν degrees of
freedom, that spread widens by √((ν + d²) / (ν + k)), where d is the Mahalanobis distance of the k
other columns. So a row is judged leniently where the others are unfamiliar, and the column that
is at fault is the only one that gets no such allowance.

The means are the device's own, which takes out its steady offset. Spreads and correlations start
as the fleet's, and become the device's own with its rows.
"""

from typing import NamedTuple

import numpy as np

from driftbus_agent.monitor import parameters as p
from driftbus_shared.model import Array
from driftbus_shared.sums import Sums

_CACHED_FITS = 32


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


class Residuals(NamedTuple):
    """Per cell, or NaN: its `size` in units of the column's `spread`, and its `score` in those of
    the residual's. `unexplained` is the ratio of the two, where the row is familiar. `expected` is
    in the column's unit."""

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
        self.own, self.fleet = own, own.weighted(0.0)
        self._numeric, self.kinds = numeric, kinds
        self._present = np.ones(len(numeric))

    @property
    def _own_share(self) -> Array:
        own, fleet = self.own.count, np.minimum(self.fleet.count, p.FLEET_WORTH)
        return np.asarray(own / np.maximum(own + fleet, 1))

    @property
    def measured_spread(self) -> Array:
        own = _spread(self.own)
        spread = blend(own, _spread(self.fleet), self._own_share * (own > 0))
        return np.asarray(np.maximum(spread, p.ANGLE_SPREAD * self.kinds.angle))

    def refit(self, resolution: Array, step: Array) -> None:
        """No spread is below the column's `resolution`, or a coarse column's next step would be a
        gross deviation. One whose mean `step` is small has shown few independent values, and is
        trusted less as a predictor, unless it is a setting, which is a cause and no bystander."""
        own, fleet, share = self.own, self.fleet, self._own_share
        spread = np.maximum(self.measured_spread, resolution)
        self.known = self._numeric & (own.count > 0) & (spread > 0)
        self.moved = _spread(own) > 0
        self.mean, self.spread = own.mean, np.where(self.known, spread, 1.0)
        rows = np.maximum(own.count + fleet.count, 1)
        self.wanders = np.where(self.kinds.setting, 1, dependence(step / self.spread)) / rows
        self._ridge = np.minimum(self.wanders, 10)
        self._correlation = _correlation(own, share) + _correlation(fleet, 1 - share)
        self._correlation[self.kinds.angle] = self._correlation[:, self.kinds.angle] = 0.0
        np.fill_diagonal(self._correlation, 1 + p.NOISE + self._ridge)
        self._fits: dict[bytes, _Fit] = {}

    def residuals(self, rows: Array, unsound: Array) -> Residuals:
        """The `unsound` columns predict no other. A cell that is NaN or not `known` has none."""
        standardised = np.where(self.known, (rows - self.mean) / self.spread, np.nan)
        expected, spread, distance = self._expect(standardised, unsound)
        size = standardised - expected
        score = size / spread
        predicts = (score == score) & ~unsound
        others = distance - np.where(predicts, size * size / (spread * spread + self._ridge), 0.0)
        allowance = (p.TAILS + others) / (p.TAILS + predicts.sum(1, keepdims=True) - predicts)
        score /= np.sqrt(np.maximum(allowance, 1.0))
        values = np.where(self.known, self.mean + expected * self.spread, np.nan)
        return Residuals(size, score, spread, self.spread, values)

    def sums_of(self, rows: Array) -> Sums:
        return Sums.of(self.own.columns, np.where(self._numeric, rows, np.nan), products=True)

    def learn(self, rows: Array, unsound: Array) -> None:
        """A cell that is NaN or `unsound` counts as what is expected of it, with the variance left
        open, as in expectation maximisation. So it teaches nothing, and unlearns nothing."""
        rows = np.where(unsound, np.nan, _without_wild_values(rows))
        blank = np.isnan(rows)
        self._present += (1 - blank.mean(0) - self._present) * min(len(rows) / p.WINDOWS[-1], 1)
        sparse = (self._present > p.SPARSE[0]) & (self._present < p.SPARSE[1])
        if (sparse := sparse & self.known & ~unsound).any():
            kept = ~blank[:, np.where(sparse, self._present, 1.0).argmin()]
            rows, blank = rows[kept], blank[kept]
        left_open = np.zeros(len(unsound))
        if len(rows) and (blank & self.known).any():
            residuals = self.residuals(rows, unsound)
            left_open = ((residuals.unexplained * self.spread) ** 2 * (blank & self.known)).sum(0)
            rows = np.where(blank, residuals.expected, rows)
        new = self.sums_of(rows)
        new = new.model_copy(update={"scatter": new.scatter + np.diag(left_open)})
        self.own = (self.own + new).at_most(p.MEMORY)

    def offsets(self, levels: Sums, unsound: Array) -> tuple[Array, Array]:
        """The size of this device's steady offsets from its peers, whose means `levels` sums, and
        the spread of those peers' own."""
        fit = self._fit((self.known & ~unsound & (levels.count > 0)).tobytes())
        weights = (np.eye(len(unsound)) - fit.slopes) * fit.predictors / self.spread[:, None]
        among_peers = ((levels.covariance @ weights) * weights).sum(0)
        return (self.mean - levels.mean) @ weights, np.sqrt(np.abs(among_peers))

    def _expect(self, standardised: Array, unsound: Array) -> tuple[Array, Array, Array]:
        predicts = (standardised == standardised) & ~unsound
        values = np.where(predicts, standardised, 0.0)
        alike: dict[bytes, list[int] | slice] = {predicts[0].tobytes(): slice(None)}
        if (predicts != predicts[0]).any():
            keys = [row.tobytes() for row in predicts]
            alike = {key: [at for at, k in enumerate(keys) if k == key] for key in set(keys)}
        expected, spread = np.empty_like(values), np.empty_like(values)
        distance = np.empty((len(values), 1))
        for key, at in alike.items():
            fit, part = self._fits.get(key) or self._fit(key), values[at]
            expected[at], spread[at] = part @ fit.slopes, fit.spread
            distance[at] = ((part @ fit.precision) * part).sum(1, keepdims=True)
        return expected, spread, distance

    def _fit(self, key: bytes) -> _Fit:
        predictors, correlation = np.frombuffer(key, bool), self._correlation
        both = np.outer(predictors, predictors)
        precision = np.linalg.inv(np.where(both, correlation, np.eye(len(both)))) * both
        own = np.where(predictors, precision.diagonal(), 1.0)
        regression = precision @ correlation
        slopes = np.where(predictors, np.eye(len(own)) - precision / own, regression)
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


def _correlation(sums: Sums, share: Array) -> Array:
    spread = _spread(sums)
    scale = np.sqrt(share) / np.where(spread > 0, spread, np.inf)
    return np.asarray(sums.covariance * np.outer(scale, scale))


def _without_wild_values(rows: Array) -> Array:
    """Each column's extremes are drawn in to a few times the range of the rest."""
    if len(rows) < 4:
        return rows
    ordered, last = np.sort(rows, axis=0), (rows == rows).sum(0) - 1
    low, high = ordered[1], ordered[last - 1, np.arange(rows.shape[1])]
    reach = np.where(last >= 3, p.WILD * (high - low), np.inf)
    return np.where(rows == rows, np.fmin(np.fmax(rows, low - reach), high + reach), np.nan)
