"""A fleet on the simulated bus. The same plan gives the same record."""

from driftbus_agent.core import Agent
from driftbus_lab.fleet.bus import Bus, Faults
from driftbus_lab.fleet.stage import Stage
from driftbus_lab.plan import Observer, Plan, Record
from driftbus_shared.topics import Publication

COORDINATOR = "/coordinator"
"""Its name on the bus, which no device can have."""

_PROGRESS_EVERY = 100


class MemoryFleet:
    """Those in `stopped` get no samples and no ticks. A subclass may watch or alter `publish`."""

    def __init__(
        self,
        plan: Plan,
        observer: Observer | None = None,
        faults: Faults | None = None,
        connect: bool = True,
    ) -> None:
        self.stage = Stage(plan, observer or Observer())
        self.bus = Bus(plan.seed, faults or Faults())
        self.stopped: set[str] = set()
        if connect:
            self.connect_all()

    def connect_all(self) -> None:
        self.connect_coordinator()
        for name in self.stage.players:
            self.connect(name)
        self.deliver()

    def run(self) -> Record:
        while not self.stage.finished:
            self.step()
        return self.stage.close()

    def step(self, samples: bool = True) -> None:
        """Move the clock, give each device its next sample, and carry what that sets off."""
        stage = self.stage
        stage.steps += 1
        now, tick = stage.now, stage.steps % stage.steps_per_tick == 0
        for name, player in stage.players.items():
            if name in self.stopped:
                continue
            agent = player.agent
            if tick:
                agent.tick(now)
            if samples and agent.rows < player.length:
                player.step()
            if agent.uplink.outbox:
                self.flush_agent(agent)
        if tick and COORDINATOR not in self.stopped:
            stage.node.core.tick(now)
            self.flush_coordinator()
        self.deliver()
        if stage.steps % _PROGRESS_EVERY == 0:
            stage.report_progress()

    def deliver(self) -> None:
        stage, now = self.stage, self.stage.now
        for client, publication in self.bus.deliveries(now):
            if client == COORDINATOR:
                stage.node.core.receive(publication, now)
                self.flush_coordinator()
            else:
                stage.record.bytes_down += len(publication.topic) + len(publication.payload)
                agent = stage.players[client].agent
                agent.receive(publication.topic, publication.payload, now)
                self.flush_agent(agent)

    def connect(self, name: str) -> None:
        agent = self.stage.players[name].agent
        self.bus.subscribe(name, agent.subscriptions, self.stage.now)
        agent.connected(self.stage.now)
        self.flush_agent(agent)

    def connect_coordinator(self) -> None:
        core, now = self.stage.node.core, self.stage.now
        self.bus.subscribe(COORDINATOR, core.subscriptions, now)
        core.connected(now)
        self.flush_coordinator()

    def disconnect(self, client: str) -> None:
        self.bus.subscribe(client, frozenset(), self.stage.now)

    def publish(self, sender: str, publication: Publication) -> None:
        self.bus.publish(publication, self.stage.now)

    def flush_agent(self, agent: Agent) -> None:
        publications, now = agent.drain(), self.stage.now
        if self.bus.connected(agent.device):
            self.bus.subscribe(agent.device, agent.subscriptions, now)
            for publication in publications:
                self.stage.record.bytes_up += len(publication.topic) + len(publication.payload)
                self.publish(agent.device, publication)

    def flush_coordinator(self) -> None:
        for publication in self.stage.node.flush():
            if self.bus.connected(COORDINATOR):
                self.publish(COORDINATOR, publication)
