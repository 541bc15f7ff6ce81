"""The coordinator on a real broker."""

import asyncio
import contextlib
import time
from collections.abc import Callable

from driftbus_coordinator.node import Node
from driftbus_shared.broker import BrokerSettings
from driftbus_shared.link import Link
from driftbus_shared.topics import Publication


def steady_wall_clock() -> Callable[[], float]:
    """Unix time as of now, advancing steadily even if the system's clock is set."""
    offset = time.time() - time.monotonic()
    return lambda: time.monotonic() + offset


class Service:
    def __init__(self, node: Node, broker: BrokerSettings, clock: Callable[[], float]) -> None:
        fleet = node.core.fleet
        self.node = node
        self.clock = clock
        self.received = 0
        self.link = Link(
            broker,
            f"{fleet.spec.fleet}.coordinator",
            on_message=self._on_message,
            on_connect=self._on_connect,
        )
        self.link.subscribe([f"{fleet.topics.root}up/#"])
        self._work = asyncio.Event()

    async def run(self) -> None:
        """Serve until cancelled. Messages that arrive together are stored in one transaction."""
        interval = min(self.node.core.fleet.spec.rounds.deadline / 20, 0.25)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.link.run())
            while True:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(interval):
                        await self._work.wait()
                self._work.clear()
                self.tick()

    def tick(self) -> None:
        self.node.core.tick(self.clock())
        self.flush()

    def flush(self) -> None:
        for publication in self.node.flush():
            self.link.publish(publication)

    def _on_connect(self) -> None:
        self.node.core.connected(self.clock())
        self._work.set()

    def _on_message(self, message: Publication) -> None:
        self.received += 1
        self.node.core.receive(message, self.clock())
        if self.node.core.fleet.effects.publications:
            self._work.set()
