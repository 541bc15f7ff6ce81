"""Deciding when a deviation has lasted, which column is its cause, and when it is over.

A column's count rises with each row in which it deviates, and falls with each other. A finding
opens when it reaches `confirm`, and what is far beyond a limit is noted at once. A column deviates
if a running mean of its residual is beyond its limit, or if it has jumped on its own and has not
come back. The second finds the offset of a column that wanders too widely for the first.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from driftbus_agent.monitor import parameters as p
from driftbus_agent.monitor.journal import When
from driftbus_agent.monitor.normal import Residuals
from driftbus_agent.monitor.recent_blocks import RecentBlocks
from driftbus_agent.monitor.statistics import RECENT, ROUGH, running_counts
from driftbus_shared.findings import Trend
from driftbus_shared.medians import column_medians
from driftbus_shared.model import Array

FLOORS = np.array(
    [*(max(p.BRIEF * (p.WINDOWS[0] / rows) ** 0.25, p.LARGE) for rows in p.WINDOWS), p.LARGE]
)[:, None]
_PACE = np.array([1, p.QUICKER])[:, None, None]
_PAST_ROWS = 2 * p.WINDOWS[-1]


@dataclass(slots=True)
class Deviation:
    """`size` is signed. An `abrupt` one began or ended with a jump, as a sensor's fault does."""

    trend: Trend
    size: float
    abrupt: bool
    most: float = math.inf
    """Beyond this many times its size, it is another deviation."""
    calm: float = 0.0
    """Counts the rows that are back to normal."""

    def end(
        self, sizes: Array, jumps: Array, rough: Array, load: Array, usual: float, confirm: float
    ) -> int | None:
        """The row at which it is over: when it jumps back on its own, or has long been near 0.

        The arrays are of its column, and `usual` is how far that wanders. A wrong gain does not
        show while little is expected, so a calm row counts only by its `load`, from 0 to 1.
        """
        if self.trend == "noisier":
            steps = np.where(rough, -1.0, p.QUICKER / 2)
        else:
            wander = usual / abs(self.size)
            near = min(max(wander, p.BACK), max(1 - wander, -1))
            left = sizes / self.size
            steps = np.where(left < near, load, np.where(left > self.most, 1.0, -1.0))
            steps *= p.QUICKER / 2 if abs(self.size) > p.GROSS else 1
            if jumps.sum() / self.size < -0.5:
                at = int((jumps / self.size).argmin())
                if wander > 0.5:
                    self.abrupt = True
                    return at
                if steps[at] > 0:  # The residual can tell, so it must also stay back a little.
                    self.abrupt, steps[at] = True, max((1 - p.PLAIN) * confirm - self.calm, 0)
        counts = running_counts(self.calm, np.where(sizes == sizes, steps, 0.0))
        self.calm = counts.item(-1)
        return int((counts >= confirm).argmax()) if counts.max() >= confirm else None


class Onset(NamedTuple):
    """A deviation as of `now`. A `rival` column explains it about as well."""

    column: int
    deviation: Deviation
    since: When
    now: When
    confirmed: bool
    reading: float
    """The column's mean since then."""
    rival: int | None
    row: Array
    """Each column's mean over the last few rows."""


class Jumps(NamedTuple):
    """Per cell: the `sizes` of those beyond their limit, whether no silence came before, and
    whether that column was also the only one to move so far."""

    sizes: Array
    sudden: Array
    lone: Array


class Suspicion:
    """Follows the columns that have no finding."""

    def __init__(self, width: int) -> None:
        self._counts = np.zeros((2, width))
        """Of the rows in which a column deviates, and of those in which it does so grossly."""
        self.counts = np.zeros(width)
        """The larger of the two."""
        self.shifts = np.zeros(width)
        """A column's shift is the size of its jump, while it has not come back."""
        self._past = RecentBlocks(_PAST_ROWS)
        """Each row's scores, sizes and readings."""
        self._since: dict[int, When] = {}
        self._jumped: dict[int, When] = {}
        self._quiet_from = 0
        """The row before which nothing is noted, since it would be more of the same."""
        self._quiet_columns: dict[int, int] = {}
        """The same for each column that has been noted."""

    @property
    def active(self) -> bool:
        return bool(np.count_nonzero(self.counts) or np.count_nonzero(self.shifts))

    def clear(self) -> None:
        self._counts = np.zeros_like(self._counts)
        self.counts, self.shifts = np.zeros_like(self._counts)
        self._since, self._jumped, self._past = {}, {}, RecentBlocks(_PAST_ROWS)

    def remember(self, whens: Sequence[When], rows: Array, residuals: Residuals) -> None:
        """Take each block, before it is judged."""
        self._past.add(whens, residuals.score, residuals.size, rows)

    def shift(self, column: int, size: float, when: When) -> None:
        self.shifts[column], self._jumped[column] = size, when

    def rows_before(self, now: When, rows: float) -> When:
        whens = self._past.whens()[-_PAST_ROWS:]
        return next((when for when in whens if when.row >= now.row - rows), now)

    def judge(
        self,
        whens: Sequence[When],
        residuals: Residuals,
        means: Array,
        limits: Array,
        jumps: Jumps,
        confirm: float,
    ) -> Onset | None:
        """Gives what is to be confirmed or noted."""
        excess = np.abs(means) / np.maximum(limits, FLOORS / residuals.unexplained[:, None])
        if not (self.active or np.count_nonzero(excess > 1) or np.count_nonzero(jumps.sizes)):
            return None
        most = excess.max(1)
        best = np.take_along_axis(means, excess.argmax(1)[:, None], 1)[:, 0]
        goes_on = (excess[:, ROUGH] > 1) | (means[:, 1] * best > best * best / 2)
        shifts = self._follow_jumps(whens, jumps.sizes, jumps.lone)
        along, shifted = residuals.size * np.sign(shifts), np.abs(shifts)
        stays = (shifts != 0) & (along > shifted / 4)
        gross = (excess[:, 0] > 1) & (residuals.size * np.sign(best) > p.GROSS)
        gross |= (shifted > p.GROSS) & (along > p.GROSS / 2)
        steps = np.where([stays | (most > 1) & goes_on, gross], _PACE, -_PACE)
        both = running_counts(
            self._counts, (steps * (residuals.score == residuals.score)).swapaxes(0, 1)
        )
        counts = both.max(1)
        odd, onset = (most > p.NOTED) | (jumps.sizes * jumps.sudden != 0), None
        confirmed, odd_rows = counts.max(1) >= confirm, np.flatnonzero(odd.any(1)).tolist()
        if confirmed.any() or (odd_rows and whens[odd_rows[0]].row >= self._quiet_from):
            at = int(confirmed.argmax()) if confirmed.any() else odd_rows[0]
            among = counts[at] >= confirm / 2 if confirmed.any() else odd[at]
            later, state = len(whens) - 1 - at, (means[at], excess[at], shifts[at])
            onset = self._blame(later, *state, among, bool(confirmed.any()))
            if not onset.confirmed:
                if onset.now.row < self._quiet_columns.get(onset.column, 0):
                    onset = None
                else:
                    self._quiet_columns[onset.column] = onset.now.row + p.NOTE_AGAIN
        if odd_rows:
            self._quiet_from = whens[odd_rows[-1]].row + p.WINDOWS[1]
        self._counts, self.counts = both[-1], counts[-1]
        self.shifts *= self.counts > 0
        if not self.counts.any():
            self._since = {}
        return onset

    def _follow_jumps(self, whens: Sequence[When], jumps: Array, lone: Array) -> Array:
        """Each row's shifts. One is over once a later jump has undone half of it."""
        shifts = self.shifts[None].repeat(len(jumps), 0)
        for at, column in np.argwhere(jumps).tolist():
            before, jump = self.shifts[column], jumps[at, column]
            if before:
                self.shifts[column] = before * (jump / before > -0.5)
            elif lone[at, column]:
                self.shift(column, jump, whens[at])
            shifts[at:, column] = self.shifts[column]
        return shifts

    def _blame(
        self, later: int, means: Array, excess: Array, shifts: Array, among: Array, confirmed: bool
    ) -> Onset:
        """The column and the onset under which the scores since then are least likely by chance.
        A column that has jumped comes first. The newest `later` rows are left out."""
        whens = self._past.whens()[::-1][later:_PAST_ROWS]
        cells = np.stack(self._past.tables(), 1)[::-1][later:_PAST_ROWS]
        counted = cells[:, :1] == cells[:, :1]
        count = np.maximum(np.cumsum(counted[:, 0], axis=0), 1)
        scores, sizes, readings = np.cumsum(np.where(counted, cells, 0.0), axis=0).swapaxes(0, 1)
        evidence = np.abs(scores) / np.sqrt(count)
        among = among & (shifts != 0) if (among & (shifts != 0)).any() else among
        steps = np.nan_to_num(np.abs(np.diff(cells[:, 1], axis=0, append=cells[-1:, 1])))
        last = min(p.WINDOWS[RECENT], len(count)) - 1
        step = column_medians(steps[: last + 1])
        level = np.minimum(
            np.abs(sizes[last] / count[last]), np.where(shifts, abs(shifts), np.inf) / 2
        )
        noisy = among & ((excess[ROUGH] > 1) | (shifts != 0)) & (step > level)
        strength = means[ROUGH].copy() if noisy.any() else evidence.max(0)
        column = int(np.where(among, strength, -1).argmax())
        at = int((evidence * (np.abs(sizes) > count * p.LARGE / 2))[:, column].argmax())
        if noisy[column]:
            at = int(np.cumsum(steps[:, column] - step[column] / 2).argmax())
        size, reading = (
            float(total[at, column] / count[at, column]) for total in (sizes, readings)
        )
        since = self._since[column] = min(whens[at], self._since.get(column, whens[at]))
        best, strength[column] = strength[column], 0
        rival = int(strength.argmax()) if strength.max() > p.RIVAL * best else None
        if abrupt := bool(shifts[column] and not noisy[column]):
            since, rival = min(self._jumped[column], whens[0]), None
            size = size if excess[:ROUGH, column].max() > 1 else float(shifts[column])
        trend: Trend = "higher" if size > 0 else "lower"
        if noisy[column]:
            trend, size = "noisier", float(np.nanstd(cells[: max(at, last) + 1, 1, column]))
        deviation = Deviation(trend, size, abrupt)
        row = np.where(counted[: last + 1, 0].any(0), readings[last] / count[last], np.nan)
        return Onset(column, deviation, since, whens[0], confirmed, reading, rival, row)
