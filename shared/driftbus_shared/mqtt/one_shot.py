"""One connection without retries, for commands that ask the broker something and leave."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress

from driftbus_shared.broker import BrokerSettings
from driftbus_shared.mqtt.link import Link
from driftbus_shared.topics import Publication


class OneShotConnection:
    """Its coroutines raise `LinkProblem` as soon as the connection fails."""

    def __init__(self, broker: BrokerSettings, client_id: str) -> None:
        self._heard: dict[str, bytes] = {}
        self.link = Link(
            broker, client_id, on_message=self._hear, on_connect=lambda: None, may_lag=False
        )
        self._attempt = asyncio.create_task(self.link.attempt())

    def _hear(self, publication: Publication) -> None:
        self._heard[publication.topic] = publication.payload

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            if (await asyncio.wait([self._attempt], timeout=0.005))[0]:
                raise self._attempt.result()

    async def subscribe(self, filters: Iterable[str]) -> None:
        self.link.subscribe(filters)
        await self._until(lambda: self.link.connected and self.link.idle)

    async def send(self, publication: Publication) -> None:
        """Returns once the broker has confirmed it."""
        self.link.publish(publication)
        await self._until(lambda: self.link.connected and self.link.idle)

    async def receive(self, topic: str, seconds: float) -> bytes | None:
        """Take the latest message on `topic`, or return None if there is none in time."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._until(lambda: topic in self._heard), seconds)
        return self._heard.pop(topic, None)

    async def leave(self) -> None:
        self._attempt.cancel()
        await asyncio.wait([self._attempt])


@asynccontextmanager
async def connect_once(broker: BrokerSettings, client_id: str) -> AsyncIterator[OneShotConnection]:
    """Enters once logged in."""
    current = OneShotConnection(broker, client_id)
    try:
        await current.subscribe(())
        yield current
    finally:
        await current.leave()
