"""The interval around a regression answer that holds the label 90% of the time.

Adaptive conformal prediction (Gibbs and Candès, "Adaptive Conformal Inference Under Distribution
Shift", 2021): the width is a quantile of the recent absolute errors, and each label nudges the
quantile's level up if its interval missed it, and down if not. However the data drifts, the share
of misses then tends to one in ten.
"""

import bisect
import math
from collections import deque

from driftbus_shared.config import Frozen

COVERAGE = 0.9

_WINDOW, _PER_DELAY, _LONGEST = 256, 4, 2048
"""Errors that are kept. Late ones must cover more ways of running, as the present is unknown."""
_YOUNG_TURNOVER = 3
"""While the window fills, every third error replaces one, since a young model's errors shrink."""
_STEP = 0.01
_HIGHEST_LEVEL = 1.5
"""Above 1 the width is the largest error, and the level counts the misses still to be made good."""
_FEWEST = 9
"""From this many errors on, the largest of them has the wanted coverage."""
_PER_MEAN_ERROR = -math.log(1 - COVERAGE)
"""The width over the mean absolute error, if errors have a Laplace distribution."""


class IntervalState(Frozen):
    errors: tuple[float, ...] = ()
    level: float = COVERAGE


class Interval:
    def __init__(self, state: IntervalState | None = None) -> None:
        state = state or IntervalState()
        self._errors = deque(state.errors)
        self._ordered = sorted(state.errors)
        self._level = state.level
        self._added = 0
        self._blind_error: float | None = None
        self.calibrated = len(self._errors) >= _FEWEST
        """Whether the device's own labels are enough to go by."""

    def width(self, expected_loss: float | None) -> float | None:
        """From the prediction to either end. Until it is `calibrated`, that is guessed from the
        mean error of the cluster's members, or from the few labels."""
        ordered = self._ordered
        if self.calibrated:
            rank = math.ceil(self._level * (len(ordered) + 1)) or 1
            return ordered[rank - 1 if rank < len(ordered) else -1]
        if expected_loss is not None:
            return _PER_MEAN_ERROR * expected_loss
        return ordered[-1] if ordered else self._blind_error

    def learn(self, error: float, width: float | None, delay: int) -> None:
        """`width` is the one that was served, `delay` labels ago.

        That many answers were given before this nudge could tell, so it is that much gentler.
        """
        if width is None:  # It was served before anything was known, and says little of the rest.
            self._blind_error = error
            return
        errors, ordered = self._errors, self._ordered
        if self.calibrated:
            step = min(_STEP, 1 / (1 + delay)) if delay else _STEP
            level = self._level + step * ((error > width) - (1 - COVERAGE))
            self._level = 0.0 if level < 0 else level if level < _HIGHEST_LEVEL else _HIGHEST_LEVEL
        errors.append(error)
        bisect.insort(ordered, error)
        self._added += 1
        count = len(errors)
        self.calibrated = count >= _FEWEST
        full = count > _WINDOW + _PER_DELAY * delay or count > _LONGEST
        if full or (self._added % _YOUNG_TURNOVER == 0 and count > _FEWEST):
            del ordered[bisect.bisect_left(ordered, errors.popleft())]

    def state(self) -> IntervalState:
        return IntervalState(errors=tuple(self._errors), level=self._level)
