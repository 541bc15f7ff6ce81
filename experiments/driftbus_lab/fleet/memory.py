"""A fleet on the simulated bus. The same plan gives the same record."""

from driftbus_agent.core.agent import Agent
from driftbus_lab.fleet.bus import Bus, Faults
from driftbus_lab.fleet.simulation import Simulation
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
        clock_offset: float = 0.0,
        stored: bool = True,
    ) -> None:
        self.simulation = Simulation(plan, observer or Observer(), clock_offset, stored=stored)
        self.bus = Bus(plan.seed, faults or Faults())
        self.stopped: set[str] = set()
        if connect:
            self.connect_all()

    def connect_all(self) -> None:
        self.connect_coordinator()
        for name in self.simulation.players:
            self.connect(name)
        self.deliver()

    def run(self) -> Record:
        while not self.simulation.finished:
            self.step()
        return self.simulation.close()

    def step(self, samples: bool = True) -> None:
        """Move the clock, give each device its next sample, and carry what that sets off."""
        simulation = self.simulation
        simulation.steps += 1
        tick = simulation.steps % simulation.steps_per_tick == 0
        self.play(tick, simulation.due() if samples else set())
        if tick and COORDINATOR not in self.stopped:
            simulation.coordinator.core.tick(simulation.coordinator_now)
            self.flush_coordinator()
        self.deliver()
        if simulation.steps % _PROGRESS_EVERY == 0:
            simulation.report_progress()

    def play(self, tick: bool, due: set[str]) -> None:
        now, players = self.simulation.now, self.simulation.players
        for name in self.simulation.in_turn(tick, due):
            if name in self.stopped:
                continue
            agent = players[name].agent
            if tick:
                agent.tick(now, self.bus.unconfirmed(name))
            if name in due:
                players[name].step()
            if agent.outbox.queue:
                self.flush_agent(agent)

    def deliver(self) -> None:
        simulation, now = self.simulation, self.simulation.now
        for client, publication in self.bus.deliveries(now):
            if client == COORDINATOR:
                self.deliver_to_coordinator(publication)
            else:
                simulation.record.bytes_down += publication.size
                agent = simulation.players[client].agent
                agent.receive(publication.topic, publication.payload, now)
                self.flush_agent(agent)

    def deliver_to_coordinator(self, publication: Publication) -> None:
        self.simulation.coordinator.core.receive(publication, self.simulation.coordinator_now)
        self.flush_coordinator()

    def connect(self, name: str) -> None:
        agent = self.simulation.players[name].agent
        self.bus.subscribe(name, agent.subscriptions, self.simulation.now)
        agent.connected(self.simulation.now)
        self.flush_agent(agent)

    def connect_coordinator(self) -> None:
        core, now = self.simulation.coordinator.core, self.simulation.now
        self.bus.subscribe(COORDINATOR, core.subscriptions, now)
        core.connected(self.simulation.coordinator_now)
        self.flush_coordinator()

    def disconnect(self, client: str) -> None:
        self.bus.subscribe(client, frozenset(), self.simulation.now)

    def publish(self, sender: str, publication: Publication) -> None:
        self.bus.publish(publication, self.simulation.now, sender)

    def flush_agent(self, agent: Agent) -> None:
        self.send(agent.device, agent.subscriptions, agent.drain())

    def send(self, device: str, filters: frozenset[str], publications: list[Publication]) -> None:
        if self.bus.connected(device):
            self.bus.subscribe(device, filters, self.simulation.now)
            for publication in publications:
                self.simulation.record.bytes_up += publication.size
                self.publish(device, publication)

    def flush_coordinator(self) -> None:
        for publication in self.simulation.coordinator.flush():
            if self.bus.connected(COORDINATOR):
                self.publish(COORDINATOR, publication)
