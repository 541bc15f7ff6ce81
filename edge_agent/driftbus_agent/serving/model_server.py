"""The core with what surrounds each prediction: its input's history, and its interval.

A running agent and the lab's fleets both predict and learn through this.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from driftbus_agent.core.agent import Agent
from driftbus_agent.features.encoder import range_of
from driftbus_agent.features.model_input import InputBuilder, InputState
from driftbus_agent.health.monitor import Row
from driftbus_agent.learning.samples import Prediction
from driftbus_agent.serving.interval import Interval, IntervalState
from driftbus_shared.config import Frozen


class ServingState(Frozen):
    """The part of a checkpoint that is not the core's."""

    inputs: InputState = InputState()
    interval: IntervalState = IntervalState()
    labels: int = 0


@dataclass(slots=True)
class Estimate:
    """A prediction with its `time`, and in regression the `width` to either end of its interval.

    One that is `blind` was made without any reading, so its label can teach nothing. `labels` is
    how many the device had learned by then.
    """

    prediction: Prediction
    time: float | None
    width: float | None
    blind: bool
    labels: int
    row: Row


class ModelServer:
    def __init__(self, agent: Agent, state: ServingState | None = None) -> None:
        state, data = state or ServingState(), agent.spec.data
        self.agent = agent
        self.inputs = InputBuilder(data, self._usual_inputs, state.inputs)
        self._interval = Interval(state.interval) if data.task == "regression" else None
        self._lowest, self._highest = range_of(data, data.target)
        self._forecasts = data.horizon is not None
        self._labels = state.labels
        self._first, self._all_read = agent.rows, False

    def predict(self, readings: list[float], time: float | None, target: float) -> Estimate:
        """`readings` are as `Encoder` gives them. `target` is the row's own, or NaN."""
        if self._forecasts:
            readings = [*readings, target]
        agent = self.agent
        row = agent.health.observe(agent.rows, readings, time)
        prediction = agent.predict(self.inputs.build(agent.health.stand_ins(row), time), time=time)
        if not self._all_read:
            unread = dict.fromkeys(self.inputs.unread(), range(self._first, agent.rows))
            agent.membership.unread |= unread
            self._all_read = not unread
        blind = all(map(math.isnan, readings))
        width = None
        if interval := self._interval:
            width = (
                interval.width()
                if interval.calibrated
                else interval.guess(self._expected(prediction))
            )
        return Estimate(prediction, time, width, blind, self._labels, row)

    def learn(self, estimate: Estimate, label: float) -> bool:
        """Take the label of an earlier estimate, at most once. Says whether it could be used."""
        failed = self.agent.health.label(estimate.row, label, estimate.prediction.value)
        if estimate.blind or not self._lowest <= label <= self._highest:
            return False
        if self._interval:
            error, delay = abs(label - estimate.prediction.value), self._labels - estimate.labels
            self._interval.learn(error, estimate.width, max(delay, 0))
        self._labels += 1
        self.agent.learn(estimate.prediction, label, failed)
        return True

    def state(self) -> ServingState:
        interval = self._interval.state() if self._interval else IntervalState()
        return ServingState(inputs=self.inputs.state(), interval=interval, labels=self._labels)

    def _usual_inputs(self) -> Sequence[float]:
        membership = self.agent.membership
        shared = membership.base or next(iter(membership.cache.models.values()), None)
        return (shared.model if shared else membership.live).scaling.mean

    def _expected(self, prediction: Prediction) -> float | None:
        held = self.agent.membership.cache.models.get(prediction.cluster or 0)
        return held.loss if held else None
