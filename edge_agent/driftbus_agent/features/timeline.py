"""How each row's time follows on those before it."""

import enum
import math
from collections import deque

from driftbus_shared.config import Frozen
from driftbus_shared.durations import parse_seconds
from driftbus_shared.spec import DataSpec

STEPS_KEPT = 15
GAP_IN_STEPS = 10.0
SHORTEST_GAP = 10.0
"""Seconds. A burst of rows that are stamped as they are read must not make each pause a gap."""


class Step(enum.Enum):
    NEXT = enum.auto()
    """It is the newest row. So is one without a time, or with the same time as the last."""
    AFTER_GAP = enum.auto()
    """It follows a long silence, or a clock that was set back."""
    OUT_OF_ORDER = enum.auto()
    """It is a little older than the newest."""


NEXT, AFTER_GAP, OUT_OF_ORDER = Step
"""For each row's path, since Python 3.11 is slow to look up a member on its enum."""


class TimelineState(Frozen):
    newest: float | None = None
    steps: tuple[float, ...] = ()


class Timeline:
    """A gap is longer than `data.history.gap`, or by default than ten usual steps."""

    def __init__(self, data: DataSpec, state: TimelineState | None = None) -> None:
        state = state or TimelineState()
        self.newest = state.newest
        self.steps = deque(state.steps, maxlen=STEPS_KEPT)
        self.usual_step = self._median()
        self.out_of_order = 0
        self._gap = parse_seconds(data.history.gap) if data.history and data.history.gap else None

    def state(self) -> TimelineState:
        return TimelineState(newest=self.newest, steps=tuple(self.steps))

    def advance(self, time: float | None) -> Step:
        newest = self.newest
        if time is None or newest is None or time == newest:
            self.newest = newest if time is None else time
            return NEXT
        step = time - newest
        usual = self.usual_step or math.inf
        if step == usual and not self._gap:
            self.newest = time
            self.steps.append(step)
            return NEXT
        apart = abs(step) > (self._gap or max(GAP_IN_STEPS * usual, SHORTEST_GAP))
        if step < 0 and not apart and self.steps:
            self.out_of_order += 1
            return OUT_OF_ORDER
        self.newest = time
        if step > 0:
            self.steps.append(step)
            if step != usual:
                self.usual_step = self._median()
        return AFTER_GAP if apart else NEXT

    def _median(self) -> float:
        return sorted(self.steps)[(len(self.steps) - 1) // 2] if self.steps else 0.0
