"""A fleet on a real broker: the coordinator's service, and a connection of its own per device.

The services run on the simulation's clock. After a step that sent anything, the clock stands
still until the exchange is over, so no device outruns the rounds however fast the machine is, and
deadlines keep their length in samples. If an exchange stalls, the clock moves on and the protocol's
own retries take over.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from driftbus_agent.core.agent import Agent
from driftbus_agent.runtime.connection import Connection
from driftbus_coordinator.config import WebSettings
from driftbus_coordinator.observe import web
from driftbus_coordinator.observe.web.lab_run import LabRun
from driftbus_coordinator.runtime.service import CoordinatorService
from driftbus_lab.broker import private_broker
from driftbus_lab.fleet.simulation import Simulation
from driftbus_lab.plan import Observer, Plan, Record
from driftbus_shared import config
from driftbus_shared.broker import BrokerSettings
from driftbus_shared.errors import DriftbusError, UserError, first_of
from driftbus_shared.messages import Up
from driftbus_shared.mqtt.link import Link

_CONNECT_WAIT = 30.0
_LAST_POLL = 1.5
"""Seconds in which an open page hears that the run has ended."""
_STALL = 0.25
_PROGRESS_EVERY = 50


@contextlib.contextmanager
def reach_broker(given: str | None, observer: Observer) -> Iterator[BrokerSettings]:
    if given:
        settings = _settings(given)
        observer.on_broker(settings.address.host, settings.address.port, "the given broker")
        yield settings
        return
    with private_broker() as broker:
        observer.on_broker(broker.host, broker.port, broker.product)
        yield BrokerSettings(url=broker.url)


def _settings(given: str) -> BrokerSettings:
    """From a URL, or from the `[broker]` table of a file."""
    if "://" in given or not (given.endswith(".toml") or Path(given).is_file()):
        return config.parse({"url": given}, BrokerSettings, "--broker")
    path = Path(given)
    if not isinstance(table := config.read_toml(path).get("broker"), dict):
        raise UserError(f"--broker: {path} has no [broker] table")
    return config.parse(table, BrokerSettings, f"{path}, [broker]", path.absolute().parent)


def _for_device(broker: BrokerSettings, device: str) -> BrokerSettings:
    """All share one login, but no two can share a client id."""
    client_id = broker.client_id and f"{broker.client_id}-{device}"
    return broker.model_copy(update={"client_id": client_id})


def _origin(plan: Plan) -> float | None:
    """When the data begins, if its times keep pace with the fleet's clock."""
    times = next((stream.time for stream in plan.streams.values()), None)
    if times is None or not len(times):
        return None
    in_step = abs(times[-1] - times[0] - (len(times) - 1) / plan.rate) < 1
    return float(times[0]) - 1 / plan.rate if in_step else None


class MqttFleet:
    def __init__(self, plan: Plan, observer: Observer, broker: BrokerSettings) -> None:
        self.simulation = simulation = Simulation(plan, observer)
        self.service = CoordinatorService(simulation.coordinator, broker, lambda: simulation.now)
        self._connections = [
            Connection(
                player.agent, _for_device(broker, player.agent.device), lambda: simulation.now
            )
            for player in simulation.players.values()
        ]

    async def run(self) -> Record:
        observer = self.simulation.observer
        page = WebSettings(enabled=observer.wants_page, port=0)
        run = LabRun(self.simulation.rate, _origin(self.simulation.plan), observer.report)
        try:
            async with (
                web.serving(self.service, page, run) as url,
                asyncio.TaskGroup() as group,
            ):
                if url:
                    observer.on_page(url)
                tasks = [group.create_task(self.service.run())]
                await self._require(lambda: self.service.link.connected and self.service.link.idle)
                tasks += [group.create_task(c.link.run()) for c in self._connections]
                await self._require(lambda: all(c.agent.outbox.welcomed for c in self._connections))
                await self._play()
                if run.watched:
                    await observer.on_last_sample()
                run.ended = True
                await asyncio.sleep(_LAST_POLL * run.watched)
                for task in tasks:
                    task.cancel()
        except* DriftbusError as failures:
            raise first_of(failures) from None
        for connection in self._connections:
            self.simulation.record.bytes_up += connection.bytes_up
            self.simulation.record.bytes_down += connection.bytes_down
        return self.simulation.close()

    async def _play(self) -> None:
        simulation = self.simulation
        connections = dict(zip(simulation.players, self._connections, strict=True))
        await self._settle()
        pace, began = simulation.observer.pace, time.monotonic()
        while not simulation.finished:
            if pace and (early := began + simulation.steps / pace - time.monotonic()) > 0:
                await asyncio.sleep(early)
            simulation.steps += 1
            tick, sent = simulation.steps % simulation.steps_per_tick == 0, False
            due = simulation.due()
            for name in simulation.in_turn(tick, due):
                player = simulation.players[name]
                if tick:
                    player.agent.tick(simulation.now)
                if name in due:
                    player.step()
                if player.agent.outbox.queue:
                    connections[name].flush()
                    sent = True
            if tick:
                self.service.tick()
            if sent or not self.service.link.idle:
                await self._settle()
            if simulation.steps % _PROGRESS_EVERY == 0:
                simulation.report_progress()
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
        fleet = service.coordinator.core.fleet
        return (
            service.received >= sum(connection.sent for connection in self._connections)
            and service.link.idle
            and not fleet.effects.publications
            and not any(cluster.round for cluster in fleet.state.clusters.values())
            and all(c.link.idle and self._up_to_date(c.agent) for c in self._connections)
        )

    def _up_to_date(self, agent: Agent) -> bool:
        base = agent.membership.base if agent.task else None
        clusters = self.service.coordinator.core.fleet.state.clusters
        if base and (base.cluster not in clusters or clusters[base.cluster].version > base.version):
            return False
        return not agent.outbox.open(Up)

    async def _require(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _CONNECT_WAIT
        parts: list[CoordinatorService | Link] = [
            self.service,
            *(c.link for c in self._connections),
        ]
        while not condition():
            problem = next(filter(None, (part.problem for part in parts)), None)
            if self.service.problem or time.monotonic() > deadline:
                raise DriftbusError(f"the fleet cannot connect: {problem or 'no answer in time'}")
            await asyncio.sleep(0.01)
