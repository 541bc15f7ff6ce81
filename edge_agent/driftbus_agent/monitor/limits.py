"""How large each statistic may be.

Real residuals have heavy tails and long memories, so no limit comes from a variance. Each is a
multiple of the peak that the statistic usually reaches in a period, on this device or in the fleet.
"""

import numpy as np

from driftbus_agent.monitor import parameters as p
from driftbus_agent.monitor.normal import blend
from driftbus_agent.monitor.statistics import BLANK, JUMP, NAMES, RESOLUTION, STEP, STILL
from driftbus_shared.model import Array
from driftbus_shared.sums import Sums

_POWERS = np.array([[p.POWER_OF_MEANS]] * JUMP + [[p.POWER_OF_JUMPS]] + [[p.POWER_OF_RUNS]] * 2)
_ROOTS = 1 / _POWERS
_IN_UNITS = np.isin(range(len(NAMES)), [STEP, RESOLUTION, JUMP])[:, None]


def peak_names(columns: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(f"{name}: {column}" for name in NAMES for column in columns)


class Limits:
    """`own` and `fleet` sum a power of the peaks. Arrays have a row for each statistic.

    The device keeps steps and jumps in the columns' units, which stay the same while it learns
    their spreads. The fleet has them in standard deviations, which fit any device.
    """

    def __init__(self, own: Sums, sensitivity: p.Sensitivity) -> None:
        self.own = own
        self._factors = np.full((len(NAMES), 1), sensitivity.deviation)
        self._factors[JUMP], self._factors[STILL:] = sensitivity.jump, sensitivity.length
        self.take_fleet(own.weighted(0.0))

    def take_fleet(self, fleet: Sums) -> None:
        """Sets the usual peaks `of_peers`."""
        self.fleet, self._theirs = fleet, _usual(fleet)
        self.of_peers = self._theirs.reshape(len(NAMES), -1) ** _ROOTS

    def refit(self, spread: Array) -> None:
        """Sets the `mean` peak, the `usual` one, and the `limit`, which is infinite at first."""
        own, fleet, shape = self.own, self.fleet, (len(NAMES), len(spread))
        self._units = units = np.where(_IN_UNITS & (spread > 0), spread**_POWERS, 1.0).ravel()
        share = own.count / np.maximum(own.count + np.minimum(fleet.count, p.FLEET_WORTH), 1)
        self.usual = blend(_usual(own), self._theirs * units, share).reshape(shape) ** _ROOTS
        mean = np.abs(share * own.mean + (1 - share) * fleet.mean * units)
        self.mean = mean.reshape(shape) ** _ROOTS
        rows = (own.count + fleet.count).reshape(shape)
        factors = self._factors * (1 + p.DOUBLED_LIMIT_ROWS / np.maximum(rows, 1))
        self.limit = factors * self.usual
        self.limit[:BLANK][rows[:BLANK] < p.READY_ROWS] = np.inf

    def sums_of(self, peaks: Array) -> Sums:
        """Of whole periods' peaks. NaN is a statistic that was not measured."""
        powers = (peaks**_POWERS).reshape(len(peaks), -1)
        return Sums.of(self.own.columns, powers).weighted(p.PERIOD)

    def learn(self, peaks: Sums) -> None:
        self.own = (self.own + peaks).at_most(p.MEMORY)

    def for_fleet(self) -> Sums:
        own, units = self.own, self._units
        return Sums.from_variance(own.columns, own.count, own.mean / units, own.variance / units**2)


def _usual(peaks: Sums) -> Array:
    return np.asarray(peaks.mean + p.USUAL * np.sqrt(peaks.variance))
