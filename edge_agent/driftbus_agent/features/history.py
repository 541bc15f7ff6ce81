"""What a column's past, and the clock, add to a model's input."""

import math
from collections.abc import Sequence

from driftbus_shared import angles
from driftbus_shared.spec import HistorySpec

CYCLES = {"day": 86_400.0, "week": 604_800.0}
"""Seconds. Both are counted from the Unix epoch, so they are in UTC and know no summer time."""


class ColumnHistory:
    """`past` is empty after a gap. It then gains the last two values, and then each running mean.

    A mean over n rows moves 1/n of the way to the median of the last three values, so a lone wild
    value never enters it. The values of a `circular` column are angles.
    """

    __slots__ = ("_changes", "_minus", "_rates", "circular", "past")

    def __init__(
        self, spec: HistorySpec, past: Sequence[float] = (), circular: bool = False
    ) -> None:
        self.circular, self._minus = circular, angles.subtraction(circular)
        self.past = list(past)
        self._changes = spec.changes
        self._rates = [1 / rows for rows in spec.means]

    def inputs(self, value: float) -> list[float]:
        """The change from the last value, and the distance from each mean. 0 while unknown."""
        past, minus = self.past, self._minus
        inputs = [minus(value, past[0]) if past else 0.0] if self._changes else []
        if len(past) > 2:
            return inputs + [minus(value, mean) for mean in past[2:]]
        return inputs + [0.0] * len(self._rates)

    def add(self, value: float) -> None:
        past = self.past
        if len(past) < 2:
            past.insert(0, value)
            return
        last, before, *means = past
        minus, three = self._minus, (value, last, before)
        if self.circular:  # The middle one is the nearest to the other two.
            middle = min(three, key=lambda one: sum(abs(minus(one, other)) for other in three))
        else:
            middle = sorted(three)[1]
        means = [
            mean + rate * minus(middle, mean)
            for mean, rate in zip(means, self._rates, strict=False)
        ]
        self.past = [value, last, *(means or [middle] * len(self._rates))]


def clock_inputs(cycles: Sequence[str], time: float | None) -> list[float]:
    """The sine and cosine of each cycle's phase. Both are 0 if the time is unknown."""
    inputs: list[float] = []
    for cycle in cycles:
        angle = 0.0 if time is None else math.tau * (time / CYCLES[cycle] % 1)
        inputs += (0.0, 0.0) if time is None else (math.sin(angle), math.cos(angle))
    return inputs
