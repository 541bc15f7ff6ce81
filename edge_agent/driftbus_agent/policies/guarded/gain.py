"""In regression: does the label swing more, or less, than the model says it should?

This looks at the steps from one sample to the next. An offset that wanders, as on any real machine,
hardly shows in them, so a wrong gain stands out long before the loss does. The evidence is that of
two imagined rivals, whose every step is a fixed share longer or shorter than the model's.
"""

import numpy as np

from driftbus_shared.model import Array

_SHARES = (0.45, -0.35)
_LARGEST = 3.5
_MARGIN = 0.02
MATURE = 7
"""Before this version, a model that understates every swing may just be undertrained."""


class Gain:
    def __init__(self) -> None:
        self._last: tuple[float, float] | None = None

    def update(self, predicted: float, y: float, expected: float) -> list[float]:
        """One sample's evidence for each rival, in nats."""
        last_predicted, last_y = self._last or (predicted, y)
        self._last = predicted, y
        step = (predicted - last_predicted) / expected
        missed = (y - last_y) / expected - step
        leads = (abs(missed) - abs(missed - share * step) for share in _SHARES)
        return [max(-_LARGEST, min(lead, _LARGEST)) - _MARGIN for lead in leads]


def against(predicted: Array, y: Array, expected: float) -> float:
    """The evidence of a whole stretch, for the likelier rival."""
    steps = np.diff(predicted) / expected
    missed = np.diff(y) / expected - steps
    leads = np.abs(missed) - np.abs(missed - np.outer(_SHARES, steps))
    return float((np.clip(leads, -_LARGEST, _LARGEST) - _MARGIN).sum(axis=1).max())
