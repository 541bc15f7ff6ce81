"""From a round's updates to the next model, with a limit on what any one device can do to it."""

from collections.abc import Sequence
from statistics import median_low

import numpy as np

from driftbus_coordinator.aggregators import load_aggregator
from driftbus_coordinator.config import CoordinatorSettings
from driftbus_coordinator.state import Cluster
from driftbus_shared import scaling
from driftbus_shared.messages import Update
from driftbus_shared.model import Model, Weights, add
from driftbus_shared.scaling import Moments
from driftbus_shared.spec import FleetSpec

_MAX_ROUNDS_CLAIMED = 2
_OUTLIERS = 5


def combine(
    spec: FleetSpec, settings: CoordinatorSettings, cluster: Cluster, updates: Sequence[Update]
) -> tuple[Model, Moments]:
    """Average the updates into the cluster's model, then let its scaling follow their samples."""
    most = _MAX_ROUNDS_CLAIMED * spec.rounds.samples
    counts = [min(update.span.count, most) for update in updates]
    deltas = [update.delta for update in updates]
    if settings.clip:
        deltas = _clip(deltas, settings.clip)
    step = load_aggregator(settings.aggregator)(deltas, counts)
    model = Model(weights=add(cluster.model.weights, step), scaling=cluster.model.scaling)
    if not spec.rescales:
        return model, cluster.moments
    moments = scaling.pool([cluster.moments, _moments([u.moments for u in updates], counts)])
    wanted = scaling.scaling_for(spec, moments)
    if scaling.outdated(model.scaling, wanted):
        model = scaling.rescale(model, wanted)
    return model, moments


def _clip(deltas: list[Weights], factor: float) -> list[Weights]:
    """Shorten each update to at most `factor` times the round's median length."""
    flat = (np.concatenate(list(d.values()), axis=None, dtype=np.float64) for d in deltas)
    norms = [float(np.sqrt(values @ values)) for values in flat]
    limit = factor * median_low(norms)
    return [
        delta if norm <= limit else {n: t * np.float32(limit / norm) for n, t in delta.items()}
        for delta, norm in zip(deltas, norms, strict=True)
    ]


def _moments(parts: Sequence[Moments], counts: Sequence[int]) -> Moments:
    """Pool them, after pulling the outer fifth at each end of each column in to the rest."""
    outer = len(parts) // _OUTLIERS
    tables = []
    for table in (np.array([p.mean for p in parts]), np.array([p.variance for p in parts])):
        ranked = np.sort(table, axis=0)
        tables.append(np.clip(table, ranked[outer], ranked[-1 - outer]))
    return scaling.pool_columns(np.array(counts, dtype=float), *tables)
