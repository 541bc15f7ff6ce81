"""A device's input in a storm: sensors that fail, a clock that lies, and rows that come again."""

from collections import deque

import numpy as np

from driftbus_agent.core.agent import Agent
from driftbus_agent.core.task import Prediction
from driftbus_lab.fleet.player import Player
from driftbus_lab.information import labels
from driftbus_lab.plan import Plan

NOW = 1_800_000_000.0
WILD_TIMES = (30.0, 4_080_000_000.0)
"""In 1970 and in 2099."""
SPARE_FEATURES = ("spare1", "spare2")
"""Columns of noise that every device has, for a changed spec to add."""


class StormPlayer(Player):
    """A `live` input goes on wherever its agent resumes. Any other is read again from there.

    `position` is the input's next row, and `furthest` the first that it has never given.
    """

    def __init__(
        self, agent: Agent, plan: Plan, rng: np.random.Generator, *, live: bool, timed: bool
    ) -> None:
        stream = plan.streams[agent.device]
        self.live, self.position, self.furthest = live, 0, 0
        self.columns = dict(zip(plan.spec.data.features, stream.x.T.copy(), strict=True))
        self.columns |= {name: rng.normal(size=len(stream.y)) for name in SPARE_FEATURES}
        self.stamps = NOW + np.arange(len(stream.y)) / plan.rate if timed else None
        self._delay = int(plan.label_delay)
        super().__init__(agent, stream, labels(plan, agent.device))

    def replace(self, agent: Agent) -> None:
        super().replace(agent)
        self._unlabelled: deque[tuple[Prediction, float]] = deque()
        if not self.live:
            self.position = agent.rows
            agent.rewinder.rereading = self.position < self.furthest

    def step(self) -> None:
        at, agent = self.position, self.agent
        if agent.rewinder.rereading and at == self.furthest:
            agent.rewinder.catch_up(agent.rows)
        readings = [self.columns[name].item(at) for name in agent.spec.data.features]
        time = None if self.stamps is None else self.stamps.item(at)
        made = agent.observe(readings, time)
        assert made
        self.trace.prediction[at] = made.value
        self._unlabelled.append((made, self.trace.label.item(at)))
        if len(self._unlabelled) > self._delay:
            agent.learn(*self._unlabelled.popleft())
        self.position += 1
        self.furthest = max(self.furthest, self.position)

    def coming(self, rows: int | None = None) -> slice:
        """So many of the rows that are still to be written, or all of them."""
        return slice(self.furthest, None if rows is None else self.furthest + rows)
