"""A fleet on a real broker: the coordinator's service, and a connection of its own per device.

The services run on the stage's virtual clock. After a step that sent anything, the clock stands
still until the exchange is over, so no device outruns the rounds however fast the machine is, and
deadlines keep their length in samples. If an exchange stalls, the clock moves on and the protocol's
own retries take over.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator

from driftbus_agent.connection import Connection
from driftbus_agent.core import Agent
from driftbus_coordinator import web
from driftbus_coordinator.config import WebSettings
from driftbus_coordinator.service import Service, first_of
from driftbus_lab.broker import private_broker
from driftbus_lab.fleet.stage import Stage
from driftbus_lab.plan import Observer, Plan, Record
from driftbus_shared import config
from driftbus_shared.broker import BrokerSettings
from driftbus_shared.errors import DriftbusError
from driftbus_shared.link import Link
from driftbus_shared.messages import Up

_CONNECT_WAIT = 30.0
_STALL = 0.25
_PROGRESS_EVERY = 50


@contextlib.contextmanager
def reach_broker(url: str | None, observer: Observer) -> Iterator[BrokerSettings]:
    if url:
        settings = config.parse({"url": url}, BrokerSettings, "--broker")
        observer.on_broker(settings.address.host, settings.address.port, "the given broker")
        yield settings
        return
    with private_broker() as broker:
        observer.on_broker(broker.host, broker.port, broker.product)
        yield BrokerSettings(url=broker.url)


class MqttFleet:
    def __init__(self, plan: Plan, observer: Observer, broker: BrokerSettings) -> None:
        self.stage = stage = Stage(plan, observer)
        self.service = Service(stage.node, broker, lambda: stage.now)
        self._connections = [
            Connection(player.agent, broker, lambda: stage.now) for player in stage.players.values()
        ]

    async def run(self) -> Record:
        observer = self.stage.observer
        page = WebSettings(enabled=observer.wants_page, port=0)
        try:
            async with (
                web.serving(self.service, page, self.stage.plan.rate) as url,
                asyncio.TaskGroup() as group,
            ):
                if url:
                    observer.on_page(url)
                tasks = [group.create_task(self.service.run())]
                await self._require(lambda: self.service.link.connected and self.service.link.idle)
                tasks += [group.create_task(c.link.run()) for c in self._connections]
                await self._require(lambda: all(c.agent.uplink.welcomed for c in self._connections))
                await self._play()
                for task in tasks:
                    task.cancel()
        except* DriftbusError as failures:
            raise first_of(failures) from None
        for connection in self._connections:
            self.stage.record.bytes_up += connection.bytes_up
            self.stage.record.bytes_down += connection.bytes_down
        return self.stage.close()

    async def _play(self) -> None:
        stage = self.stage
        devices = list(zip(stage.players.values(), self._connections, strict=True))
        await self._settle()
        pace, began = stage.observer.pace, time.monotonic()
        while not stage.finished:
            if pace and (early := began + stage.steps / pace - time.monotonic()) > 0:
                await asyncio.sleep(early)
            stage.steps += 1
            tick, sent = stage.steps % stage.steps_per_tick == 0, False
            for player, connection in devices:
                if tick:
                    player.agent.tick(stage.now)
                if player.agent.rows < player.length:
                    player.step()
                if player.agent.uplink.outbox:
                    connection.flush()
                    sent = True
            if tick:
                self.service.tick()
            if sent or not self.service.link.idle:
                await self._settle()
            if stage.steps % _PROGRESS_EVERY == 0:
                stage.report_progress()
                await asyncio.sleep(0)

    async def _settle(self) -> None:
        """Wait until the exchange is over, or nothing has moved for a while."""
        moved, since = -1, 0.0
        while not self._quiet():
            if (
                count := self.service.received + sum(c.bytes_down for c in self._connections)
            ) > moved:
                moved, since = count, time.monotonic()
            elif time.monotonic() - since > _STALL:
                self.service.received = sum(c.sent for c in self._connections)
                return
            await asyncio.sleep(0 if time.monotonic() - since < 0.0005 else 0.001)

    def _quiet(self) -> bool:
        service = self.service
        fleet = service.node.core.fleet
        return (
            service.received >= sum(connection.sent for connection in self._connections)
            and service.link.idle
            and not fleet.effects.publications
            and not any(cluster.round for cluster in fleet.state.clusters.values())
            and all(c.link.idle and self._up_to_date(c.agent) for c in self._connections)
        )

    def _up_to_date(self, agent: Agent) -> bool:
        base, clusters = agent.member.base, self.service.node.core.fleet.state.clusters
        if base and (base.cluster not in clusters or clusters[base.cluster].version > base.version):
            return False
        return not agent.uplink.open(Up)

    async def _require(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _CONNECT_WAIT
        parts: list[Service | Link] = [self.service, *(c.link for c in self._connections)]
        while not condition():
            problem = next(filter(None, (part.problem for part in parts)), None)
            if self.service.problem or time.monotonic() > deadline:
                raise DriftbusError(f"the fleet cannot connect: {problem or 'no answer in time'}")
            await asyncio.sleep(0.01)
