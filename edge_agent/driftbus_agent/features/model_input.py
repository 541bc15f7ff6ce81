"""From one device's readings, row after row, to the vectors that a model takes."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from driftbus_agent.features.encoder import range_of
from driftbus_agent.features.history import ColumnHistory, clock_inputs
from driftbus_agent.features.stand_in import StandIn
from driftbus_agent.features.timeline import AFTER_GAP, OUT_OF_ORDER, Step
from driftbus_shared import angles
from driftbus_shared.config import Frozen
from driftbus_shared.model import Array
from driftbus_shared.spec import DataSpec


class InputState(Frozen):
    """What an `InputBuilder` needs to carry on. `past` is by column, for running `means`."""

    means: tuple[int, ...] = ()
    past: dict[str, tuple[float, ...]] = {}  # noqa: RUF012 (pydantic copies it)


class _Source(NamedTuple):
    at: int
    categories: int
    low: float
    high: float
    stand_in: StandIn


class InputBuilder:
    """Gives the inputs of `data.layout`, all finite, from the present and earlier rows alone.

    A column that has never had a reading gets the model's own mean, which `usual` gives for every
    input. A row that is out of order is answered from the history, and adds nothing to it.
    An angle is two sources, its sine and its cosine, each with a stand-in of its own.
    """

    def __init__(
        self,
        data: DataSpec,
        usual: Callable[[], Sequence[float]] | None = None,
        state: InputState | None = None,
    ) -> None:
        state, history = state or InputState(), data.history
        self._usual = usual
        circular = {name: data.form(name) == "angle" for name in data.sources}
        self._angles = [
            (at, *range_of(data, name)) for at, name in enumerate(data.sources) if circular[name]
        ][::-1]
        self._names = [name for name in data.sources for _ in range(1 + circular[name])]
        self._sources = [
            _Source(at, 0, -1.0, 1.0, StandIn())
            if circular[name]
            else _Source(at, len(data.words(name)), *range_of(data, name), StandIn())
            for at, name in enumerate(self._names)
        ]
        self._row, self._layout = 0, data.layout
        self._means = history.means if history else ()
        self._cycles = history.clock if history else ()
        past = {
            name: _with_means(one, state.means, self._means) for name, one in state.past.items()
        }
        places = {one.column: at for at, one in enumerate(data.layout) if one.is_reading}
        self._histories = {
            name: (places[name], ColumnHistory(history, past.get(name, ()), circular[name]))
            for name in data.remembered
            if history
        }

    def build(self, readings: list[float], time: float | None, step: Step = Step.NEXT) -> Array:
        """`readings` has one for each of `data.sources`."""
        self._row += 1
        for at, low, high in self._angles:
            point = angles.point(readings[at]) if low <= readings[at] <= high else (math.nan,) * 2
            readings = [*readings[:at], *point, *readings[at + 1 :]]
        x: list[float] = []
        unknown: list[int] = []
        for at, categories, low, high, stand_in in self._sources:
            value = readings[at]
            if categories:
                x += [float(value == position) for position in range(categories)]
            elif low <= value <= high:
                stand_in.recent.append(value)
                x.append(value)
            elif stand_in.recent:
                x.append(stand_in.value(self._row))
            else:
                unknown.append(len(x))
                x.append(self._usual()[len(x)] if self._usual else 0.0)
        for place, history in self._histories.values():
            unread = place in unknown
            if unread or step is AFTER_GAP:
                history.past.clear()
            value = angles.direction(x[place - 1], x[place]) if history.circular else x[place]
            history.extend(x, value, not unread and step is not OUT_OF_ORDER)
        if self._cycles:
            x += clock_inputs(self._cycles, time)
        return np.array(x)

    def unread(self) -> list[int]:
        """The inputs whose column of numbers has had no reading yet."""
        sources = zip(self._names, self._sources, strict=True)
        lacking = {name for name, one in sources if not (one.categories or one.stand_in.recent)}
        return [at for at, one in enumerate(self._layout) if one.column in lacking]

    def state(self) -> InputState:
        return InputState(
            means=self._means,
            past={name: tuple(history.past) for name, (_, history) in self._histories.items()},
        )


def _with_means(past: Sequence[float], old: Sequence[int], new: Sequence[int]) -> list[float]:
    """A column's past under other running means. An added one starts at the last value."""
    if len(past) < 2:
        return list(past)
    means = dict(zip(old, past[2:], strict=False))
    return [*past[:2], *(means.get(rows, past[0]) for rows in new if means)]
