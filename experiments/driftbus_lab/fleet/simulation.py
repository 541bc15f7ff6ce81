"""The part of a run that is the same on every transport: the cores, the samples and the record."""

import functools
import math
from collections import deque
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from driftbus_agent.core.agent import Agent
from driftbus_agent.core.checkpoint import Checkpoint
from driftbus_agent.core.task import Prediction
from driftbus_agent.learning.learners import Backend, load_backend
from driftbus_coordinator.core.effects import Effects
from driftbus_coordinator.core.findings import unjudged
from driftbus_coordinator.storage.store import Store
from driftbus_coordinator.storage.stored_coordinator import StoredCoordinator
from driftbus_lab.excerpts import Excerpt, excerpt_of
from driftbus_lab.information import NEVER, Labels, clock, labels, row
from driftbus_lab.plan import NO_CLUSTER, Observer, Plan, Record, Stream, Trace
from driftbus_shared.findings import Symptom
from driftbus_shared.messages import Version
from driftbus_shared.spec import FleetSpec


class Played(NamedTuple):
    trace: Trace
    evidence: list[Excerpt]
    uninformed: int


class Player:
    """Plays one stream to an agent: each row first, and then the labels that arrive with it."""

    def __init__(self, agent: Agent, stream: Stream, labels: Labels) -> None:
        self.length = count = len(stream.y)
        predictions = np.full(count, 0.0 if agent.task else np.nan)
        self.trace = Trace(labels.label, predictions, np.full(count, NO_CLUSTER), stream.time)
        self._widths = np.full(count, np.nan)
        self.uninformed = np.zeros(count, bool)
        if agent.spec.data.task == "regression":
            self.trace = self.trace._replace(width=self._widths, circular=agent.spec.data.circular)
        times = clock(stream)
        self.times = None if times is None else [*times.tolist(), math.inf, math.inf]
        self._stream, self._labels = stream, labels
        self.evidence: dict[tuple[Symptom, int], Excerpt] = {}
        """By symptom and the row that confirmed it, so that the complete one replaces the first."""
        self.replace(agent)

    def replace(self, agent: Agent) -> None:
        self.agent = agent
        self._waiting: deque[tuple[int, Prediction]] = deque()

    def step(self) -> None:
        """Play the agent's next row. One that resumed from a checkpoint goes back there."""
        trace, labels, waiting, index = self.trace, self._labels, self._waiting, self.agent.rows
        if made := self.agent.observe(*row(self._stream, index)):
            trace.prediction[index], self.uninformed[index] = made.value, made.uninformed
            trace.cluster[index] = NO_CLUSTER if made.cluster is None else made.cluster
            if made.width is not None:
                self._widths[index] = made.width
            if (arrives := labels.arrives.item(index)) != NEVER:
                waiting.append((arrives, made))
        while waiting and waiting[0][0] <= index:
            _, made = waiting.popleft()
            self.agent.learn(made, labels.as_read.item(made.index))
        if index + 1 == self.length:  # Only times can tell that a log ends before the others do.
            self.agent.finish(expected=self.times is None)
        self._take_evidence()

    def result(self) -> Played:
        self._take_evidence(last=True)  # A silence is found after the device's last row.
        return Played(self.trace, list(self.evidence.values()), int(self.uninformed.sum()))

    def _take_evidence(self, *, last: bool = False) -> None:
        for one in self.agent.monitor.take_evidence(last=last):
            key = one.finding.symptom, one.finding.opened.index
            self.evidence[key] = excerpt_of(self.agent.device, one)


class _UnwrittenStore(Store):
    def commit(self, *step: object) -> None:
        pass


class Simulation:
    """`now` is the fleet's virtual clock, which moves on by one sample's time with each step.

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
        """How far the streams' own times have come, if they have any."""
        self.steps_per_tick = max(1, round(plan.rate / 2))
        self.store = Store(None) if stored else _UnwrittenStore(None)
        self._rng = np.random.default_rng(plan.seed)
        self._backend = self._load_backend(plan.spec)
        self._first_spec = plan.spec
        self.players = {
            name: Player(self.new_agent(name), stream, labels(plan, name))
            for name, stream in plan.streams.items()
        }
        self.record = Record({name: p.trace for name, p in self.players.items()}, [], [], [])
        self.listeners: list[Callable[[Effects], None]] = []
        """Like a coordinator's, but they outlast it."""
        self.coordinator = self.new_coordinator()

    @property
    def now(self) -> float:
        return self.steps / self.plan.rate

    @property
    def coordinator_now(self) -> float:
        return self.now + self.clock_offset

    @property
    def finished(self) -> bool:
        return all(player.agent.rows >= player.length for player in self.players.values())

    def due(self) -> set[str]:
        """The devices that get a row in this step: all that have one left, or with times, those
        whose next row comes before any device's next but one. So none learns from the future."""
        due, timed, second = set(), {}, math.inf
        for name, player in self.players.items():
            if (rows := player.agent.rows) >= player.length:
                continue
            if times := player.times:
                timed[name] = times[rows]
                second = times[rows + 1] if times[rows + 1] < second else second
            else:
                due.add(name)
        if timed:
            first = min(timed.values())
            timed = {name: time for name, time in timed.items() if time < second or time == first}
            self.data_time = max(timed.values())
        return due.union(timed)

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
