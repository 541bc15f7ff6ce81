"""From a round's updates to the next model, with a limit on what any one device can do to it."""

import math
from collections.abc import Sequence
from statistics import median_low

import numpy as np

from driftbus_coordinator.aggregation.aggregators import Aggregator
from driftbus_coordinator.aggregation.pending_update import PendingUpdate
from driftbus_shared import privacy, scaling
from driftbus_shared.model import Array, Model, add, unflatten
from driftbus_shared.scaling import Moments
from driftbus_shared.spec import FleetSpec

_OUTLIERS = 5
_FEW_SLACK = 3.0
_NEGLIGIBLE_STEP = 0.01


def combine(
    spec: FleetSpec,
    model: Model,
    moments: Moments,
    updates: Sequence[PendingUpdate],
    counts: list[float],
    aggregate: Aggregator,
    clip: float,
    at_work: int,
) -> tuple[Model, Moments]:
    """Average the updates into `model`, then let its scaling follow their samples.

    A fifth of the members `at_work` may lie about those, however few of the others took part.
    """
    deltas = [update.delta for update in updates]
    if clip:
        deltas, counts = _clip(spec, deltas, counts, clip)
    deltas = [
        delta if update.share == 1 else delta * np.float32(update.share)
        for delta, update in zip(deltas, updates, strict=True)
    ]
    step = unflatten(spec, np.asarray(aggregate(deltas, counts), np.float32))
    model = Model(weights=add(model.weights, step), scaling=model.scaling)
    if not spec.rescales:
        return model, moments
    moments = _pool(moments, updates, counts, at_work // _OUTLIERS)
    wanted = scaling.scaling_for(spec, moments)
    if scaling.outdated(model.scaling, wanted):
        model = scaling.rescale(model, wanted)
    return model, moments


def _clip(
    spec: FleetSpec, deltas: list[Array], counts: list[float], factor: float
) -> tuple[list[Array], list[float]]:
    """Shorten each update to at most `factor` times the round's median length.

    Given a majority, an update's count, and its count times its length, are held to the same
    factor of the medians. So one device pulls no harder than `factor` ordinary ones.

    An update that has hardly moved says nothing of how long one should be. If most are such, the
    others are held to what training can do at most: a full step of each weight for every batch.
    """
    doubles = (delta.astype(np.float64) for delta in deltas)
    norms = [math.sqrt(values.dot(values)) for values in doubles]
    step = spec.training.learning_rate * math.sqrt(deltas[0].size)
    moved = [norm for norm in norms if norm > _NEGLIGIBLE_STEP * step]
    usual = median_low(moved or norms)
    if 2 * len(moved) < len(norms):
        usual = min(usual, step * median_low(counts) / spec.training.batch)
    limit = factor * usual
    deltas = [
        delta if norm <= limit else delta * np.float32(limit / norm)
        for delta, norm in zip(deltas, norms, strict=True)
    ]
    if len(counts) >= 3:
        middle = median_low(counts)
        counts = [
            min(count, middle * (factor if norm <= usual else max(1.0, limit / norm)))
            for count, norm in zip(counts, norms, strict=True)
        ]
    return deltas, counts


def _pool(
    past: Moments, parts: Sequence[PendingUpdate], counts: Sequence[float], liars: int
) -> Moments:
    """A column that stood still was told coarsely. It is taken to lie as near as that allows to
    where the column has varied, so that the rounding does not pass for a spread."""
    means, variances = np.array([p.mean for p in parts]), np.array([p.variance for p in parts])
    known = scaling.measured(variances)
    by_all = np.flatnonzero(known.all(0))
    for columns in (by_all, *np.flatnonzero(~known.all(0))[:, None]):
        cells = np.ix_(np.flatnonzero(known[:, columns].all(1)), columns)
        means[cells], variances[cells] = _without_outliers(means[cells], variances[cells], liars)
    means, variances = np.vstack([past.mean, means]), np.vstack([past.variance, variances])
    weights = np.array([past.count, *counts], dtype=float)
    if (still := variances <= (scaling.NO_SPREAD * means) ** 2).any():
        varied = weights[:, None] * (~still & scaling.measured(variances))
        total = varied.sum(0)
        centre = (varied * means).sum(0) / np.where(total, total, 1)
        slack = privacy.still_step(means) / 2 * (still & (total > 0))
        means = np.clip(centre, means - slack, means + slack)
    return scaling.pool_columns(weights, means, variances)


def _without_outliers(means: Array, variances: Array, liars: int) -> tuple[Array, Array]:
    """With a row per part: the outer `liars` at each end of each column, pulled in to the rest.

    Of three or four, the rest says little, so one part may lie three spreads beyond it. Of two,
    neither is the outlier.
    """
    if len(means) >= 3:
        outer = max(1, min(liars, (len(means) - 1) // 2))
        ranked, widest = np.sort(means, axis=0), np.sort(variances, axis=0)[-1 - outer]
        slack = 0.0 if len(means) >= _OUTLIERS else _FEW_SLACK * np.sqrt(widest)
        means = np.clip(means, ranked[outer] - slack, ranked[-1 - outer] + slack)
        variances = np.minimum(variances, widest + slack**2)
    return means, variances
