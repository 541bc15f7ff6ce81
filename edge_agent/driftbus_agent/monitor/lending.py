"""Giving the fleet this device's idea of normal, and borrowing the fleet's while it has none."""

from collections.abc import Sequence

import numpy as np

from driftbus_agent.monitor.normal import MEMORY, Moments
from driftbus_agent.monitor.statistics import PERIOD
from driftbus_agent.monitor.watch import Watch
from driftbus_shared.findings import MAX_NORMALS, Normal
from driftbus_shared.privacy import blur

_GROWN = 8
"""Periods. With fewer of its own, a device is better off with a loan, which is worth this many."""


class Lender:
    def __init__(self, watches: Sequence[Watch], *, shares: bool) -> None:
        self._watches = watches[-MAX_NORMALS:] if shares else []
        self._offered = self._own()
        """At how many periods. A restart is no reason for another offer."""

    @property
    def needy(self) -> bool:
        return bool(self._watches) and self._own() < _GROWN

    @property
    def due(self) -> bool:
        """Each time the periods double. More often, the offers would trace the columns.

        They end when a normal begins to forget, since it would then close in on a long stop.
        """
        own = self._own()
        doubled = own.bit_length() > self._offered.bit_length()
        return doubled and _GROWN <= own < 2 * MEMORY // PERIOD

    def offer(self) -> list[Normal]:
        if not self.due:
            return []
        self._offered = self._own()
        return [_blurred(watch) for watch in self._watches if _own(watch) >= _GROWN]

    def borrow(self, normals: Sequence[Normal]) -> None:
        for normal in normals:
            for watch in self._watches:
                fits = tuple(watch.positions) == normal.positions
                if fits and _own(watch) < _GROWN and not watch.deviations.state.courses:
                    watch.deviations.start_from(_moments(normal), normal.usual, _GROWN)

    def _own(self) -> int:
        return max(map(_own, self._watches), default=0)


def _own(watch: Watch) -> int:
    return watch.deviations.state.periods - watch.deviations.state.borrowed


def _blurred(watch: Watch) -> Normal:
    normal = watch.deviations.normal
    mean, spread = blur(normal.mean, normal.spread)
    return Normal(
        positions=watch.positions,
        mean=mean.astype(np.float32),
        spread=spread.astype(np.float32),
        changes=(normal.moments.changes * (spread > 0)).round(1).astype(np.float16),
        correlation=normal.correlation.astype(np.float16),
        usual=watch.deviations.usual.astype(np.float16),
    )


def _moments(normal: Normal) -> Moments:
    spread = normal.spread.astype(float)
    return Moments(
        count=np.outer(spread > 0, spread > 0) * float(_GROWN * PERIOD),
        mean=normal.mean.astype(float),
        covariance=normal.correlation * np.outer(spread, spread),
        step=spread**2,
        changes=normal.changes.astype(float),
    )
