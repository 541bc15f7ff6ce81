"""How far a member may move the fleet's scaling, and when those limits give way.

A member counts in full within √n spreads of the fleet's mean, and at least 3. That is as far as one
of n can lie. While only the outer fifth lies beyond, the bounds do not grow, so a broken member
gains nothing from one sum to the next. If more do, the range has really opened up, and they widen.
If the fleet's spread is owed to the outer fifth alone, as when a member was broken in the first
sum, they narrow until it is not.
"""

from typing import NamedTuple

import numpy as np

from driftbus_shared import scaling
from driftbus_shared.model import Array
from driftbus_shared.scaling_sum import Bounds, Votes
from driftbus_shared.sums import LARGEST, Sums

_MEMBERS_PER_OUTLIER = 5
_LEAST_SPREADS = 3.0
_WIDENING, _NARROWING = 16.0, 4.0


class NextBounds(NamedTuple):
    bounds: Bounds
    widened: Array
    narrowed: Array


def next_bounds(pooled: Sums, before: Bounds, votes: Votes) -> NextBounds:
    """`pooled` counts devices, and the `votes` were cast on the bounds from `before`.

    Members for which an input has never moved cannot say how far it should. So the first to move
    it is believed: that changes nothing for the others. The target's scale sets the size of
    everyone's errors, so there the first may only go as far as the target's own size suggests.
    """
    target = np.array([name.startswith(scaling.TARGET) for name in pooled.columns])
    spread, size = np.sqrt(pooled.variance), np.abs(pooled.mean)
    varies = spread > scaling.NO_SPREAD * size
    spreads = np.maximum(np.sqrt(pooled.count), _LEAST_SPREADS)
    usual = spreads * np.where(varies, spread, np.maximum(size, 1.0))
    outliers = np.maximum(votes.measured // _MEMBERS_PER_OUTLIER, 1)
    able = np.where(target, votes.measured, votes.moved)
    outliers = np.minimum(outliers, able - (able > 0))
    widened = votes.beyond > outliers
    few_wide = (votes.wide > 0) & (votes.wide <= outliers) & (votes.moved > 2 * votes.wide)
    narrowed = few_wide & ~widened
    held = (votes.beyond > 0) | narrowed
    free = (pooled.count == 0) | (~target & (votes.moved == 0))

    def following(old: Array, narrowing: float) -> Array:
        new = np.where(held, np.minimum(old, usual), usual) / np.where(narrowed, narrowing, 1.0)
        new = np.where(widened, _WIDENING * np.maximum(old, usual), new).clip(1 / LARGEST, LARGEST)
        return np.where(votes.measured > 0, np.where(free, np.inf, new), old)

    reach, widest = following(before.reach, 1.0), following(before.widest, _NARROWING)
    wide = widest / (_NARROWING * spreads)
    bounds = Bounds(centre=pooled.mean, reach=reach, widest=widest, wide=wide)
    return NextBounds(bounds, widened, narrowed)
