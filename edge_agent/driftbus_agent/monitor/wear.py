"""Wear: most columns drifting together, away from the device's early life.

Each column then still agrees with the rest, so no residual shows it. The test is the median over
the columns of how far the level has moved, in standard errors. A wandering column has a large one.
"""

import numpy as np

from driftbus_agent.monitor import parameters as p
from driftbus_agent.monitor.normal import Normal, dependence
from driftbus_agent.monitor.statistics import running_counts, running_means
from driftbus_shared.model import Array
from driftbus_shared.sums import Sums


class Wear:
    def __init__(self, width: int, sensitivity: p.Sensitivity) -> None:
        self._limit = p.WORN * sensitivity.deviation
        self._levels = np.full(width, np.nan)
        self.count = 0.0

    def judge(
        self, rows: Array, normal: Normal, early: Sums, step: Array, worn: bool, confirm: float
    ) -> tuple[int, int, float, float] | None:
        """NaN is a cell to leave out. If it is now `worn`, or no longer is: the row that showed
        that, the column that has moved most, how far, and its limit."""
        read = rows == rows
        usable = normal.known & (early.count > 0) & read.any(0)
        if usable.sum() < p.WORN_COLUMNS:
            return None
        start = np.where(self._levels == self._levels, self._levels, normal.mean)
        levels = running_means(start, np.where(read, rows, 0.0), read / p.WORN_ROWS)
        self._levels = np.where(usable, levels[-1], self._levels)
        each = dependence(step / normal.spread)
        shares = (np.minimum(each / np.maximum(n, 1), 1) for n in (2 * p.WORN_ROWS, early.count))
        error = np.maximum(np.sqrt(sum(shares)), p.LARGE / p.WORN)
        moved = np.abs(levels - early.mean) / normal.spread * usable
        score = np.sort((moved / error)[:, usable], axis=1)[:, (usable.sum() - 1) // 2]
        changed = score < self._limit / 2 if worn else score > self._limit
        counts = running_counts(self.count, np.where(changed, 1.0, -1.0))
        self.count = counts.item(-1)
        if counts.max() < confirm:
            return None
        at, self.count = int((counts >= confirm).argmax()), 0.0
        column = int((moved[at] / error).argmax())
        return at, column, moved.item(at, column), self._limit * error.item(column)
