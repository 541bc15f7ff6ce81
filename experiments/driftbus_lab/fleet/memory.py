"""A fleet on the simulated bus. The same plan gives the same record."""

from driftbus_agent.core import Agent
from driftbus_lab.fleet.bus import Bus, Faults
from driftbus_lab.fleet.stage import Stage
from driftbus_lab.plan import Observer, Plan, Record

COORDINATOR = "/coordinator"
"""Its name on the bus, which no device can have."""

_PROGRESS_EVERY = 100


class MemoryFleet:
    def __init__(
        self, plan: Plan, observer: Observer | None = None, faults: Faults | None = None
    ) -> None:
        self.stage = Stage(plan, observer or Observer())
        self.bus = Bus(plan.seed, faults or Faults())
        self.connect_coordinator()
        for name in self.stage.players:
            self.connect(name)
        self.deliver()

    def run(self) -> Record:
        while not self.stage.finished:
            self.step()
        return self.stage.close()

    def step(self) -> None:
        """Give each device its next sample, and carry what that sets off."""
        stage = self.stage
        stage.steps += 1
        now, tick = stage.now, stage.steps % stage.steps_per_tick == 0
        for player in stage.players.values():
            agent = player.agent
            if tick:
                agent.tick(now)
            if agent.rows < player.length:
                player.step()
            if agent.uplink.outbox:
                self._flush(agent)
        if tick:
            stage.node.core.tick(now)
            self._flush_coordinator()
        self.deliver()
        if stage.steps % _PROGRESS_EVERY == 0:
            stage.report_progress()

    def deliver(self) -> None:
        stage, now = self.stage, self.stage.now
        for client, publication in self.bus.deliveries(now):
            if client == COORDINATOR:
                stage.node.core.receive(publication, now)
                self._flush_coordinator()
            else:
                stage.record.bytes_down += len(publication.topic) + len(publication.payload)
                agent = stage.players[client].agent
                agent.receive(publication.topic, publication.payload, now)
                self._flush(agent)

    def connect(self, name: str) -> None:
        agent = self.stage.players[name].agent
        self.bus.subscribe(name, agent.subscriptions, self.stage.now)
        agent.connected(self.stage.now)
        self._flush(agent)

    def connect_coordinator(self) -> None:
        core, now = self.stage.node.core, self.stage.now
        self.bus.subscribe(COORDINATOR, core.subscriptions, now)
        core.connected(now)
        self._flush_coordinator()

    def disconnect(self, client: str) -> None:
        self.bus.subscribe(client, frozenset(), self.stage.now)

    def _flush(self, agent: Agent) -> None:
        publications, now = agent.drain(), self.stage.now
        if self.bus.connected(agent.device):
            self.bus.subscribe(agent.device, agent.subscriptions, now)
            for publication in publications:
                self.stage.record.bytes_up += len(publication.topic) + len(publication.payload)
                self.bus.publish(publication, now)

    def _flush_coordinator(self) -> None:
        for publication in self.stage.node.flush():
            if self.bus.connected(COORDINATOR):
                self.bus.publish(publication, self.stage.now)
