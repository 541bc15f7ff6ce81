"""What a group's blocks are compared with. It is worked out once for each fit of the normal."""

import numpy as np

from driftbus_agent.monitor import parameters as p
from driftbus_agent.monitor.limits import Limits
from driftbus_agent.monitor.normal import Normal
from driftbus_agent.monitor.statistics import JUMP, RESOLUTION, ROUGH


class Thresholds:
    def __init__(self, normal: Normal, limits: Limits) -> None:
        limit, rows, measured = limits.limit, normal.own.count, ~normal.kinds.setting
        borrowed = np.minimum(normal.fleet.count, p.FIRST_ROWS / 2)
        self.modelled = normal.known & (rows + borrowed >= p.FIRST_ROWS)
        """Only the device's own rows give its offsets, so the fleet's stand in for half at most."""
        self.scored = self.modelled & measured
        self.limited = limit[0] < np.inf
        self.unmoved = normal.numeric & ~normal.known & (rows > 0) & measured
        """The columns of numbers that have had one value so far."""
        least = np.maximum(p.LARGE * normal.spread, 2 * limits.mean[RESOLUTION])
        self.jump = np.maximum(limit[JUMP], least)
        self.wider = 1 + p.WANDERING * (normal.dependence / (normal.dependence + rows)) ** 2
        """What the limits of a column's means are multiplied by, since it wanders."""
        self.means = limit[: ROUGH + 1] * self.wider
        self.peaks = p.WILD * np.maximum(limit, 1)
        """A larger peak is learned as this."""
        self.peaks[ROUGH + 1 :] = np.inf
        self.peaks[JUMP] = np.maximum(p.WILD * limit[JUMP], normal.spread)
