"""Joining readings that come one at a time into samples.

Readings with one timestamp stay together, unless a column comes twice among them. A sample is
complete when every column that is still sending has a new reading. It also ends where a column
comes a second time, or at a pause nearly as long as the fastest column's period. A column without
a new reading is held at its last one: a setting until its next, and any other for a bounded age.
A label is never held.
"""

from collections import deque
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from statistics import median_low
from typing import Any, NamedTuple

from driftbus_shared.durations import parse_seconds

_PAUSE = 0.75
_HELD_PERIODS, _PERIODS_KEPT = 3, 8
_SHORTEST_HOLD, _FIRST_HOLD = 60.0, 3600.0
"""Seconds. The second is for a column that has yet to show its period."""


class Holding(dict[str, Any]):
    """A sample's cells or values, of which those in `held` are an earlier sample's too."""

    held: Collection[str] = ()


def held_in(cells: Mapping[str, object]) -> Collection[str]:
    return cells.held if isinstance(cells, Holding) else ()


def holding(cells: dict[str, Any], held: Collection[str]) -> dict[str, Any]:
    if held:
        cells = Holding(cells)
        cells.held = held
    return cells


class Joined(NamedTuple):
    """`time` and `mark` are those of the sample's newest reading."""

    cells: dict[str, object]
    time: float
    mark: object


@dataclass(slots=True)
class _Column:
    time: float
    cell: object = None
    periods: deque[float] = field(default_factory=lambda: deque(maxlen=_PERIODS_KEPT))


class Joiner:
    """Without a `hold`, a reading lasts for three of its column's longest recent periods.

    A `live` source is not kept waiting for a column that it has never sent.
    """

    def __init__(
        self,
        names: Collection[str],
        target: str | None,
        settings: Collection[str],
        hold: str | None,
        live: bool,
    ) -> None:
        self.jitter = 0.0
        """Seconds by which the readings' times may be off, if they are times of arrival."""
        self._names, self._target, self._live = names, target, live
        self._settings = {*settings} - {target}
        self._measures = bool({*names} - {target, *settings})
        self._hold = parse_seconds(hold) if hold else None
        self._columns: dict[str, _Column] = {}
        self._instant: Joined | None = None
        """The readings with the newest timestamp, while more of them may come."""
        self._shares_times = False
        self._fresh: set[str] = set()
        self._fresh_before = {*names}
        """The columns with a new reading in the last sample. They are awaited after any pause."""
        self._time = 0.0
        self._mark: object = None
        self._begun = False

    @property
    def pending(self) -> bool:
        return bool(self._fresh or self._instant)

    def knows(self, name: str) -> bool:
        return name in self._columns or bool(self._instant and name in self._instant.cells)

    def add(self, cells: Mapping[str, object], time: float, mark: object) -> Iterator[Joined]:
        """The samples that end with these readings, or just before them."""
        last = self._instant
        if last and last.time == time and last.cells.keys().isdisjoint(cells):
            cells = {**last.cells, **cells}
        else:
            yield from self._end_instant()
        if not self.jitter and time == (last.time if last else self._time):
            self._shares_times = True
        if self._fresh and (not self._fresh.isdisjoint(cells) or self._paused(time)):
            yield from self._end_sample()
        self._instant = Joined(dict(cells), time, mark)
        may_come = self._columns if self._live and self._begun else self._names
        alone = self.jitter or (self._live and self._begun and not self._shares_times)
        if alone or cells.keys() >= {*may_come}:
            yield from self._end_instant()

    def close(self) -> Iterator[Joined]:
        """The sample so far, if it has a new reading."""
        yield from self._end_instant()
        yield from self._end_sample()

    def _end_instant(self) -> Iterator[Joined]:
        if self._instant is None:
            return
        (cells, time, mark), self._instant = self._instant, None
        for name, cell in cells.items():
            column = self._columns.setdefault(name, _Column(time))
            if time > column.time and not (self._measures and name in self._settings):
                column.periods.append(time - column.time)
            column.time, column.cell = time, cell
        if not self._fresh or time >= self._time:
            self._time, self._mark = time, mark
        self._fresh.update(cells)
        if self._fresh >= self._fresh_before | (self._sending() - self._settings):
            yield from self._end_sample()

    def _end_sample(self) -> Iterator[Joined]:
        """A new setting is no sample by itself, if there are measurements for it to go with."""
        fresh, self._fresh = self._fresh, set()
        if not fresh or (self._measures and fresh <= self._settings):
            self._fresh_before |= fresh
            return
        names = fresh | self._settings | (self._sending() - {self._target})
        cells = {name: column.cell for name, column in self._columns.items() if name in names}
        self._fresh_before, self._begun = fresh, True
        yield Joined(holding(cells, cells.keys() - fresh), self._time, self._mark)

    def _paused(self, time: float) -> bool:
        periods = [
            median_low(column.periods) for column in self._columns.values() if column.periods
        ]
        longest = max(_PAUSE * min(periods, default=_FIRST_HOLD), self.jitter)
        return abs(time - self._time) > min(longest, self._hold or longest)

    def _sending(self) -> set[str]:
        """A reading from later than the sample is not its own to use."""
        columns = self._columns.items()
        return {name for name, one in columns if 0 <= self._time - one.time <= self._lasts(one)}

    def _lasts(self, column: _Column) -> float:
        if self._hold is not None:
            return self._hold
        if not column.periods:
            return _FIRST_HOLD
        return max(_SHORTEST_HOLD, _HELD_PERIODS * max(column.periods))
