"""Timing the `retrain` policy's three steps, which the policy cannot do as it knows no clock.

The times are CPU time, so that a sweep that keeps every core busy does not inflate them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from time import thread_time

from driftbus_agent.learning.samples import Sample
from driftbus_agent.policies import Membership
from driftbus_agent.policies.retrain import Retrain
from driftbus_agent.policies.retrain.detectors import Signal
from driftbus_lab.scoring.costs import DeviceCosts
from driftbus_lab.scoring.spread import ratio


@dataclass(slots=True)
class _Timer:
    calls: int = 0
    seconds: float = 0.0

    def since(self, start: float) -> None:
        self.seconds += thread_time() - start
        self.calls += 1

    @property
    def mean_ms(self) -> float | None:
        return ratio(1000 * self.seconds, self.calls)


class TimedRetrain(Retrain):
    def __init__(self, membership: Membership) -> None:
        super().__init__(membership)
        self._detecting, self._adapting, self._selecting = _Timer(), _Timer(), _Timer()
        self._retrained_on = 0

    def detect(self, error: bool) -> Signal:
        start = thread_time()
        signal = super().detect(error)
        self._detecting.since(start)
        return signal

    def relearn(self, memory: Sequence[Sample]) -> None:
        start = thread_time()
        super().relearn(memory)
        self._adapting.since(start)
        self._retrained_on += len(memory)

    def select(self, index: int) -> None:
        start = thread_time()
        super().select(index)
        self._selecting.since(start)

    @property
    def costs(self) -> DeviceCosts:
        return DeviceCosts(
            detect_ms=self._detecting.mean_ms,
            adapt_ms=self._adapting.mean_ms,
            select_ms=self._selecting.mean_ms,
            memory=ratio(self._retrained_on, self._adapting.calls),
        )
