"""Error-rate drift detectors for the `retrain` policy. Each module has a `detector` function."""

import enum
from collections.abc import Mapping
from typing import Protocol

from driftbus_shared import plugins


class Signal(enum.Enum):
    NORMAL = "normal"
    WARNING = "warning"
    DRIFT = "drift"


class Detector(Protocol):
    """Watches one model's errors. The policy makes a new one after each drift."""

    @property
    def memory(self) -> int | None:
        """How many of the last samples to retrain on, or None for those since the warning."""

    def update(self, error: bool) -> Signal: ...


def load_detector(name: str, options: Mapping[str, float]) -> Detector:
    detector: Detector = plugins.load(__name__, name, "detector").detector(options)
    return detector
