"""Joins an agent's core to the broker."""

import asyncio
import logging
import time
from collections.abc import Callable

from driftbus_agent.core.agent import Agent
from driftbus_shared import codec
from driftbus_shared.accounts import account
from driftbus_shared.broker import BrokerSettings
from driftbus_shared.messages import Spec
from driftbus_shared.mqtt.link import Link
from driftbus_shared.spec import FleetSpec
from driftbus_shared.tally import Tally
from driftbus_shared.topics import Publication, Topics

log = logging.getLogger(__name__)


class Connection:
    """Call `flush` after giving the agent a sample. `on_spec` hears of each new spec."""

    def __init__(
        self,
        agent: Agent,
        broker: BrokerSettings,
        clock: Callable[[], float] = time.monotonic,
        on_spec: Callable[[], None] | None = None,
    ) -> None:
        self.agent = agent
        self.link = Link(
            broker,
            account(agent.spec.fleet, "device", agent.device),
            on_message=self._on_message,
            on_connect=self._on_connect,
            will=agent.farewell(),
            warn_of_silence=True,
        )
        self.sent = self.bytes_up = self.bytes_down = 0
        self._clock = clock
        self._on_spec = on_spec
        self._spec = agent.spec
        self._cluster = agent.followed
        self.link.subscribe(agent.subscriptions)

    async def run(self) -> None:
        """Keep the link up and the agent's clock going, until cancelled."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.link.run())
            while True:
                await asyncio.sleep(min(self.agent.spec.rounds.retry / 4, 0.5))
                self.tick()

    def tick(self) -> None:
        self.agent.tick(self._clock(), self.link.unconfirmed)
        self.flush()

    def flush(self) -> None:
        agent = self.agent
        if agent.followed != self._cluster:
            self._cluster = agent.followed
            self.link.subscribe(agent.subscriptions)
        if agent.outbox.queue:
            for publication in agent.drain():
                self.sent += 1
                self.bytes_up += len(publication.topic) + len(publication.payload)
                self.link.publish(publication)

    def _on_connect(self) -> None:
        self.agent.connected(self._clock())
        self.flush()

    def _on_message(self, message: Publication) -> None:
        self.bytes_down += len(message.topic) + len(message.payload)
        self.agent.receive(message.topic, message.payload, self._clock())
        self.flush()
        if self.agent.published_spec is not self._spec:
            known, self._spec = self._spec, self.agent.published_spec
            if self._on_spec and self._spec != known:
                self._on_spec()


async def fetch_spec(broker: BrokerSettings, fleet: str, device: str) -> FleetSpec:
    """Wait for the fleet's spec, however long the broker or the coordinator takes to appear."""
    topic = Topics(fleet).spec
    arrived: asyncio.Future[FleetSpec] = asyncio.get_running_loop().create_future()
    dropped = Tally(log, "dropped a spec")

    def take(message: Publication) -> None:
        if message.topic != topic or not message.payload or arrived.done():
            return
        try:
            spec = codec.decode(message.payload, Spec).spec
            if spec.fleet != fleet:
                raise codec.BadMessage("misaddressed", f"it is the spec of fleet {spec.fleet}")
            arrived.set_result(spec)
        except codec.BadMessage as bad:
            dropped.add(bad.reason, bad.detail)

    name = account(fleet, "device", device)
    link = Link(broker, name, on_message=take, on_connect=lambda: None, warn_of_silence=True)
    link.subscribe([topic])
    async with asyncio.TaskGroup() as tasks:
        running = tasks.create_task(link.run())
        await arrived
        running.cancel()
    return arrived.result()
