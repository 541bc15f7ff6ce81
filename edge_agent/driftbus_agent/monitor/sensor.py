"""One column's plain faults: it gives nothing, gives the impossible, or no longer moves.

A value that holds still is stuck once it has done so for much longer than it ever did. Only rows
in which it should have moved count. None does while another column rests at the end of its range,
as a parked vehicle's speed does. And if the value is itself such an end, as an inverter's output
is at night, only the rows count in which the other columns speak against it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from driftbus_agent.monitor.journal import Journal, When
from driftbus_agent.monitor.spells import SHORTEST, Spells
from driftbus_agent.monitor.statistics import GROUP, LIVELY
from driftbus_shared.findings import Kind, Symptom

_MOVES = 20
"""A column that has changed less often than this is not known to move."""
_END = 0.02
"""The share of the range seen that counts as its end."""
_YOUNG = 200
"""A column may hold twice as long when it has changed this often, and less later."""
_IMPOSSIBLE = 4
"""Readings out of range that are more than a glitch."""


@dataclass(slots=True)
class SensorState:
    """`moves` and `holds` count changes, and repeats away from the ends of the range seen."""

    last: float | None = None
    low: float = 0.0
    high: float = 0.0
    rest: float | None = None
    moves: int = 0
    holds: int = 0
    blanks: Spells = field(default_factory=Spells)
    still: Spells = field(default_factory=Spells)
    resting: Spells = field(default_factory=Spells)


@dataclass(slots=True)
class _Spell:
    since: When
    length: int = 0
    limit: float = math.inf
    latest: int = 0


class Sensor:
    """`fault` is the finding that is open on it. One that is not `needed` may never have read."""

    __slots__ = (
        "_bounds", "_journal", "_margin", "_needed", "_spells", "_still", "fault", "name", "state",
        "troubled",
    )  # fmt: skip

    def __init__(
        self,
        name: str,
        bounds: tuple[float, float],
        journal: Journal,
        state: SensorState,
        margin: float,
        *,
        needed: bool = True,
        numeric: bool = True,
    ) -> None:
        self.name = name
        self.state = state
        self.fault: Kind | None = None
        self.troubled = True
        self._bounds = bounds
        self._journal = journal
        self._margin = margin
        self._needed = needed
        self._still = numeric
        self._spells: dict[Kind, _Spell] = {}

    def recall(self, now: When) -> None:
        """Take up the journal's open findings, after a restart."""
        kind: Kind
        for kind in ("stuck", "missing", "out_of_range"):
            if Symptom(kind, self.name) in self._journal.open:
                self._spells.setdefault(kind, _Spell(now, latest=now.row))
                self.fault, self.troubled = kind, True

    def signs(self) -> list[Symptom]:
        """The spells that are halfway to being findings."""
        halfway = [kind for kind, spell in self._spells.items() if 2 * spell.length >= spell.limit]
        return [Symptom(kind, self.name) for kind in halfway]

    def froze(self, first: int, last: int, *, blamed: bool) -> bool:
        """Whether it has held still since one of these rows: it is stuck, or if `blamed` may be."""
        spell = self._spells.get("stuck")
        if spell is None or not first <= spell.since.row <= last:
            return False
        return self.fault == "stuck" or (blamed and spell.length >= GROUP)

    def rests(self, value: float, rows: int) -> bool:
        """Whether `value` is where this column stays while its machine does nothing."""
        state = self.state
        return value == state.rest and state.moves > LIVELY * rows and not self.fault

    def passes(self, value: float) -> bool:
        """Take a new value within the range seen, as most are. Any other is for `read`."""
        state = self.state
        if self.troubled or not state.low <= value <= state.high or value == state.last:
            return False
        state.last = value
        state.moves += 1
        return True

    def read(self, value: float, now: When, should_move: Callable[[bool], bool]) -> bool:
        """Whether the reading can be believed. `should_move` hears if it is an end."""
        state, spells = self.state, self._spells
        if math.isnan(value):
            return self._blank(now)
        if "missing" in spells:
            self._end("missing", state.blanks, now)
        if not self._bounds[0] <= value <= self._bounds[1]:
            self._extend("out_of_range", now, lambda: _IMPOSSIBLE)
            return False
        if "out_of_range" in spells and now.row - spells["out_of_range"].latest >= SHORTEST:
            self._end("out_of_range", None, now)
        if state.last is None:
            state.low = state.high = value
        elif value != state.last:
            if "stuck" in spells:
                self._end("stuck", state.resting if state.last == state.rest else state.still, now)
            state.low, state.high = min(state.low, value), max(state.high, value)
            state.moves += 1
        elif self._still:
            near = _END * (state.high - state.low)
            self._hold(value, not state.low + near < value < state.high - near, now, should_move)
        state.last = value
        self.troubled = bool(spells)
        return self.fault is None

    def _blank(self, now: When) -> bool:
        if self.state.last is not None or self._needed:
            self._extend("missing", now, lambda: self._limit(self.state.blanks, now))
        return self.fault is None

    def _hold(
        self, value: float, end: bool, now: When, should_move: Callable[[bool], bool]
    ) -> None:
        state = self.state
        if "stuck" not in self._spells:
            self._spells["stuck"] = _Spell(now)
            state.rest = value if end else None if value == state.rest else state.rest
        if not self.fault and should_move(end):
            state.holds += not end
            self._extend("stuck", now, lambda: self._stuck_limit(end, now))

    def _stuck_limit(self, end: bool, now: When) -> float:
        """The coarser a sensor, the more often it repeats itself, and the longer it may."""
        state = self.state
        if state.moves < _MOVES:
            return math.inf
        coarseness = 1 + (state.holds + _YOUNG) / state.moves
        return coarseness * self._limit(state.resting if end else state.still, now)

    def _limit(self, spells: Spells, now: When) -> float:
        return max(SHORTEST, self._margin * spells.usual(now.row))

    def _extend(self, kind: Kind, now: When, limit: Callable[[], float]) -> _Spell:
        spell = self._spells.get(kind) or self._spells.setdefault(kind, _Spell(now))
        if not spell.length:
            spell.limit = limit()
        spell.length, spell.latest, self.troubled = spell.length + 1, now.row, True
        if spell.length >= spell.limit and self.fault != kind:
            self._journal.begin(Symptom(kind, self.name), spell.since, now)
            self.fault = kind
        return spell

    def _end(self, kind: Kind, spells: Spells | None, now: When) -> None:
        """One that ends by itself soon after it was told is taken to be the sensor's way."""
        spell = self._spells.pop(kind)
        told = bool(self.fault) and self._journal.end(Symptom(kind, self.name), now)
        if spells and spell.length:
            spells.end(spell.length, now.row, told=told and spell.length > 2 * spell.limit)
        if told:
            self.fault = None
            self.recall(now)
