"""The part of a run that is the same on every transport: the cores, the samples and the record."""

import functools
import heapq
import math
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from driftbus_agent.core.agent import Agent
from driftbus_agent.core.checkpoint import Checkpoint
from driftbus_agent.learning.learners import Backend, load_backend
from driftbus_coordinator.core.effects import Effects
from driftbus_coordinator.core.findings import unjudged
from driftbus_coordinator.storage.store import Store
from driftbus_coordinator.storage.stored_coordinator import StoredCoordinator
from driftbus_lab.fleet.player import Played, Player
from driftbus_lab.information import labels
from driftbus_lab.overlap import are_separate, devices_at_once
from driftbus_lab.plan import Observer, Plan, Record
from driftbus_shared.messages import Version
from driftbus_shared.spec import FleetSpec

_DEVICES_PER_ROW = 24
"""The ticks and heartbeats of so many idle devices cost about as much as another's rows."""


class _UnwrittenStore(Store):
    def commit(self, *step: object) -> None:
        pass


class Simulation:
    """`now` is the fleet's virtual clock, which takes `rate` steps for a second.

    That is the plan's rate, unless most devices are idle at any time, as where logs follow one
    another. It is then higher, or the cost would grow with the square of the fleet's size.

    A run in which the coordinator neither restarts nor serves a page need not be `stored`.
    """

    def __init__(
        self, plan: Plan, observer: Observer, clock_offset: float = 0.0, *, stored: bool = True
    ) -> None:
        self.plan = plan
        self.observer = observer
        self.steps = 0
        self.clock_offset = clock_offset
        """How far the coordinator's clock is ahead of `now`."""
        self.data_time: float | None = None
        """The time of the earliest row that is yet to be played, if the streams have times."""
        streams = plan.streams.values()
        self.rate = plan.rate * max(len(streams) / devices_at_once(streams) / _DEVICES_PER_ROW, 1)
        self.steps_per_tick = max(1, round(self.rate / 2))
        self.store = Store(None) if stored else _UnwrittenStore(None)
        self._rng = np.random.default_rng(plan.seed)
        self._backend = self._load_backend(plan.spec)
        self._first_spec = plan.spec
        separate = are_separate(stream.time for stream in streams)
        self.players = {
            name: Player(self.new_agent(name), stream, labels(plan, name), separate)
            for name, stream in plan.streams.items()
        }
        self._places = {name: at for at, name in enumerate(self.players)}
        self._untimed = [name for name, player in self.players.items() if not player.times]
        self._queue: list[tuple[float, str]] = []
        """A heap of the devices with times, by their next row."""
        self._taken = [(0.0, name) for name in self.players]
        """Those that are out of it until the next step."""
        self.record = Record({name: p.trace for name, p in self.players.items()}, [], [], [])
        self.listeners: list[Callable[[Effects], None]] = []
        """Like a coordinator's, but they outlast it."""
        self.coordinator = self.new_coordinator()

    @property
    def now(self) -> float:
        return self.steps / self.rate

    @property
    def coordinator_now(self) -> float:
        return self.now + self.clock_offset

    @property
    def finished(self) -> bool:
        return not self._queue and all(p.agent.rows >= p.length for p in self.players.values())

    def due(self) -> set[str]:
        """The devices that get a row in this step: all that have one left, or with times, those
        whose next row comes before any device's next but one. So none learns from the future."""
        players, queue = self.players, self._queue
        for _, name in self._taken:
            if (times := players[name].times) and (rows := players[name].agent.rows) < len(times):
                heapq.heappush(queue, (times[rows], name))
        self.data_time = first = queue[0][0] if queue else self.data_time
        self._taken, second = [], math.inf
        while queue and (queue[0][0] < second or queue[0][0] == first):
            self._taken.append(taken := heapq.heappop(queue))
            player = players[taken[1]]
            if player.times and (rows := player.agent.rows + 1) < player.length:
                second = min(second, player.times[rows])
        due = {name for time, name in self._taken if time < second or time == first}
        return due.union(n for n in self._untimed if players[n].agent.rows < players[n].length)

    def in_turn(self, tick: bool, due: set[str]) -> Iterable[str]:
        """The devices that act in a step, always in the same order."""
        return self.players if tick else sorted(due, key=self._places.__getitem__)

    def new_agent(
        self, name: str, checkpoint: Checkpoint | None = None, spec: FleetSpec | None = None
    ) -> Agent:
        plan, spec = self.plan, spec or self.plan.spec
        backend = self._backend if spec is self._first_spec else self._load_backend(spec)
        boot, seed = self._rng.integers(1, 2**32, size=2).tolist()
        policy = functools.partial(plan.policy, name) if plan.policy else None
        agent = Agent(
            spec,
            name,
            backend,
            boot=boot,
            seed=seed,
            checkpoint=checkpoint,
            policy=policy,
            random=np.random.default_rng([boot, seed]).bytes,
        )
        if agent.noised:
            agent.noised.waits_for_disk = False  # A simulated device has none.
        agent.monitor.data_clock = lambda: self.data_time
        return agent

    def new_coordinator(self) -> StoredCoordinator:
        """A coordinator on the run's store, as after a start or a restart."""
        plan, epoch = self.plan, int(self._rng.integers(1, 2**32))
        coordinator = StoredCoordinator(
            plan.spec,
            plan.settings,
            self.store,
            now=self.coordinator_now,
            new_epoch=epoch,
            initial=plan.initial,
            random=np.random.default_rng(epoch).bytes,
        )
        coordinator.listeners.append(self._note)
        return coordinator

    def report_progress(self) -> None:
        players = self.players.values()
        self.observer.on_progress(
            sum(p.agent.rows for p in players), sum(p.length for p in players)
        )

    def close(self, played: Mapping[str, Played] | None = None) -> Record:
        """`played` has the players' results, if they have played in other processes."""
        self.report_progress()
        self.coordinator.core.findings.flush()
        self.coordinator.flush()
        fleet = self.coordinator.core.fleet
        self.record.clusters = list(fleet.state.clusters)
        ids = (0, *fleet.state.clusters)
        self.record.shared = {id: model for id in ids if (model := fleet.shared_model(id))}
        self.record.unjudged = {n: own for n in self.players if (own := unjudged(fleet, n))}
        played = played or {name: player.result() for name, player in self.players.items()}
        self.record.traces = {name: own.trace for name, own in played.items()}
        self.record.evidence = [one for own in played.values() for one in own.evidence]
        self.record.uninformed = sum(own.uninformed for own in played.values())
        self.store.close()
        return self.record

    def _load_backend(self, spec: FleetSpec) -> Backend | None:
        return load_backend(self.plan.learner, spec) if spec.data.target else None

    def _note(self, effects: Effects) -> None:
        state = self.coordinator.core.fleet.state
        for new in effects.versions:
            cluster = state.clusters.get(new.cluster)
            version = Version(
                epoch=state.epoch,
                cluster=new.cluster,
                version=new.version,
                model=new.model,
                loss=cluster.loss if cluster else None,
                layout=self.coordinator.core.fleet.layout,
            )
            self.record.versions.append(version)
        self.record.events += effects.events
        for listener in self.listeners:
            listener(effects)
        for event in effects.events:
            self.observer.on_event(event)
