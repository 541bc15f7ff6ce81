"""A worker with real agents, each on its own connection, which holds a round back until ordered."""

import asyncio
import time
from collections.abc import Callable

import numpy as np

from driftbus_agent.core.agent import Agent
from driftbus_agent.learning.learners import load_backend
from driftbus_agent.runtime.connection import Connection
from driftbus_lab.bench.speed.job import draw, round_spec
from driftbus_lab.bench.speed.worker import Start, serve_orders
from driftbus_shared.broker import BrokerSettings

_AT_ONCE = 100
_ASIDE = 0.03
"""Seconds that keep the workers' orders and answers out of the round that is being timed."""
_QUIET = 0.002
"""Seconds for each agent. After so long without a message, a crowd's masked sums are over."""


class _Agent(Agent):
    """Calls `on_version` whenever it has taken up a version."""

    on_version: Callable[[], None]
    messages = 0

    def receive(self, topic: str, payload: bytes, now: float) -> None:
        before, self.messages = self.membership.base, self.messages + 1
        super().receive(topic, payload, now)
        if before and self.membership.base is not before:
            self.on_version()


class Crowd:
    def __init__(self, url: str, first: int, count: int, masked: bool) -> None:
        self._spec, self._rng = round_spec(masked), np.random.default_rng(first)
        self._behind, self._ended, self._done = 0, 0.0, asyncio.Event()
        self._agents: list[_Agent] = []
        self._connections = []
        backend = load_backend("numpy", self._spec)
        for number in range(first, first + count):
            agent = _Agent(self._spec, f"device-{number}", backend, boot=2**31, seed=number)
            agent.on_version = self._count
            self._agents.append(agent)
            self._connections.append(Connection(agent, BrokerSettings(url=url)))

    async def connect(self, start: Start) -> None:
        for first in range(0, len(self._connections), _AT_ONCE):
            batch = self._connections[first : first + _AT_ONCE]
            for connection in batch:
                start(connection.run())
            while not all(c.agent.membership.base and c.link.idle for c in batch):
                await asyncio.sleep(0.01)

    async def prepare(self) -> None:
        """Train every agent until it is one sample short of asking for a round."""
        for connection in self._connections:
            self._feed(connection, self._spec.rounds.samples - 1)
            await asyncio.sleep(0)
        heard = -1
        while heard < (heard := sum(agent.messages for agent in self._agents)):
            await asyncio.sleep(_QUIET * len(self._agents))
        self._behind = len(self._connections)
        self._done.clear()

    async def lead(self) -> tuple[float, float]:
        await asyncio.sleep(_ASIDE)
        began = time.monotonic()
        self._feed(self._connections[0], 1)
        return began, await self.follow()

    async def follow(self) -> float:
        await self._done.wait()
        return self._ended

    def _feed(self, connection: Connection, count: int) -> None:
        agent, (xs, ys) = connection.agent, draw(self._rng, count)
        for x, y in zip(xs, ys.tolist(), strict=True):
            if made := agent.observe(x.tolist()):
                agent.learn(made, y)
        connection.flush()

    def _count(self) -> None:
        self._behind -= 1
        if not self._behind:
            self._ended = time.monotonic()
            asyncio.get_running_loop().call_later(_ASIDE, self._done.set)


if __name__ == "__main__":
    serve_orders(Crowd)
