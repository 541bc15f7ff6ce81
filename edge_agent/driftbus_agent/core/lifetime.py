"""Each column's mean and spread over all of a device's work in one cluster.

Figures for each round would trace a slow column, such as a battery's charge, round by round. These
are renewed only when the samples have doubled or a spread has grown by half, so a whole life gives
a few dozen, each of which covers all that went before.
"""

from typing import Self

import numpy as np

from driftbus_shared import migration, privacy, scaling
from driftbus_shared.config import Frozen
from driftbus_shared.model import Array
from driftbus_shared.scaling import Moments
from driftbus_shared.spec import DataSpec

_WIDER = 1.5


class Lifetime(Frozen):
    """Only `sent` leaves the device. `counts` are the samples in which each column was measured,
    and `last` is the index of the newest."""

    exact: Moments
    counts: tuple[float, ...]
    sent: Moments
    last: int

    @classmethod
    def of(cls, first: Moments, last: int) -> Self:
        counts = _counts(first).tolist()
        return cls(exact=first, counts=counts, sent=privacy.blur_moments(first), last=last)

    def extended(self, new: Moments, last: int) -> "Lifetime":
        counts = np.array([self.counts, _counts(new)])
        means = np.array([self.exact.mean, new.mean])
        variances = np.array([self.exact.variance, new.variance])
        mean, variance = scaling.mix(np.maximum(counts, 1), means, variances)
        exact = Moments(count=self.exact.count + new.count, mean=mean, variance=variance)
        blurred = privacy.blur_moments(exact)
        before, now = np.array(self.sent.variance), np.array(blurred.variance)
        widened = (now > _WIDER**2 * before) | (scaling.measured(now) > scaling.measured(before))
        due = exact.count >= 2 * self.sent.count or widened.any()
        sent = blurred if due else self.sent
        return Lifetime(exact=exact, counts=counts.sum(0).tolist(), sent=sent, last=last)

    def under(self, old: DataSpec, new: DataSpec) -> "Lifetime":
        """With its columns matched by name. An added one is unmeasured."""

        def converted(moments: Moments) -> Moments:
            return migration.convert_moments(moments, old, new).model_copy(
                update={"count": moments.count}
            )

        counts = converted(self.exact.model_copy(update={"mean": self.counts})).mean
        exact, sent = converted(self.exact), converted(self.sent)
        return Lifetime(exact=exact, counts=counts, sent=sent, last=self.last)


def _counts(moments: Moments) -> Array:
    return np.where(scaling.measured(np.array(moments.variance)), float(moments.count), 0.0)
