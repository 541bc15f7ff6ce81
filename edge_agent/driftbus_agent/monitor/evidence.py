"""What was read and what was expected around a finding's onset, and what may be said of that.

The readings stay on the device. A finding carries only a curve and a pattern, which are relative.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from driftbus_agent.monitor import parameters as p
from driftbus_agent.monitor.journal import When
from driftbus_agent.monitor.recent_blocks import RecentBlocks
from driftbus_shared.findings import CURVE_POINTS, PATTERN_COLUMNS, Curve, Finding, Pattern
from driftbus_shared.medians import column_medians
from driftbus_shared.model import Array

_MOST = 1e5


class Rows(NamedTuple):
    """`number` is each sample's index. `read` and `expected` have a column for each of a group's.
    NaN is a missing value or time."""

    number: Array
    time: Array
    read: Array
    expected: Array

    def where(self, kept: Array | slice) -> "Rows":
        return Rows._make(part[kept] for part in self)


@dataclass(slots=True)
class Evidence:
    """It grows until it is `complete`. With `levels`, those were expected in every row."""

    finding: Finding
    columns: tuple[str, ...]
    rows: Rows
    levels: Array | None
    complete: bool = False


class Recorder:
    """Keeps a group's latest rows. `changed` lists the evidence that is new or has been completed,
    for whoever stores it to take."""

    def __init__(self, columns: tuple[str, ...], target: int | None) -> None:
        self._columns, self._target = columns, target
        self._blocks = RecentBlocks(p.EVIDENCE_ROWS)
        self._growing: list[Evidence] = []
        self.changed: deque[Evidence] = deque(maxlen=p.PERIOD)

    def add(self, whens: Sequence[When], read: Array, expected: Array, fresh: Array) -> None:
        self._blocks.add(whens, read, expected, fresh)
        self.complete(whens[-1].row - p.CONTEXT_ROWS)

    def record(self, finding: Finding, levels: Array | None) -> None:
        if self._blocks.rows:
            evidence = Evidence(finding, self._columns, self._around(finding, levels), levels)
            self._growing.append(evidence)
            self.changed.append(evidence)

    def complete(self, opened_by: float = np.inf) -> None:
        for one in [one for one in self._growing if one.finding.opened.index <= opened_by]:
            latest = self._around(one.finding, one.levels)
            newer = latest.where(latest.number > one.rows.number.max(initial=-1))
            one.rows, one.complete = (
                Rows._make(map(np.concatenate, zip(one.rows, newer, strict=True))),
                True,
            )
            self._growing = [other for other in self._growing if other is not one]
            self.changed.append(one)

    def rows(self, column: int | None, first: float, last: float = np.inf) -> Rows:
        """A late label's copy of its row is there only for the target's sake."""
        read, expected, fresh = self._blocks.tables()
        index, time, _ = np.array(list(zip(*self._blocks.whens(), strict=True)), float)
        kept = (
            (fresh[:, 0] | (column is not None and column == self._target))
            & (index >= first)
            & (index <= last)
        )
        return Rows(index, time, read, expected).where(kept)

    def curve(
        self,
        column: int,
        since: When,
        now: When,
        limit: float,
        *,
        noisy: bool = False,
        level: float | None = None,
    ) -> Curve | None:
        """From well before the onset. `limit` is in the column's unit, and is
        how far it may be from what is expected, or else from a `level`."""
        rows = self.rows(column, since.row - max(now.row - since.row, p.CONTEXT_ROWS), now.row)
        errors = rows.read[:, column] - (rows.expected[:, column] if level is None else level)
        index, errors = rows.number[errors == errors], errors[errors == errors]
        if (points := min(len(errors) // p.CURVE_ROWS, CURVE_POINTS)) < 2:
            return None
        parts = np.array_split(
            np.abs(np.diff(errors, prepend=errors[0])) if noisy else errors, points
        )
        values = tuple(float(np.clip(part.mean() / limit, -_MOST, _MOST)) for part in parts)
        return Curve(first=int(index[0]), last=int(index[-1]), values=values)

    def pattern(self, column: int, since: When, now: When, limits: Array) -> Pattern:
        """`limits` are those of each column's mean residual and of its steps, in its own unit."""
        rows = self.rows(column, since.row - p.CONTEXT_ROWS, now.row)
        read = ~np.isnan(rows.read[:, column])
        errors = (rows.read - rows.expected)[read]
        after = rows.number[read] >= since.row
        after[-p.CURVE_ROWS :] = True
        counts = np.isfinite(errors[after]).sum(0)
        errors[~np.isfinite(errors) | (counts < p.CURVE_ROWS)] = np.nan
        steps = np.abs(np.diff(errors, axis=0))
        before = np.nan_to_num(column_medians(steps[~after[1:]]))
        rougher = np.fmax(column_medians(steps[after[1:]]) - before, 0)
        figures = np.array([np.nansum(errors[after], 0) / np.maximum(counts, 1), rougher]) / limits
        strength, figures = np.hypot(*figures), figures.clip(-_MOST, _MOST)
        most = np.argsort(-strength, kind="stable")[:PATTERN_COLUMNS].tolist()
        return {self._columns[at]: tuple(figures[:, at].tolist()) for at in most if strength[at]}

    def _around(self, finding: Finding, levels: Array | None) -> Rows:
        name = finding.symptom.column
        column = self._columns.index(name) if name in self._columns else None
        rows = self.rows(column, finding.since.index - p.CONTEXT_ROWS)
        return (
            rows
            if levels is None
            else rows._replace(expected=np.tile(levels, (len(rows.number), 1)))
        )
