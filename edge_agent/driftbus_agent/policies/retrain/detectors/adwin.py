"""ADWIN: a window that drops its older part when the two parts' means differ.

ADWIN cuts on a change in either direction, so a model that improves would be thrown away. Only a
cut that leaves a higher error rate is a drift here. ADWIN gives no warning, so the last `memory`
samples are retrained on.

Bifet and Gavaldà, "Learning from Time-Changing Data with Adaptive Windowing", 2007.
"""

from pydantic import Field
from river.drift import ADWIN

from driftbus_agent.policies.retrain.detectors import Signal
from driftbus_agent.policies.retrain.detectors._options import Probability, Window
from driftbus_shared.config import Frozen


class Options(Frozen):
    delta: Probability = 0.002
    clock: int = Field(32, ge=1, le=100_000)
    memory: Window = 25


class Adwin:
    def __init__(self, options: Options) -> None:
        self._inner = ADWIN(delta=options.delta, clock=options.clock)
        self.memory = options.memory

    def update(self, error: bool) -> Signal:
        before = self._inner.estimation
        self._inner.update(int(error))
        rose = self._inner.drift_detected and self._inner.estimation > before
        return Signal.DRIFT if rose else Signal.NORMAL


detector = Adwin
