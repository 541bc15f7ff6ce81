"""Wear: most columns drifting together, away from the device's early life.

Each column then still agrees with the rest, so no residual shows it. The test is the median over
the columns of how far the level has moved, in standard errors. A wandering column has a large one.
"""

import numpy as np

from driftbus_agent.monitor import parameters as p
from driftbus_agent.monitor.normal import Normal
from driftbus_agent.monitor.statistics import running_counts, running_means
from driftbus_shared.model import Array
from driftbus_shared.sums import Sums


class Wear:
    def __init__(self, width: int, sensitivity: p.Sensitivity) -> None:
        self._limit = p.WORN * sensitivity.deviation
        self._levels = np.full(width, np.nan)
        self.count = 0.0
        self._error: tuple[Array, Sums, Array] | None = None
        """The standard errors, after the dependence and the early life that they are of."""

    def judge(
        self, rows: Array, read: Array, normal: Normal, early: Sums, worn: bool, confirm: float
    ) -> tuple[int, int, float, float] | None:
        """Only the cells that are `read` count. If it is now `worn`, or no longer is: the row that
        showed that, the column that has moved most, how far, and its limit."""
        usable = normal.known & (early.count > 0) & read.any(0)
        if (columns := np.count_nonzero(usable)) < p.WORN_COLUMNS:
            return None
        start = np.where(self._levels == self._levels, self._levels, normal.mean)
        levels = running_means(start, np.where(read, rows, 0.0), read / p.WORN_ROWS)
        self._levels = np.where(usable, levels[-1], self._levels)
        error = self._standard_error(normal.dependence, early)
        moved = np.abs(levels - early.mean) / normal.spread * usable
        scores = moved / error
        if not (worn or self.count) and 2 * np.count_nonzero(scores > self._limit) <= columns:
            return None
        score = np.sort(scores[:, usable], axis=1)[:, (columns - 1) // 2]
        changed = score < self._limit / 2 if worn else score > self._limit
        counts = running_counts(self.count, np.where(changed, 1.0, -1.0))
        self.count = counts.item(-1)
        if counts.max() < confirm:
            return None
        at, self.count = int((counts >= confirm).argmax()), 0.0
        column = int(scores[at].argmax())
        return at, column, moved.item(at, column), self._limit * error.item(column)

    def _standard_error(self, each: Array, early: Sums) -> Array:
        """Of a level's distance from the early life's, if `each` rows are worth one."""
        if not (self._error and self._error[0] is each and self._error[1] is early):
            now, then = (
                np.minimum(each / np.maximum(n, 1), 1) for n in (2 * p.WORN_ROWS, early.count)
            )
            self._error = each, early, np.maximum(np.sqrt(now + then), p.LARGE / p.WORN)
        return self._error[2]
