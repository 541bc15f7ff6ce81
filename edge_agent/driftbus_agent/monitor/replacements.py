"""Learning a replaced sensor afresh, without forgetting how the other columns go together.

Its next readings x are regressed on what the other columns expected: x = a + g·e + noise. The
column's mean and covariances then become those of a + g·x + noise, so the limits of the device and
of its fleet hold as before. After wear, the next rows become the device's early life.
"""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from driftbus_agent.monitor import parameters as p
from driftbus_agent.monitor.learning import Learning
from driftbus_agent.monitor.normal import Residuals
from driftbus_shared.model import Array
from driftbus_shared.sums import Sums


@dataclass(slots=True)
class Replacement:
    """Follows the verdict `id`. Once it is `done`, it has what is needed to undo it."""

    id: int
    column: str
    wear: bool
    done: bool = False
    shift: float = 0.0
    gain: float = 1.0
    milestones: list[Sums] = field(default_factory=list)


class Replacements:
    """Those of the device's `records` that are in this group."""

    def __init__(
        self, records: list[Replacement], learning: Learning, columns: tuple[str, ...]
    ) -> None:
        self._records, self._learning = records, learning
        self._columns = columns
        self._rows: dict[int, list[Array]] = defaultdict(list)

    @property
    def pending(self) -> list[Replacement]:
        return [one for one in self._records if not one.done and one.column in self._columns]

    def learn(self, rows: Array, residuals: Residuals) -> bool:
        """Take a block. Says whether that has completed one."""
        pending = self.pending
        for one in pending:
            at = self._columns.index(one.column)
            seen = rows if one.wear else np.column_stack([rows[:, at], residuals.expected[:, at]])
            self._rows[one.id] += list(seen[~np.isnan(rows[:, at])])
            if len(self._rows[one.id]) >= p.READY_ROWS:
                one.done, table = True, np.array(self._rows.pop(one.id))
                if one.wear:
                    one.milestones = self._learning.milestones
                    self._learning.milestones = [self._learning.normal.sums_of(table)]
                elif np.isfinite(table).all():
                    self._fit(one, at, table[:, 0], table[:, 1], residuals.unexplained[-1, at])
        return any(one.done for one in pending)

    def undo(self, one: Replacement) -> None:
        if one.done and one.column in self._columns:
            if one.milestones:
                names = self._learning.normal.own.columns
                self._learning.milestones = [s.select(names) for s in one.milestones]
            at = self._columns.index(one.column)
            self._learning.transform(at, -one.shift / one.gain, 1 / one.gain)

    def _fit(
        self, one: Replacement, at: int, read: Array, expected: Array, unexplained: float
    ) -> None:
        """The gain stays near 1 unless what was expected has varied."""
        spread = self._learning.normal.spread[at]
        (variance, covariance), _ = np.cov(expected, read, bias=True) + (p.BACK * spread) ** 2
        one.gain = float(covariance / variance) if abs(covariance) > p.BACK * variance else 1.0
        errors = read - one.gain * expected
        one.shift = float(errors.mean())
        noise = max(errors.var() - (one.gain * unexplained * spread) ** 2, 0.0)
        self._learning.transform(at, one.shift, one.gain, noise)
