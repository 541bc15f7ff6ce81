"""A small drifting fleet under every fault at once, and then left in peace to recover."""

import dataclasses
import heapq
import itertools
import math
import random
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple, cast, get_args
from unittest import mock

import numpy as np

from driftbus_agent.core.agent import Agent
from driftbus_agent.core.checkpoint import Checkpoint
from driftbus_coordinator.alerts import handling
from driftbus_coordinator.core import masked_sums
from driftbus_coordinator.core.records import (
    ENROLMENTS,
    OPEN_FINDINGS,
    QUARANTINED,
    VERDICTS,
    Enrolment,
    Remark,
)
from driftbus_coordinator.storage import backup, carried_records
from driftbus_coordinator.storage.sqlite import Sqlite
from driftbus_coordinator.storage.store import Store
from driftbus_lab.bench.faults.invariants import CONVERGENCE, MUTE, Broken, Invariants, Mishap
from driftbus_lab.bench.faults.storm_player import NOW, SPARE_FEATURES, WILD_TIMES, StormPlayer
from driftbus_lab.bench.faults.sum_invariants import SumInvariants
from driftbus_lab.fleet.bus import Faults, Line
from driftbus_lab.fleet.memory import COORDINATOR, MemoryFleet
from driftbus_lab.plan import Plan
from driftbus_lab.scenarios import Scenario, build
from driftbus_shared import codec, migration
from driftbus_shared.config import parse
from driftbus_shared.finding_events import finding_of
from driftbus_shared.masked_sums import MIN_MEMBERS
from driftbus_shared.spec import FleetSpec, PrivacySpec
from driftbus_shared.topics import Publication
from driftbus_shared.verdicts import Word, unfit

POLICIES = ("guarded", "retrain", "global")
FAULTS = Faults(loss=0.2, duplication=0.1, delay=1.5)

_LARGER_SHARE, _LARGER_SIZES = 1 / 8, (4, 5, 6, 6, 7)
"""Other fleets have three devices. A sum can be retried with four, and has two groups with six."""
_REGRESSION_SHARE = 1 / 4
_MASKED_EVERY = 16
"""One seed in so many starts with masked weights, and a larger fleet."""
_CLASSES = {"concepts": {"A": {"kind": "sine1"}, "B": {"kind": "sine1", "flipped": True}}}
_VALUES = {
    "target": {"name": "y", "task": "regression", "offset": 500, "scale": 20},
    "noise": 0.05,
    "concepts": {
        "A": {"kind": "polynomial", "terms": [[1.0, [2]], [0.5, [0, 1]]]},
        "B": {"kind": "polynomial", "terms": [[1.0, []], [-1.0, [1]], [0.5, [0, 2]]]},
    },
}
_LINES = (Line(2000, 0.6), Line(8000, 0.6), Line(64_000, 2.0))
"""An update of this small model takes up to two seconds, as a large one does on a mobile link."""
_STORM = 800
_RECOVERY = 3000
_STEPS_PER_FAULT = (12, 24, 48)
_LONGEST_OUTAGE = 100
_SENSOR_OUTAGE = (30, 150)
_STEPS_PER_CHECKPOINT = 60
_STEPS_PER_VERDICT = 60
_HEARTBEATS_TO_AGREE = 6
_HEARTBEATS_TO_NOTICE = 240
"""A device may have taken outages as long as the storm for usual ones."""
_CLOCK_ERRORS = (-3600.0, 3600.0, *(time - NOW for time in WILD_TIMES))


class _Disk(NamedTuple):
    """What a device has stored."""

    spec: FleetSpec
    checkpoint: bytes


def plan_for(seed: int, policy: str, privacy: PrivacySpec | None = None) -> Plan:
    """A device's concept flips up to twice during the storm. A third of the fleets start cold."""
    rng, shape = random.Random(seed), random.Random(f"shape {seed}")
    task = _VALUES if shape.random() < _REGRESSION_SHARE else _CLASSES
    devices = shape.choice(_LARGER_SIZES) if shape.random() < _LARGER_SHARE else MIN_MEMBERS
    privacy = privacy or PrivacySpec(mask_weights=seed % _MASKED_EVERY == _MASKED_EVERY - 1)
    if privacy.mask_weights:
        devices = shape.choice(_LARGER_SIZES)
    timelines = {}
    for number in range(devices):
        starts = sorted(rng.sample(range(200, _STORM, 100), rng.randint(0, 2)))
        timelines[f"d{number}"] = list(zip([0, *starts], "ABA", strict=False))
    scenario = {
        "format": 1,
        "samples": _STORM + _RECOVERY,
        "pretrain": rng.choice([0, 400, 400]),
        **task,
        "schedule": {"devices": timelines},
        "rate": 4.0,
        "privacy": privacy,
        "policy": {"guarded": {"probation": 200, "clearance": 10}},
        "model": {"hidden": [8]},
        "training": {"learning_rate": 0.03, "memory": 256},
        "rounds": {"samples": 30, "deadline": 5.0, "retry": 1.5, "heartbeat": 5.0},
    }
    plan, _ = build(parse(scenario, Scenario, "storm"), seed, policy=policy)
    return dataclasses.replace(plan, label_delay=rng.choice([0, 0, 5]))


class Storm(MemoryFleet):
    """`injected` counts the faults by kind."""

    def __init__(self, seed: int, policy: str, privacy: PrivacySpec | None = None) -> None:
        self.injected: Counter[str] = Counter()
        self._random = random.Random(f"storm {seed}")
        self._operator = random.Random(f"operator {seed}")
        self._disks: dict[str, list[_Disk]] = {}
        """Each state that a device's disk has had, oldest first."""
        self._mends: list[tuple[int, int, Callable[[], None]]] = []
        self._order = itertools.count()
        self._fault_chance = 1 / self._random.choice(_STEPS_PER_FAULT)
        self._doomed = False
        self._backup: Store | None = None
        self._saved_retained: dict[str, Publication] = {}
        plan = plan_for(seed, policy, privacy)
        self._switches_masks = plan.spec.masks_weights
        super().__init__(plan, faults=FAULTS, connect=False, clock_offset=NOW)
        simulation, noise = self.simulation, np.random.default_rng(seed)
        self._needed = simulation.plan.spec.data.features
        self.players: dict[str, StormPlayer] = {}
        for name, player in simulation.players.items():
            live, timed = (self._random.random() < 0.6 for _ in range(2))
            self.players[name] = StormPlayer(
                player.agent, simulation.plan, noise, live=live, timed=timed
            )
            simulation.record.traces[name] = self.players[name].trace
        simulation.players.update(self.players)
        handling.mute(
            simulation.coordinator.core.fleet,
            {"device": None, "kind": None, "column": None},
            MUTE,
            None,
        )
        fleet = simulation.coordinator.core.fleet
        for name in self.players:  # So the fleet is not taken for a small one at first.
            fleet.put(ENROLMENTS, name, Enrolment(state="enrolled", time=fleet.now))
        self.sums = SumInvariants(self.players)
        self.invariants = Invariants(simulation, self.players)
        self.simulation.listeners.append(self.invariants.on_stored)
        for name in self.simulation.players:
            if self._random.random() < 1 / 3:
                self.bus.lines[name] = self._random.choice(_LINES)
        self.connect_all()

    @mock.patch.object(masked_sums, "MAX_MEMBERS", MIN_MEMBERS)
    def weather(self) -> None:
        """Play it all. Raises `Broken` if an invariant does not hold.

        Sums are cut into the smallest groups, or it would take 65 devices to have two.
        """
        try:
            for _ in range(_STORM):
                self._disturb()
                self.step()
            last = self._random.choice(list(self.players))
            if self.players[last].live and last not in self.stopped:
                self._restore_image(last)  # It has no time to pass its old count by itself.
            self.bus.faults, self._doomed = Faults(), False
            while self._mends:
                heapq.heappop(self._mends)[-1]()
            self._release()
            self._recover()
        finally:
            self.simulation.close()

    def step(self, samples: bool = True) -> None:
        while self._mends and self._mends[0][0] <= self.simulation.steps:
            heapq.heappop(self._mends)[-1]()
        for name, player in self.players.items():
            agent = player.agent
            if (
                agent.published_spec is not agent.spec
                and agent.published_spec != agent.spec
                and self.bus.connected(name)
            ):
                self._follow_spec(agent)
        super().step(samples)
        if (
            self.simulation.steps % self.simulation.steps_per_tick == 0
            and COORDINATOR not in self.stopped
        ):
            self.invariants.check_rounds()
            self.invariants.check_mute()

    def flush_agent(self, agent: Agent) -> None:
        self.invariants.check_agent(agent)
        self.sums.from_device(agent)
        super().flush_agent(agent)

    def publish(self, sender: str, publication: Publication) -> None:
        if sender == COORDINATOR:
            self.invariants.from_coordinator(publication)
            self.sums.from_coordinator(publication)
        else:
            agent, unconfirmed = self.simulation.players[sender].agent, self.bus.unconfirmed(sender)
            self.invariants.from_device(agent, publication, unconfirmed or 0)
        super().publish(sender, publication)

    def flush_coordinator(self) -> None:
        """A doomed coordinator dies over its next version: before storing it, or just after."""
        coordinator = self.simulation.coordinator
        if not (self._doomed and coordinator.core.fleet.effects.versions):
            super().flush_coordinator()
            return
        if self._random.random() < 0.5:
            publications = coordinator.flush()
            for publication in publications[: self._random.randrange(len(publications))]:
                if self.bus.connected(COORDINATOR):
                    self.publish(COORDINATOR, publication)
        self._stop_coordinator("coordinator crash")

    def _recover(self) -> None:
        """Every device must get work into a version again, notice when its input stops, and
        agree with the coordinator. With masked weights, only clusters of three make versions."""
        simulation, invariants = self.simulation, self.invariants
        self._await(invariants.unrecovered, _HEARTBEATS_TO_AGREE, samples=True)
        idle, seen = set(simulation.players), len(simulation.record.events)
        while max(player.position for player in self.players.values()) < _STORM + _RECOVERY - 1:
            self.step()
            for event in simulation.record.events[seen:]:
                idle -= {part["device"] for part in event.get("contributions", ())}
            seen = len(simulation.record.events)
            fleet = simulation.coordinator.core.fleet
            small = (c for c in fleet.state.clusters.values() if len(c.members) < MIN_MEMBERS)
            excused = {name for c in small for name in c.members if fleet.spec.masks_weights}
            if idle <= excused and all(
                player.agent.membership.rounds and not player.agent.rewinder.rereading
                for player in self.players.values()
            ):
                break
        else:
            raise Broken(CONVERGENCE, f"no work from {sorted(idle)}, or a device has no cluster")
        self._await(invariants.unnoticed_silence, _HEARTBEATS_TO_NOTICE, samples=False)
        self._await(invariants.disagreement, _HEARTBEATS_TO_AGREE, samples=False)

    def _await(self, lacking: Callable[[], Broken | None], heartbeats: int, samples: bool) -> None:
        plan = self.simulation.plan
        for _ in range(round(heartbeats * plan.spec.rounds.heartbeat)):
            if lacking() is None:
                return
            for _ in range(round(plan.rate)):
                self.step(samples)
        if broken := lacking():
            raise broken

    def _follow_spec(self, old: Agent) -> None:
        self.disconnect(old.device)
        self._start_agent(old.device, old.published_spec, old.checkpoint())
        self.invariants.followed_spec(old, self.players[old.device].agent)

    def _start_agent(self, name: str, spec: FleetSpec, checkpoint: Checkpoint | None) -> None:
        fits = checkpoint and not checkpoint.problem(spec)
        agent = self.simulation.new_agent(name, checkpoint if fits else None, spec)
        self.players[name].replace(agent)
        self.invariants.follow(agent)
        self.stopped.discard(name)
        self.connect(name)

    # Faults

    def _disturb(self) -> None:
        rng = self._random
        for name, player in self.simulation.players.items():
            if name not in self.stopped and rng.random() < 1 / _STEPS_PER_CHECKPOINT:
                disk = _Disk(player.agent.spec, codec.encode(player.agent.checkpoint()))
                self._disks.setdefault(name, []).append(disk)
        if self._operator.random() < 1 / _STEPS_PER_VERDICT and COORDINATOR not in self.stopped:
            self._give_verdict()
        if rng.random() >= self._fault_chance:
            return
        name = rng.choice([*self.simulation.players, COORDINATOR, COORDINATOR])
        if not self.bus.connected(name):
            return
        if name != COORDINATOR:
            usual = [self._partition, self._crash_agent]
            others = [self._change_line, self._trip_agent, self._fail_sensor, self._kill_sensor]
            rng.choice([*usual, *usual, *others, self._restore_image, self._stamp_wildly])(name)
            return
        faults: list[Callable[[], None]] = [
            lambda: self._partition(COORDINATOR),
            lambda: self._stop_coordinator("coordinator crash"),
            lambda: setattr(self, "_doomed", True),
            self._crash_broker,
            self._back_up_or_restore,
            self._roll_back,
            self._quarantine,
            self._trip_coordinator,
            self._jump_clock,
            self._start_with_wrong_clock,
            self._change_spec,
        ]
        if self._switches_masks:  # They are on for most of the time.
            faults += [self._switch_masks] * (1 if self.simulation.plan.spec.masks_weights else 30)
        rng.choice(faults)()

    def _later(self, mend: Callable[[], None]) -> None:
        """From at once to longer than a membership lasts, most often soon."""
        steps = int(_LONGEST_OUTAGE * self._random.random() ** 3)
        heapq.heappush(self._mends, (self.simulation.steps + steps, next(self._order), mend))

    def _partition(self, client: str) -> None:
        self.injected["partition"] += 1
        self._cut(client)

    def _cut(self, client: str) -> None:
        self.disconnect(client)
        self._later(
            self.connect_coordinator if client == COORDINATOR else lambda: self.connect(client)
        )
        if client == COORDINATOR:
            self._doomed = False
            self.simulation.coordinator.core.disconnected(self.simulation.coordinator_now)

    def _change_line(self, name: str) -> None:
        self.injected["slow line"] += 1
        self._cut(name)
        self.bus.lines[name] = self._random.choice(_LINES)

    def _fail_sensor(self, name: str) -> None:
        """It gives nothing for a while. One time in three, so it is on every device."""
        self.injected["sensor failure"] += 1
        rows, column = self._random.randrange(*_SENSOR_OUTAGE), self._needed[0]
        for device in self.players if self._random.random() < 1 / 3 else [name]:
            player = self.players[device]
            player.columns[column][player.coming(rows)] = math.nan

    def _kill_sensor(self, name: str) -> None:
        """It is blank or stuck for good. One of the needed sensors is always spared."""
        self.injected["dead sensor"] += 1
        player, spared = self.players[name], self._needed[-1]
        features = [one for one in player.agent.spec.data.features if one != spared]
        readings = player.columns[self._random.choice(features)]
        readings[player.coming()] = self._random.choice([math.nan, 0.5])

    def _stamp_wildly(self, name: str) -> None:
        """Two bursts of a few rows each, as from a clock that is lost and found again."""
        if (stamps := (player := self.players[name]).stamps) is not None:
            self.injected["wild timestamps"] += 1
            for start in self._random.sample(range(40), 2):
                burst = slice(start, start + self._random.randint(1, 3))
                stamps[player.coming()][burst] = self._random.choice(WILD_TIMES)

    def _jump_clock(self) -> None:
        self.injected["clock jump"] += 1
        self._set_clock(NOW + self._random.choice(_CLOCK_ERRORS))
        self._later(lambda: self._set_clock(NOW))

    def _start_with_wrong_clock(self) -> None:
        """The clock is put right some time after the start, perhaps in a later run."""
        self._stop_coordinator("start with a wrong clock")
        self._set_clock(self._random.choice(WILD_TIMES))
        self._later(lambda: self._later(lambda: self._set_clock(NOW)))

    def _set_clock(self, offset: float) -> None:
        simulation = self.simulation
        seconds, simulation.clock_offset = offset - simulation.clock_offset, offset
        if seconds and COORDINATOR not in self.stopped:
            simulation.coordinator.clock_set(simulation.coordinator_now, seconds)
            self.flush_coordinator()

    def _change_spec(self) -> None:
        """The coordinator starts again with a spare feature added or dropped, or another order."""
        simulation = self.simulation
        plan, spare = simulation.plan, self._random.choice([*SPARE_FEATURES, None])
        features = list(plan.spec.data.features)
        if spare is None:
            fault, features = "features reordered", [*features[1:], features[0]]
        elif spare in features:
            fault, features = "feature dropped", [name for name in features if name != spare]
        else:
            fault = "feature added"
            features.insert(self._random.randint(0, len(features)), spare)
        data = plan.spec.data.model_copy(update={"features": tuple(features)})
        spec = plan.spec.model_copy(update={"data": data})
        initial = plan.initial and migration.convert_model(plan.initial, plan.spec.data, spec)
        self._stop_coordinator(fault)
        simulation.plan = dataclasses.replace(plan, spec=spec, initial=initial)
        self.invariants.spec_changed()

    def _switch_masks(self) -> None:
        plan = self.simulation.plan
        privacy = plan.spec.privacy.model_copy(update={"mask_weights": not plan.spec.masks_weights})
        self._stop_coordinator("masked weights switched")
        spec = plan.spec.model_copy(update={"privacy": privacy})
        self.simulation.plan = dataclasses.replace(plan, spec=spec)

    def _trip_agent(self, name: str) -> None:
        self._trip(self.simulation.players[name].agent.membership, "on_version", "on_assignment")

    def _trip_coordinator(self) -> None:
        self._trip(self.simulation.coordinator.core.fleet, "announce", "reply")

    def _trip(self, holder: object, *methods: str) -> None:
        """The next call of one of these methods does its work, and then raises."""
        name = self._random.choice(methods)
        method, calls = getattr(type(holder), name), itertools.count()

        def tripping(*arguments: object, **keywords: object) -> None:
            method(holder, *arguments, **keywords)
            if next(calls) == 0:
                self.injected["unforeseen error"] += 1
                raise Mishap

        setattr(holder, name, tripping)

    def _quarantine(self) -> None:
        fleet = self.simulation.coordinator.core.fleet
        if fleet.records(QUARANTINED):
            self._release()
        else:
            self.injected["quarantine"] += 1
            name = self._random.choice(list(self.simulation.players))
            fleet.put(QUARANTINED, name, Remark(time=fleet.now, note=None))
            self.flush_coordinator()

    def _give_verdict(self) -> None:
        """Any that fits, on a finding that is open or has one. That one is often undone."""
        core, rng = self.simulation.coordinator.core, self._operator
        judged = {key: record["event"] for key, record in core.fleet.records(VERDICTS).items()}
        if events := {**judged, **core.fleet.records(OPEN_FINDINGS)}:
            key = rng.choice(sorted(events))
            words = [
                one for one in get_args(Word) if not unfit(one, finding_of(events[key]).symptom)
            ]
            undo = key in judged and rng.random() < 0.5
            self.injected["verdict undone" if undo else "verdict"] += 1
            core.findings.judge(int(key), None if undo else rng.choice(words))
            self.flush_coordinator()

    def _release(self) -> None:
        fleet = self.simulation.coordinator.core.fleet
        for name in list(fleet.records(QUARANTINED)):
            fleet.drop(QUARANTINED, name)
        self.flush_coordinator()

    def _crash_agent(self, name: str) -> None:
        """One crash in ten also loses the checkpoint."""
        self.injected["agent crash"] += 1
        if self._random.random() < 0.1:
            self._disks.pop(name, None)
        self._stop_agent(name, self.players[name].agent.spec)

    def _restore_image(self, name: str) -> None:
        """The disk goes back to any state that it has had, with the spec of that time."""
        if disks := self._disks.get(name):
            self.injected["old image"] += 1
            disks.append(self._random.choice(disks))
            self._stop_agent(name, disks[-1].spec)

    def _stop_agent(self, name: str, spec: FleetSpec) -> None:
        self.disconnect(name)
        self.stopped.add(name)
        self.bus.publish(self.players[name].agent.farewell(), self.simulation.now)
        disks = self._disks.get(name)
        checkpoint = codec.decode(disks[-1].checkpoint, Checkpoint) if disks else None
        self._later(lambda: self._start_agent(name, spec, checkpoint))

    def _stop_coordinator(self, fault: str) -> None:
        self.injected[fault] += 1
        self.disconnect(COORDINATOR)
        self.stopped.add(COORDINATOR)
        self._doomed = False

        def restart() -> None:
            self.simulation.coordinator = self.simulation.new_coordinator()
            self.stopped.remove(COORDINATOR)
            self.connect_coordinator()

        self._later(restart)

    def _crash_broker(self) -> None:
        """It comes back with the retained messages of its previous crash."""
        self.injected["broker crash"] += 1
        self.bus.retained, self._saved_retained = self._saved_retained, self.bus.retained
        for client in filter(self.bus.connected, [*self.simulation.players, COORDINATOR]):
            self._cut(client)

    def _back_up_or_restore(self) -> None:
        simulation = self.simulation
        if self._backup is None:
            self._backup = Store(None)
            cast(Sqlite, simulation.store.db).backup(cast(Sqlite, self._backup.db))
            self.invariants.backed_up()
            return
        self._stop_coordinator("restore")
        replaced, simulation.store, self._backup = simulation.store, self._backup, None
        epoch = self._random.randrange(1, 2**32)
        if self._operator.random() < 0.5:  # Or else the replaced store's verdicts are lost.
            rows = carried_records.read(replaced.db)
            carried_records.carry_over(simulation.store, rows, simulation.coordinator_now)
        backup.renew(
            simulation.store, backup.counters(replaced.db), epoch, simulation.coordinator_now
        )
        replaced.close()
        self.invariants.restored()

    def _roll_back(self) -> None:
        coordinator = self.simulation.coordinator
        if history := coordinator.store.history():
            self.injected["rollback"] += 1
            old = self._random.choice(history)
            model = coordinator.store.model(old.cluster, old.version)
            cluster = coordinator.core.fleet.state.clusters[old.cluster]
            coordinator.core.lifecycle.roll_back(cluster, old.version, model, old.loss)
            self.flush_coordinator()
