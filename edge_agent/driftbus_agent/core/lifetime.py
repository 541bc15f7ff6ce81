"""Each column's mean and spread over all of a device's work in one cluster.

Figures for each round would trace a slow column, such as a battery's charge, round by round. These
are renewed only when the samples have doubled or a spread has grown by half, so a whole life gives
a few dozen, each of which covers all that went before.
"""

from driftbus_shared import privacy
from driftbus_shared.config import Frozen
from driftbus_shared.sums import Sums

_WIDER = 1.5


class Lifetime(Frozen):
    """`total` covers the samples up to the index `last`. `reported` is what it was at the last
    renewal, and only that may be sent."""

    total: Sums
    reported: Sums
    last: int

    def extended(self, new: Sums, last: int) -> "Lifetime":
        """Over the columns of `new`, which differ after a change of the spec."""
        total, reported = self.total.select(new.columns) + new, self.reported.select(new.columns)
        before, now = (privacy.blur(s.mean, s.variance**0.5)[1] ** 2 for s in (reported, total))
        widened = (now > _WIDER**2 * before) | ((reported.count == 0) & (total.count > 0))
        due = total.count.max() >= 2 * reported.count.max() or widened.any()
        return Lifetime(total=total, reported=total if due else reported, last=last)
