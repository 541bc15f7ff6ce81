"""Judging angles around the circle.

Any direction may be right, so an angle is only compared with the *related* ones, which keep their
distance from it while both turn. What is judged, learned and pooled in its place is its *lead*: how
far it is from where they put it. That does not depend on where north is.
"""

import numpy as np

from driftbus_agent.monitor import parameters as p
from driftbus_agent.monitor.evidence import Rows
from driftbus_shared.angles import difference
from driftbus_shared.model import Array

NO_LEAD = 180.0
"""A lead is kept around this value, since a column that reads 0 counts as being at rest."""
_FAR = 120.0
"""A larger lead keeps its sign, so that a vane that points backwards has one and not both."""
_ONSET_ROWS = 3

Pairs = dict[str, tuple[float, float, float, float]]
"""For each other angle, sums over the difference from it: of the rows, its cosines, its sines and
how far its mean turned from period to period. Under its own name are those of the angle itself."""


class Angles:
    """`saved` has the group's angles by name, and `places` says where they are in its rows."""

    def __init__(self, places: Array, saved: dict[str, Pairs]) -> None:
        self.places, self._names = places, tuple(saved)
        sums = [[pairs.get(name, (0.0,) * 4) for name in saved] for pairs in saved.values()]
        self._sums = np.array(sums).reshape(len(saved), len(saved), 4)
        self._sums *= (self._sums[..., :1] > 0) & (self._sums[..., :1] > 0).swapaxes(0, 1)
        self._sides = np.zeros(len(saved))
        self._period: list[Array] = []
        self._means = np.full((len(saved), len(saved)), np.nan)
        self._refit()

    def state(self) -> dict[str, Pairs]:
        return {
            name: dict(zip(self._names, map(tuple, sums), strict=True))
            for name, sums in zip(self._names, self._sums.tolist(), strict=True)
        }

    def expected(self, rows: Array, unsound: Array) -> Array:
        """Each angle by the related and sound one that agrees best with it, or NaN."""
        read = rows[:, self.places]
        usable = self._related & ~unsound[self.places]
        each = np.where(usable, read[:, None] + self._offsets, np.nan)
        apart = np.nan_to_num(np.abs(difference(each, read[..., None])))
        best = np.where(each == each, apart, np.inf).argmin(2)
        return np.asarray(np.take_along_axis(each, best[..., None], 2)[..., 0] % 360)

    def as_leads(self, rows: Array, unsound: Array) -> Array:
        """The rows with each angle's lead in its place."""
        if not self._names:
            return rows
        leads = difference(rows[:, self.places], self.expected(rows, unsound))
        far = np.abs(leads) > _FAR
        sides = np.where(np.where(far, leads, 0.0).sum(0) < 0, -1.0, 1.0)
        self._sides = np.where(self._sides, self._sides, sides) * far.any(0)
        rows = rows.copy()
        other_way = far & (leads * self._sides < 0)
        rows[:, self.places] = NO_LEAD + leads + 360 * self._sides * other_way
        return rows

    def learn(self, rows: Array, doubtful: Array) -> None:
        """Nothing is learned of a `doubtful` column, or against it."""
        if not self._names:
            return
        self._period += list(np.where(doubtful, np.nan, rows)[:, self.places])
        if len(self._period) < p.PERIOD:
            return
        read, self._period = np.array(self._period), []
        apart = np.radians(read[..., None] - read[:, None] * (1 - np.eye(len(self._names))))
        count = (apart == apart).sum(0)
        cosines, sines = np.nansum(np.cos(apart), 0), np.nansum(np.sin(apart), 0)
        means = np.where(count, np.degrees(np.arctan2(sines, cosines)), np.nan)
        turn, self._means = np.abs(difference(means, self._means)), means
        new = np.stack([count, cosines, sines, turn * count], 2)
        self._sums += np.where((turn == turn)[..., None], new, 0.0)
        self._sums *= p.MEMORY / np.maximum(self._sums[..., :1], p.MEMORY)
        self._refit()

    def forget(self, name: str) -> None:
        if name in self._names:
            at = self._names.index(name)
            self._sums[at] = self._sums[:, at] = 0.0
            self._refit()

    def _refit(self) -> None:
        count, cosines, sines, turns = np.moveaxis(self._sums, 2, 0)
        rows = np.maximum(count, 1)
        length = (np.hypot(cosines, sines) / rows).clip(1e-9, 1 - 1e-12)
        spread = np.degrees(np.sqrt(-2 * np.log(length)))
        own = np.minimum(spread.diagonal(), _FAR)
        close = spread < p.RELATED * np.maximum.outer(own, own)
        turn = turns / rows
        share = p.TOGETHER * count / (count + p.DOUBLED_LIMIT_ROWS)
        together = turn < share * np.maximum.outer(turn.diagonal(), turn.diagonal())
        self._related = close & together & (count >= p.READY_ROWS)
        self._offsets = np.degrees(np.arctan2(sines, cosines))


def turned(rows: Rows, columns: list[int], since: int, *, noisy: bool) -> Array:
    """How far each of these angles turned at the row `since`, or how much rougher it became.
    Two that disagree are equally far from each other, so only this can tell them apart."""
    read, later = rows.read[:, columns], rows.number >= since
    complete = (read == read).all(1)
    before, after = read[complete & ~later], read[complete & later]
    if min(len(before), len(after)) < _ONSET_ROWS:
        return np.zeros(len(columns))
    if noisy:
        old, new = (np.abs(difference(one[1:], one[:-1])).mean(0) for one in (before, after))
        return np.asarray(np.maximum(new - old, 0))
    turns = difference(after[:_ONSET_ROWS], before[-_ONSET_ROWS:])
    return np.asarray(np.abs(turns.mean(0)))
