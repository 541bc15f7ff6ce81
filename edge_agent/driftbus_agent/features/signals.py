"""From readings as they are sent to readings as they are used: see `data.kinds`.

A counter becomes its rate, and a setting holds its last value.
"""

import math
from typing import NamedTuple

from driftbus_agent.features.counter import Count, Counter
from driftbus_agent.features.encoder import sent_range
from driftbus_shared.config import Frozen
from driftbus_shared.spec import DataSpec

_IMPOSSIBLE_RATE = -1.0
"""Stands for a total that is out of range. No rate is negative, so this is out of range too."""


class SignalState(Frozen):
    """By column. A category is `held` as its word, which is empty if the spec does not list it."""

    counts: dict[str, tuple[Count, ...]] = {}  # noqa: RUF012 (pydantic copies it)
    held: dict[str, float | str] = {}  # noqa: RUF012


class Used(NamedTuple):
    """A counter that was read but whose rate is `unknown` has NaN among the `readings`. `unknown`
    has its place there, and a guess or NaN."""

    readings: list[float]
    unknown: dict[int, float]


class Signals:
    """One device's. `newest` are the readings of its last row, as used."""

    def __init__(self, data: DataSpec, state: SignalState | None = None) -> None:
        state, self._data = state or SignalState(), data
        self._places = [
            (at, name)
            for at, name in enumerate(data.sources)
            if data.kinds.get(name, "angle") != "angle"
        ]
        """Of the counters and settings."""
        self._ranges = {name: sent_range(data, name) for name in data.kinds}
        self._counters = {
            name: Counter(bool(data.time), state.counts.get(name, ()))
            for name, kind in data.kinds.items()
            if kind == "counter"
        }
        self.held: dict[str, float] = {}
        for name, value in state.held.items():
            words = data.words(name)
            if data.kinds.get(name) == "setting" and isinstance(value, str) == bool(words):
                known = (*words, value).index(value)
                self.held[name] = float(known) if isinstance(value, str) else value
        self.newest: list[float] = []

    def row(self, index: int, time: float | None, sent: list[float]) -> Used:
        """`sent` has one for each of `data.sources`."""
        readings, unknown = list(sent), {}
        for at, name in self._places:
            value = sent[at]
            if name not in self._counters:
                low, high = self._ranges[name]
                if low <= value <= high:
                    self.held[name] = value
                elif value != value:
                    readings[at] = self.held.get(name, value)
            elif value == value:
                readings[at] = self._rate(name, Count(index, time, value))
                if math.isnan(readings[at]):
                    unknown[at] = self._counters[name].guess
        self.newest = readings
        return Used(readings, unknown)

    def label(self, index: int, time: float | None, sent: float) -> float:
        """The label of that row, or NaN. A forecast of a counter has its labels from `row` alone,
        since a total says nothing without its own time."""
        target = self._data.target
        if target not in self._counters or sent != sent:
            return sent
        return math.nan if self._data.horizon else self._rate(target, Count(index, time, sent))

    def state(self) -> SignalState:
        held: dict[str, float | str] = {}
        for name, value in self.held.items():
            words = self._data.words(name)
            held[name] = (*words, "")[int(value)] if words else value
        counts = {name: tuple(counter.past) for name, counter in self._counters.items()}
        return SignalState(counts=counts, held=held)

    def _rate(self, name: str, count: Count) -> float:
        low, high = self._ranges[name]
        return self._counters[name].rate(count) if low <= count.total <= high else _IMPOSSIBLE_RATE
