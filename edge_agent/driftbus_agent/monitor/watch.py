"""Gathering rows into blocks for `Deviations`: one call to NumPy costs as much as many rows."""

import math
from collections import deque

import numpy as np

from driftbus_agent.monitor.deviation import Change, Deviations, DeviationState
from driftbus_agent.monitor.journal import When
from driftbus_agent.monitor.statistics import GROUP
from driftbus_shared.model import Array

_BACKLOG = 32
"""Periods."""


class Watch:
    """Judges the columns at `positions` of each row."""

    __slots__ = ("_arrivals", "_backlog", "_rows", "_whens", "deviations", "positions", "room")

    def __init__(
        self, positions: list[int], state: DeviationState, factor: float, curved: bool
    ) -> None:
        self.positions = positions
        self.deviations = Deviations(state, factor, curved)
        self.room = self.deviations.room
        """Call `judge` or `defer` when this is 0."""
        self._rows: list[list[float]] = []
        self._whens: list[When] = []
        self._arrivals: list[When] = []
        self._backlog: deque[tuple[Array, list[When], list[When]]] = deque(maxlen=_BACKLOG)

    @property
    def waiting_since(self) -> float:
        """The clock at which the oldest row that could be judged came."""
        return self._arrivals[GROUP - 1].clock if len(self._rows) >= GROUP else math.inf

    def add(self, row: list[float], when: When, arrival: When) -> None:
        self._rows.append(row)
        self._whens.append(when)
        self._arrivals.append(arrival)
        self.room -= 1

    def judge(self) -> list[Change]:
        """What changed in the rows that wait. Those that were deferred are only learned from."""
        deviations = self.deviations
        while self._backlog:
            deviations.judge(*self._backlog.popleft())
        changes = deviations.judge(*self._take()) if len(self._rows) >= GROUP else []
        self.room = deviations.room - len(self._rows)
        return changes

    def defer(self) -> list[Change]:
        """Spare the work while another watch sees all that this one does, and more."""
        deviations = self.deviations
        if deviations.state.periods < _BACKLOG or not deviations.between_periods:
            return self.judge()
        if not self.room:
            self._backlog.append(self._take())
            self.room = deviations.room
        return []

    def expect(self, position: int, row: list[float]) -> float:
        """What the rest of `row` says of its value at `position`. NaN until that is known."""
        column, normal = self.positions.index(position), self.deviations.normal
        if not normal.scale[column]:
            return math.nan
        return normal.expect(column, [row[at] for at in self.positions])

    def spread(self, position: int) -> float:
        return float(self.deviations.normal.spread[self.positions.index(position)])

    def _take(self) -> tuple[Array, list[When], list[When]]:
        count = len(self._rows) // GROUP * GROUP
        rows = np.array(self._rows[:count])
        if rows.shape[1] > len(self.positions):
            rows = rows[:, self.positions]
        taken = rows, self._whens[:count:GROUP], self._arrivals[GROUP - 1 : count : GROUP]
        del self._rows[:count], self._whens[:count], self._arrivals[:count]
        return taken
