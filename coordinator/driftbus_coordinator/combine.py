"""From a round's updates to the next model, with a limit on what any one device can do to it."""

import math
from collections.abc import Sequence
from statistics import median_low

import numpy as np

from driftbus_coordinator.aggregators import load_aggregator
from driftbus_coordinator.fleet import Fleet
from driftbus_coordinator.offer import Offer
from driftbus_coordinator.state import Cluster
from driftbus_shared import scaling
from driftbus_shared.model import Array, Model, add, unflatten
from driftbus_shared.scaling import Moments

_OUTLIERS = 5
_FEW_SLACK = 3.0


def combine(fleet: Fleet, cluster: Cluster, updates: Sequence[Offer]) -> tuple[Model, Moments]:
    """Average the updates into the cluster's model, then let its scaling follow their samples."""
    spec, settings = fleet.spec, fleet.settings
    counts: list[float] = [fleet.believed(update.count) for update in updates]
    deltas = [update.delta for update in updates]
    if settings.clip:
        deltas, counts = _clip(deltas, counts, settings.clip)
    aggregate = load_aggregator(settings.aggregator)
    step = unflatten(spec, aggregate([{"all": delta} for delta in deltas], counts)["all"])
    model = Model(weights=add(cluster.model.weights, step), scaling=cluster.model.scaling)
    if not spec.rescales:
        return model, cluster.moments
    moments = scaling.pool([cluster.moments, _moments(updates, counts)])
    wanted = scaling.scaling_for(spec, moments)
    if scaling.outdated(model.scaling, wanted):
        model = scaling.rescale(model, wanted)
    return model, moments


def _clip(
    deltas: list[Array], counts: list[float], factor: float
) -> tuple[list[Array], list[float]]:
    """Shorten each update to at most `factor` times the round's median length.

    Given a majority, an update's count, and its count times its length, are held to the same
    factor of the medians. So one device pulls no harder than `factor` ordinary ones.
    """
    doubles = (delta.astype(np.float64) for delta in deltas)
    norms = [math.sqrt(values.dot(values)) for values in doubles]
    usual = median_low(norms)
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


def _moments(parts: Sequence[Offer], counts: Sequence[float]) -> Moments:
    """Pool them, after pulling the outer fifth at each end of each column in to the rest.

    Of three or four, the rest says little, so one part may lie three spreads beyond it. Of two,
    neither is the outlier.
    """
    means, variances = np.array([p.mean for p in parts]), np.array([p.variance for p in parts])
    if len(parts) >= 3:
        outer = max(1, len(parts) // _OUTLIERS)
        ranked, widest = np.sort(means, axis=0), np.sort(variances, axis=0)[-1 - outer]
        slack = 0.0 if len(parts) >= _OUTLIERS else _FEW_SLACK * np.sqrt(widest)
        means = np.clip(means, ranked[outer] - slack, ranked[-1 - outer] + slack)
        variances = np.minimum(variances, widest + slack**2)
    return scaling.pool_columns(np.array(counts, dtype=float), means, variances)
