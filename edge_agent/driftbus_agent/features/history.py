"""What a column's past, and the clock, add to a model's input."""

import math
from collections.abc import Callable, Sequence

from driftbus_shared import angles
from driftbus_shared.spec import HistorySpec

CYCLES = {"day": 86_400.0, "week": 604_800.0}
"""Seconds. Both are counted from the Unix epoch, so they are in UTC and know no summer time."""


class ColumnHistory:
    """`past` is empty after a gap. It then gains the last two values, and then each running mean.

    A mean over n rows moves 1/n of the way to the median of the last three values, so a lone wild
    value never enters it. The values of a `circular` column are angles.
    """

    __slots__ = ("_changes", "_middle", "_minus", "_rates", "circular", "past")

    def __init__(
        self, spec: HistorySpec, past: Sequence[float] = (), circular: bool = False
    ) -> None:
        self.circular, self._minus = circular, angles.subtraction(circular)
        self._middle: Callable[..., float] = _nearest_angle if circular else _median
        self.past = list(past)
        self._changes = spec.changes
        self._rates = [(at, 1 / rows) for at, rows in enumerate(spec.means, 2)]
        """Each mean's place in `past`, and its rate."""

    def extend(self, x: list[float], value: float, remember: bool) -> None:
        """Append the change from the last value, and the distance from each mean, or 0s."""
        past, minus = self.past, self._minus
        if self._changes:
            x.append(minus(value, past[0]) if past else 0.0)
        if len(past) < 3:
            x += [0.0] * len(self._rates)
            if remember:
                means = [self._middle(value, *past)] * len(self._rates) if len(past) == 2 else []
                self.past = [value, *past[:1], *means]
            return
        middle = self._middle(value, past[0], past[1])
        for at, rate in self._rates:
            x.append(minus(value, mean := past[at]))
            if remember:
                past[at] = mean + rate * minus(middle, mean)
        if remember:
            past[0], past[1] = value, past[0]


def _median(a: float, b: float, c: float) -> float:
    if a > b:
        a, b = b, a
    return a if c < a else c if c < b else b


def _nearest_angle(*three: float) -> float:
    """The one that is nearest to the other two."""
    return min(three, key=lambda one: sum(abs(angles.difference(one, other)) for other in three))


def clock_inputs(cycles: Sequence[str], time: float | None) -> list[float]:
    """The sine and cosine of each cycle's phase. Both are 0 if the time is unknown."""
    inputs: list[float] = []
    for cycle in cycles:
        angle = 0.0 if time is None else math.tau * (time / CYCLES[cycle] % 1)
        inputs += (0.0, 0.0) if time is None else (math.sin(angle), math.cos(angle))
    return inputs
