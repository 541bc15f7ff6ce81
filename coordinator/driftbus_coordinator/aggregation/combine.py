"""From a round's updates to the next model, with a limit on what any one device can do to it."""

import math
from collections.abc import Sequence
from statistics import median_low

import numpy as np

from driftbus_coordinator.aggregation.aggregators import Aggregator
from driftbus_coordinator.aggregation.pending_update import PendingUpdate
from driftbus_shared import scaling
from driftbus_shared.model import Array, Model, add, unflatten
from driftbus_shared.spec import FleetSpec, Scaling

_NEGLIGIBLE_STEP = 0.01


def combine(
    spec: FleetSpec,
    model: Model,
    followed: Scaling | None,
    updates: Sequence[PendingUpdate],
    counts: list[float],
    aggregate: Aggregator,
    clip: float,
) -> Model:
    """Average the updates into `model`, then let its scaling move towards the `followed` one."""
    deltas = [update.delta for update in updates]
    if clip:
        deltas, counts = _clip(spec, deltas, counts, clip)
    deltas = [
        delta if update.share == 1 else delta * np.float32(update.share)
        for delta, update in zip(deltas, updates, strict=True)
    ]
    step = unflatten(spec, np.asarray(aggregate(deltas, counts), np.float32))
    model = Model(weights=add(model.weights, step), scaling=model.scaling)
    if spec.rescales and followed:
        wanted = scaling.towards(followed, model.scaling)
        if scaling.outdated(model.scaling, wanted):
            model = scaling.rescale(model, wanted)
    return model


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
