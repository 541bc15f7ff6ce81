"""Feeding one device its stream, and noting what it answers."""

from collections import deque
from typing import NamedTuple

import numpy as np

from driftbus_agent.core.agent import Agent
from driftbus_agent.core.task import Prediction
from driftbus_lab.excerpts import Excerpt, excerpt_of
from driftbus_lab.information import NEVER, Labels, clock, row
from driftbus_lab.plan import NO_CLUSTER, Stream, Trace
from driftbus_shared.findings import Symptom


class Played(NamedTuple):
    trace: Trace
    evidence: list[Excerpt]
    uninformed: int


class Player:
    """Plays one stream to an agent: each row first, and then the labels that arrive with it.

    Only times can tell that a log ends before the others do, and a `separate` one is meant to.
    """

    def __init__(
        self, agent: Agent, stream: Stream, labels: Labels, separate: bool = False
    ) -> None:
        self.length = count = len(stream.y)
        predictions = np.full(count, 0.0 if agent.task else np.nan)
        self.trace = Trace(labels.label, predictions, np.full(count, NO_CLUSTER), stream.time)
        self._widths = np.full(count, np.nan)
        self.uninformed = np.zeros(count, bool)
        if agent.spec.data.task == "regression":
            self.trace = self.trace._replace(width=self._widths, circular=agent.spec.data.circular)
        times = clock(stream)
        self.times = None if times is None else times.tolist()
        self._stream, self._labels = stream, labels
        self._end_expected = separate or times is None
        self.evidence: dict[tuple[Symptom, int], Excerpt] = {}
        """By symptom and the row that confirmed it, so that the complete one replaces the first."""
        self.replace(agent)

    def replace(self, agent: Agent) -> None:
        self.agent = agent
        self._waiting: deque[tuple[int, Prediction]] = deque()

    def step(self) -> None:
        """Play the agent's next row. One that resumed from a checkpoint goes back there."""
        trace, labels, waiting, index = self.trace, self._labels, self._waiting, self.agent.rows
        if made := self.agent.observe(*row(self._stream, index)):
            trace.prediction[index], self.uninformed[index] = made.value, made.uninformed
            trace.cluster[index] = NO_CLUSTER if made.cluster is None else made.cluster
            if made.width is not None:
                self._widths[index] = made.width
            if (arrives := labels.arrives.item(index)) != NEVER:
                waiting.append((arrives, made))
        while waiting and waiting[0][0] <= index:
            _, made = waiting.popleft()
            self.agent.learn(made, labels.as_read.item(made.index))
        if index + 1 == self.length:
            self.agent.finish(expected=self._end_expected)
        self._take_evidence()

    def result(self) -> Played:
        self._take_evidence(last=True)  # A silence is found after the device's last row.
        return Played(self.trace, list(self.evidence.values()), int(self.uninformed.sum()))

    def _take_evidence(self, *, last: bool = False) -> None:
        for one in self.agent.monitor.take_evidence(last=last):
            key = one.finding.symptom, one.finding.opened.index
            self.evidence[key] = excerpt_of(self.agent.device, one)
