"""Which rows a group of columns learns as normal, and when.

Rows are learned with a delay, and none while a deviation is suspected. If that goes away by itself
they are learned after all, and so it becomes usual. A column with a finding is left out, until the
finding ends in a way that shows it to have been a way of operating.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from driftbus_agent.monitor import parameters as p
from driftbus_agent.monitor.limits import Limits, peak_names
from driftbus_agent.monitor.normal import Kinds, Normal
from driftbus_agent.monitor.statistics import JUMP, NAMES, RECENT, RESOLUTION, ROUGH, STEP
from driftbus_agent.monitor.thresholds import Thresholds
from driftbus_shared import findings, privacy
from driftbus_shared.model import Array
from driftbus_shared.sums import Sums


@dataclass(slots=True)
class Learned:
    """What a checkpoint keeps of a group, all by the columns' `normal_name`s.

    `milestones` are its `own` sums when the `rows` last doubled, of which the oldest is its early
    life. They end when the sums begin to forget.
    """

    own: findings.Normal
    rows: int = 0
    milestones: list[Sums] = field(default_factory=list)


def gather(columns: tuple[str, ...], normals: Sequence[findings.Normal]) -> tuple[Sums, Sums, Sums]:
    """The relations, peaks and levels of these `columns`, however the `normals` group them."""
    relations = levels = Sums.of(columns, [], products=True)
    peaks = Sums.of(peak_names(columns), [])
    for one in normals:
        if not set(columns).isdisjoint(one.relations.columns):
            names = peak_names(one.relations.columns)
            relations += one.relations.select(columns)
            levels += one.levels.select(columns) if one.levels else levels.weighted(0.0)
            if len(names) == len(one.peaks.columns):
                peaks += one.peaks.model_copy(update={"columns": names}).select(peaks.columns)
    return relations, peaks, levels


class Learning:
    def __init__(
        self,
        columns: tuple[str, ...],
        numeric: Array,
        kinds: Kinds,
        saved: Sequence[Learned],
        sensitivity: p.Sensitivity,
    ) -> None:
        saved = [one for one in saved if not set(columns).isdisjoint(one.own.relations.columns)]
        relations, peaks, self.levels = gather(columns, [one.own for one in saved])
        self.normal, self.limits = Normal(relations, numeric, kinds), Limits(peaks, sensitivity)
        self.rows = max((one.rows for one in saved), default=0)
        self.milestones = [one.select(columns) for one in saved[0].milestones] if saved else []
        self._rows: list[Array] = []
        self._peaks = np.full((len(NAMES), len(columns)), np.nan)
        self.room = p.PERIOD
        """Rows until the period is full."""
        self._waiting: deque[tuple[Array, Array]] = deque()
        self._left_out = relations.weighted(0.0), peaks.weighted(0.0)
        self._refit()

    def take_fleet(self, normals: Sequence[findings.Normal]) -> None:
        relations, peaks, self.levels = gather(self.normal.own.columns, normals)
        self.normal.take_fleet(relations)
        self.limits.take_fleet(peaks)
        self._refit()

    def add(self, rows: Array, peaks: Array, unsound: Array, held_rows: float) -> None:
        """Take a block that has been judged. `held_rows` wait besides the usual lag."""
        self._peaks = np.fmax(self._peaks, peaks) if self._rows else peaks
        self._rows.append(rows.copy())
        self.room -= len(rows)
        if self.room > 0:
            return
        rows, peaks = np.concatenate(self._rows), np.minimum(self._peaks, self.thresholds.peaks)
        self._rows, self.room = [], p.PERIOD
        if np.count_nonzero(unsound):
            relations, old = self._left_out
            new = self.limits.sums_of(np.where(unsound, peaks, np.nan)[None])
            self._left_out = relations + self.normal.sums_of(rows), old + new
            rows[:, unsound] = peaks[:, unsound] = np.nan
        self._waiting.append((rows, peaks))
        ready = len(self._waiting) - min(p.LAG, self.rows // p.YOUNG_ROWS) - held_rows // p.PERIOD
        if ready > min(self.rows // p.FLEET_WORTH, p.LAG // 2 - 1):  # Several cost as much as one.
            tables, tops = zip(*(self._waiting.popleft() for _ in range(int(ready))), strict=True)
            self._learn(np.concatenate(tables), np.array(tops), unsound)

    def leave_out(self, column: int) -> None:
        """It has a finding, which began in the rows that wait, and swayed the others' residuals."""
        for rows, peaks in [*self._waiting, *((rows, self._peaks) for rows in self._rows)]:
            rows[:, column] = peaks[:, column] = peaks[: ROUGH + 1] = np.nan

    def take_back(self, column: int, *, usual: bool) -> None:
        """Its finding is over. If that was `usual`, what it did meanwhile is learned."""
        relations, peaks = self._left_out
        own = np.tile(np.arange(len(relations.columns)) == column, len(NAMES))
        if usual:
            self.normal.own += relations.at_most(p.FLEET_WORTH)
            self.limits.learn(peaks.weighted(own).at_most(p.FLEET_WORTH))
            self._refit()
        self._left_out = relations.weighted(0.0), peaks.weighted(~own)

    def peers_show(self, row: Array, column: int, jump: float, unsound: Array) -> bool:
        """Whether the fleet's normal alone explains the column in this row, and its `jump`: with
        this device's offsets, or with none."""
        peers = Normal(self.normal.fleet, self.normal.known, self.normal.kinds)
        usual = self.limits.of_peers[:, column]
        peers.refit(peers.measure(), self.limits.mean[RESOLUTION], self.limits.mean[STEP])
        peers.mean = np.array([self.normal.mean, self.levels.mean])
        residuals = peers.residuals(np.array([row, row]), unsound)
        scores = np.abs(residuals.size / residuals.unexplained)[:, column]
        return bool(abs(jump) <= usual[JUMP] and (scores < usual[RECENT]).any())

    def transform(self, column: int, shift: float, gain: float = 1.0, noise: float = 0.0) -> None:
        """As if the column had always read `shift + gain × x`, with `noise` more of variance."""
        own = np.arange(len(self.normal.mean)) == column
        gains = np.where(own, gain, 1.0)

        def moved(sums: Sums) -> Sums:
            scatter = sums.scatter * np.outer(gains, gains) + np.diag(own * noise * sums.count)
            mean = (gains * sums.mean + own * shift) * (sums.count > 0)
            return sums.model_copy(update={"mean": mean, "scatter": scatter})

        self.normal.own, self.milestones = moved(self.normal.own), list(map(moved, self.milestones))
        self.leave_out(column)
        self._refit()

    def state(self) -> Learned:
        own = findings.Normal(relations=self.normal.own, peaks=self.limits.own)
        return Learned(own, self.rows, self.milestones)

    def for_fleet(self) -> findings.Normal:
        """Means that forget would close in on a long stop, so they are those of a milestone."""
        mean = self.milestones[-1].mean if self.milestones else self.normal.mean
        relations = self.normal.own.model_copy(update={"mean": mean})
        spread = np.sqrt(relations.variance)
        spread[privacy.still(mean, spread)] = np.inf  # A wider one would be rounded less.
        wider = np.maximum(self.limits.mean[RESOLUTION] / spread, 1)
        relations = relations.model_copy(
            update={"scatter": relations.scatter * np.outer(wider, wider)}
        )
        return findings.Normal(relations=relations, peaks=self.limits.for_fleet())

    def _learn(self, rows: Array, peaks: Array, unsound: Array) -> None:
        self.normal.learn(rows, unsound)
        self.limits.learn(self.limits.sums_of(peaks))
        before, self.rows = self.rows, self.rows + len(peaks) * p.PERIOD
        if self.rows.bit_length() > before.bit_length() and before < p.MEMORY:
            self.milestones = [*self.milestones, self.normal.own][-3:]
        self._refit()

    def _refit(self) -> None:
        limits, normal = self.limits, self.normal
        limits.refit(spread := normal.measure())
        normal.refit(spread, limits.mean[RESOLUTION], limits.mean[STEP])
        self.thresholds = Thresholds(normal, limits)
