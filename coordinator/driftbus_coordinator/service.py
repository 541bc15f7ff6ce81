"""The coordinator on a real broker."""

import asyncio
import contextlib
import time
from collections.abc import Callable

from driftbus_coordinator import claim
from driftbus_coordinator.node import Node
from driftbus_shared.broker import BrokerSettings
from driftbus_shared.link import Link
from driftbus_shared.topics import Publication


def steady_wall_clock() -> Callable[[], float]:
    """Unix time as of now, advancing steadily even if the system's clock is set."""
    offset = time.time() - time.monotonic()
    return lambda: time.monotonic() + offset


def first_of(error: BaseException) -> BaseException:
    """The failure itself, however many task groups it has passed through."""
    return first_of(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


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
        self._claim = claim.Claim(fleet.spec.fleet, node.store.path)
        self._up = f"{fleet.topics.root}up/"
        self._work = asyncio.Event()
        self.link.subscribe([*node.core.subscriptions, self._claim.topic])

    @property
    def problem(self) -> str | None:
        """Why the coordinator is not connected, if it has tried and failed."""
        return self._claim.problem or self.link.problem

    async def run(self) -> None:
        """Serve until cancelled. Messages that arrive together are stored in one transaction.

        Fails if the fleet has another coordinator, or the store cannot be written.
        """
        await self._claim.look(self.link.broker)
        interval = min(self.node.core.fleet.spec.rounds.deadline / 20, 0.25)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._hold_claim())
            tasks.create_task(self.link.run())
            try:
                while True:
                    with contextlib.suppress(TimeoutError):
                        async with asyncio.timeout(interval):
                            await self._work.wait()
                    self._work.clear()
                    self.tick()
            finally:
                if not self._claim.yielded:
                    self.link.publish(self._claim.release())

    def tick(self) -> None:
        self.node.core.tick(self.clock())
        self.flush()

    def flush(self) -> None:
        for publication in self.node.flush():
            self.link.publish(publication)

    async def _hold_claim(self) -> None:
        while True:
            await asyncio.sleep(claim.INTERVAL)
            self.link.publish(self._claim.renewal())

    def _on_connect(self) -> None:
        self.link.publish(self._claim.renewal())
        self.node.core.connected(self.clock())
        self._work.set()

    def _on_message(self, message: Publication) -> None:
        if message.topic != self._claim.topic:
            self.received += message.topic.startswith(self._up)
            self.node.core.receive(message, self.clock())
        elif self._claim.hear(message.payload) and not message.retain:
            self.node.core.connected(self.clock())  # The other has replaced our retained messages.
        if self.node.core.fleet.effects.publications:
            self._work.set()
