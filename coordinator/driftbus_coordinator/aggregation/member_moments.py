"""A cluster's moments, from the latest that each of its members has sent.

The members that are not at work still count, so a broken one gains nothing by working alone.
Nothing is carried from round to round either, so it gains nothing by repeating itself.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from driftbus_shared import privacy, scaling
from driftbus_shared.model import Array
from driftbus_shared.spec import FleetSpec
from driftbus_shared.sums import Sums

_MEMBERS_PER_OUTLIER = 5
_SLACK = 3.0
"""Fewer than five members say little of a column's range, so one may lie this many spreads beyond
the others. Among more there is no slack, since the outliers could use it to double the scale."""


def stacked(sums: Sums) -> Array:
    """Rows of counts, means and variances: one object, which the garbage collector ignores."""
    return np.array([sums.count, sums.mean, sums.variance])


@dataclass(frozen=True, slots=True)
class MemberMoments:
    """`start` is what the cluster had before any of `latest`. It stands in for silent members.

    Each of `latest` is `stacked`. A member that has left is kept there.
    """

    start: Sums
    latest: Mapping[str, Array] = field(default_factory=dict)

    def pool(self, spec: FleetSpec, members: Collection[str]) -> Sums:
        rows = np.array([stacked(self.start), *self.latest.values()])
        counts, means, variances = rows.swapaxes(0, 1)
        variances[variances <= (scaling.NO_SPREAD * means) ** 2] = 0.0
        weights = np.minimum(counts, spec.rounds.samples)
        weights[0] *= max(1, sum(name not in self.latest for name in members))
        if (heads := len({*members, *self.latest})) > 1:
            outliers = max(1, heads // _MEMBERS_PER_OUTLIER)
            for at in range(means.shape[1]):
                known = weights[:, at] > 0
                means[known, at], variances[known, at] = _bounded(
                    means[known, at], variances[known, at], outliers, at == spec.data.inputs
                )
        means, count = _unrounded(weights, means, variances), weights.sum(0)
        share = weights / np.where(count, count, 1)
        mean = (share * means).sum(0)
        variance = (share * (variances + (means - mean) ** 2)).sum(0)
        pooled = Sums.from_variance(self.start.columns, count, mean, variance)
        return pooled.at_most(spec.rounds.samples)


def _bounded(means: Array, variances: Array, outliers: int, target: bool) -> tuple[Array, Array]:
    """One column, with its `outliers` widest, highest and lowest members pulled in to the rest.

    Members for which it has never moved cannot say how far it should. So the first to move an input
    is believed: that changes nothing for the others. A target's scale sets the size of everyone's
    errors, so there the first may only go as far as the target's own size suggests.
    """
    if len(means) < 2:
        return means, variances
    moved, outliers = variances > 0, min(outliers, len(means) // 2)
    among_moved = min(outliers, max(moved.sum() - 1, int(target)))
    spreads = np.sqrt(variances)
    if target and moved.sum() == 1:
        spreads = np.where(moved, spreads, np.maximum(np.abs(means), 1.0))
    rank = np.where(moved, among_moved, outliers)
    beyond = _SLACK if moved[1:].sum() < _MEMBERS_PER_OUTLIER else 0.0  # The first is `start`.
    slack = np.where(spreads > 0, beyond * spreads, privacy.still_step(means))
    low, high = np.sort(means - slack)[rank], np.sort(means + slack)[-1 - rank]
    widest = (1 + beyond**2) * np.sort(spreads)[-1 - rank] ** 2
    if len(means) == 2:  # Neither is the majority, so the earlier one sets the bounds.
        low, high = np.minimum(low, means[0] - slack[0]), np.maximum(high, means[0] + slack[0])
        widest = np.maximum(widest, variances[0])
    return np.clip(means, low, high), np.minimum(variances, widest)


def _unrounded(weights: Array, means: Array, variances: Array) -> Array:
    """The mean of a column that stood still was rounded. It is taken to lie as near as that allows
    to where the column has varied, so that the rounding does not pass for a spread."""
    varied = weights * (variances > 0)
    total = varied.sum(0)
    centre = (varied * means).sum(0) / np.where(total, total, 1)
    slack = privacy.still_step(means) / 2 * ((variances == 0) & (total > 0))
    return np.asarray(np.clip(centre, means - slack, means + slack))
