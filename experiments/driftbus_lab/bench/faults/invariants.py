"""What must hold in a fleet whatever goes wrong, judged mostly by what crosses the bus."""

import copy
from collections import defaultdict
from collections.abc import Mapping

from driftbus_agent.core.agent import Agent
from driftbus_agent.learning.samples import Sample
from driftbus_coordinator.core.effects import Effects
from driftbus_coordinator.core.records import MUTES, QUARANTINED
from driftbus_lab.bench.faults.storm_player import StormPlayer
from driftbus_lab.fleet.simulation import Simulation
from driftbus_lab.plan import Event
from driftbus_shared import codec, weights_sum
from driftbus_shared import messages as m
from driftbus_shared.tally import Tally
from driftbus_shared.topics import Publication

ONCE = "no update counts twice"
SAME_CLUSTER = "no update counts for another cluster, or across a rollback"
FORWARD = "versions never go back within an epoch"
STORED = "a version is stored before it is published"
ROUNDS_END = "every round ends"
CONVERGENCE = "all devices converge once faults stop"
QUARANTINE = "no work of a quarantined device counts"
NO_COPY = "no update or founding is queued while a copy is on the line"
FINDINGS = "a finding is opened once and closed once"
NO_FAILURE = "no message makes a core fail"
NEW_WORK = "new samples can count, however old a device's state"
HEARD = "the coordinator knows each device's open findings"
CLOCK = "a clock that is set costs no device and no mute"
SILENCE = "an input that stops is noticed, whatever times it gave"
SPEC = "every device follows the spec, and keeps its count and findings"
VERDICTS = "every device ends with the coordinator's list of verdicts"
THREE = "no opened sum has fewer than three members or 30 new samples"
LABEL_ONCE = "no opened sum counts a label twice"
HIDDEN = "a member that vanishes reveals no part"
INVARIANTS = (
    ONCE,
    SAME_CLUSTER,
    FORWARD,
    STORED,
    ROUNDS_END,
    QUARANTINE,
    NO_COPY,
    FINDINGS,
    NO_FAILURE,
    NEW_WORK,
    HEARD,
    CLOCK,
    SILENCE,
    SPEC,
    VERDICTS,
    THREE,
    LABEL_ONCE,
    HIDDEN,
    CONVERGENCE,
)

MUTE = 30 * 86_400.0
"""Seconds. Each storm starts with a mute of this length."""

Counted = defaultdict[tuple[str, int], list[tuple[int, int]]]
"""The ranges of the input's rows that have been aggregated, by device and stream."""


class Broken(Exception):
    def __init__(self, invariant: str, detail: str) -> None:
        super().__init__(f"{invariant}: {detail}")
        self.invariant = invariant


class Mishap(Exception):
    """An error that a storm raises in the middle of a step, which the core must take back."""


class Invariants:
    """Each method raises `Broken` at the first sign."""

    def __init__(self, simulation: Simulation, players: Mapping[str, StormPlayer]) -> None:
        self._players = players
        self.findings = 0
        self._simulation = simulation
        self._counted: Counted = defaultdict(list)
        self._offers: dict[tuple[object, ...], tuple[int, int, int]] = {}
        """Of each offer: the stream, how far the input is ahead of the index, the newest base."""
        self._round_seen: dict[tuple[int, int, int], float] = {}
        self._rolled_back: dict[tuple[int, int], int] = {}
        self._sent: defaultdict[str, list[tuple[object, ...] | None]] = defaultdict(list)
        self._published: dict[tuple[int, int], tuple[int, bytes | None]] = {}
        self._held: dict[tuple[object, ...], int] = {}
        self._bases: dict[tuple[int, int], int] = {}
        """The version that each group of a masked round was invited for."""
        self._founded: set[int] = set()
        self._open: dict[int, tuple[object, ...]] = {}
        """The device, kind and column of each open finding."""
        self._backed_up = copy.deepcopy((self._counted, self._open))
        self._trained_in: dict[str, dict[int, int | None]] = {}
        for player in simulation.players.values():
            self.follow(player.agent)

    def follow(self, agent: Agent) -> None:
        """Note in which cluster this agent trains on each sample."""
        membership, train = agent.membership, agent.membership.train
        places = self._trained_in[agent.device] = {}

        def noting(*samples: Sample) -> None:
            places.update((sample.index, membership.cluster) for sample in samples)
            train(*samples)

        membership.train = noting  # type: ignore[method-assign]

    def spec_changed(self) -> None:
        """Each version is converted, and published again under its number."""
        self._published = {key: (version, None) for key, (version, _) in self._published.items()}

    def followed_spec(self, old: Agent, new: Agent) -> None:
        columns = {None, new.spec.data.target, *new.spec.data.features}
        kept = {symptom for symptom in old.monitor.journal.open if symptom.column in columns}
        if new.rows != old.rows or kept - new.monitor.journal.open.keys():
            raise Broken(SPEC, f"{new.device} lost its count or a finding")

    def backed_up(self) -> None:
        self._backed_up = copy.deepcopy((self._counted, self._open))

    def restored(self) -> None:
        """What counted after the backup is in no model any more."""
        self._counted, self._open = self._backed_up

    def from_device(self, agent: Agent, publication: Publication, unconfirmed: int) -> None:
        """Note each offer of work under the cluster that it may become part of."""
        name, kind = agent.device, publication.topic.rpartition("/")[2]
        sent = self._sent[name]
        on_the_line = sent[len(sent) - unconfirmed :]
        sent[:] = [*on_the_line, None]
        if kind == "found":
            found = codec.decode(publication.payload, m.Found)
            span, target, base, sent[-1] = found.span, None, -1, (found.boot, found.seq)
        elif kind == "update":
            update = codec.decode(publication.payload, m.Update)
            span, target, base = update.span, (update.epoch, update.cluster), update.base
            sent[-1] = update.boot, update.seq
        elif kind == "part" and (part := codec.decode(publication.payload, m.Part)).span:
            span, target = part.span, (part.epoch, part.subject.cluster)
            base, sent[-1] = self._bases.get((part.epoch, part.group), -1), (part.boot, part.seq)
        else:
            return
        places = map(self._trained_in[name].get, range(span.first, span.last + 1))
        if target and set(places) - {target[1], None}:
            raise Broken(SAME_CLUSTER, f"{name} offers {target[1]} another's samples")
        if sent[-1] in on_the_line:
            raise Broken(NO_COPY, f"{name} sends its {kind} again")
        key = name, span.first, span.last, span.count, target
        ahead, base = (
            self._players[name].position - agent.rows,
            max(base, self._offers.get(key, (-1,))[-1]),
        )
        self._offers[key] = agent.stream, ahead, base

    def from_coordinator(self, publication: Publication) -> None:
        if publication.topic.endswith("/invitation"):
            call = codec.decode(publication.payload, m.Invitation)
            if call.subject.kind == "weights":
                self._bases[call.epoch, call.group] = call.recipe.read(weights_sum.Terms).version
        if not (publication.topic.endswith("/model") and publication.payload):
            return
        new = codec.decode(publication.payload, m.Version)
        what, model = f"version {new.version} of cluster {new.cluster}", codec.encode(new.model)
        version, before = self._published.get((new.epoch, new.cluster), (-1, model))
        if new.version < version or (new.version == version and before not in (model, None)):
            raise Broken(FORWARD, f"{what} was published after version {version}")
        self._published[new.epoch, new.cluster] = new.version, model
        query = "SELECT next_cluster, (SELECT version FROM clusters WHERE id = ?) FROM fleet"
        ((next_cluster, stored),) = self._simulation.store.db.execute(query, (new.cluster,))
        if new.cluster >= next_cluster or (stored is not None and stored < new.version):
            raise Broken(STORED, f"{what} is not in the store")

    def on_stored(self, effects: Effects) -> None:
        for event in effects.events:
            if event["type"] == "aggregation":
                self._on_aggregation(event)
            elif event["type"] == "finding":
                self._on_finding(event)
            elif event["type"] == "forgotten":
                raise Broken(CLOCK, f"{event['device']} was forgotten")
            elif event["type"] == "rolled_back":
                epoch = self._simulation.coordinator.core.fleet.state.epoch
                self._rolled_back[epoch, event["cluster"]] = event["version"]
            elif event["type"] == "founded":
                if event["cluster"] in self._founded:
                    raise Broken(FORWARD, f"the id {event['cluster']} was used before")
                self._founded.add(event["cluster"])

    def check_agent(self, agent: Agent) -> None:
        """A restart may go back to its checkpoint, so each boot is followed on its own."""
        membership, outbox = agent.membership, agent.outbox
        _check_failures(agent.device, agent.failed)
        views = [("cache", held) for held in membership.cache.models.values()]
        for place, held in [*views, ("base", membership.base)] if membership.base else views:
            key = agent.device, outbox.boot, place, held.epoch, held.cluster
            if held.version < self._held.get(key, 0):
                raise Broken(FORWARD, f"{agent.device} went back to version {held.version}")
            self._held[key] = held.version

    def check_rounds(self) -> None:
        simulation = self._simulation
        _check_failures("the coordinator", simulation.coordinator.core.failed)
        longest = (
            simulation.plan.spec.rounds.deadline
            + 2 * simulation.steps_per_tick / simulation.plan.rate
        )
        state, now = simulation.coordinator.core.fleet.state, simulation.now
        for cluster in state.clusters.values():
            if cluster.round:
                key = state.epoch, cluster.id, cluster.round.id
                if now - self._round_seen.setdefault(key, now) > longest:
                    raise Broken(ROUNDS_END, f"round {cluster.round.id} of cluster {cluster.id}")

    def check_mute(self) -> None:
        """Hours may go: a clock that gains them during an outage looks like a longer outage."""
        (mute,) = self._simulation.coordinator.core.fleet.records(MUTES).values()
        if abs((left := mute["until"] - self._simulation.coordinator_now) - MUTE) > MUTE / 30:
            raise Broken(CLOCK, f"the mute has {left:.0f} s left")

    def unrecovered(self) -> Broken | None:
        """What keeps a device's next samples from counting, if anything does."""
        fleet = self._simulation.coordinator.core.fleet
        for name, player in self._players.items():
            agent, device = player.agent, fleet.state.devices.get(name)
            if agent.spec != fleet.spec:
                return Broken(SPEC, f"{name} runs an older spec")
            spent = max(device.spent if device else 0, agent.membership.pending.spent)
            if player.live and spent > agent.rows:
                return Broken(NEW_WORK, f"{name} is at {agent.rows}, and counts from {spent}")
        return None

    def unnoticed_silence(self) -> Broken | None:
        """For when no device gets any more rows."""
        for name, player in self._players.items():
            if all(
                symptom.kind != "input_stopped" for symptom in player.agent.monitor.journal.open
            ):
                return Broken(SILENCE, f"{name} has no finding")
        return None

    def disagreement(self) -> Broken | None:
        """How a device's view differs from the coordinator's, if one does."""
        fleet = self._simulation.coordinator.core.fleet
        for name, player in self._simulation.players.items():
            membership, outbox = player.agent.membership, player.agent.outbox
            device = fleet.state.devices.get(name)
            if not (device and device.online and device.boot == outbox.boot):
                return Broken(CONVERGENCE, f"{name} is not online")
            if outbox.epoch != fleet.state.epoch or outbox.open(m.Up):
                return Broken(CONVERGENCE, f"{name} is in another epoch, or waits for an answer")
            if set(membership.cache.clusters) != fleet.state.clusters.keys():
                return Broken(CONVERGENCE, f"{name} has an old catalog")
            findings = self._simulation.coordinator.core.findings
            if (
                tuple(player.agent.monitor.journal.verdicts)
                != findings.verdicts.list_for(name).verdicts
            ):
                return Broken(VERDICTS, f"{name} holds another")
            held = findings.open_on(device)
            if {finding.symptom for finding in held} != player.agent.monitor.journal.open.keys():
                return Broken(HEARD, f"{name} has other findings open")
            if membership.cluster != device.cluster:
                return Broken(
                    CONVERGENCE,
                    f"{name} thinks it is in {membership.cluster}, and is in {device.cluster}",
                )
            if membership.base and (cluster := fleet.resolve(device.cluster)):
                if _wire(membership.base) != _wire(fleet.current(cluster)):
                    return Broken(CONVERGENCE, f"{name} lacks the current model")
                if cluster.round:
                    return Broken(CONVERGENCE, f"cluster {cluster.id} is in a round")
        if subjects := self._simulation.coordinator.core.sums.generations:
            return Broken(CONVERGENCE, f"the masked sum {min(subjects)} is still open")
        return None

    def _on_finding(self, event: Event) -> None:
        number, about = event["finding"], (event["device"], event["kind"], event["column"])
        if event["device"] is None:  # Each cluster may have its own, and so may the whole fleet.
            about = (("cluster", event["cluster"]), *about[1:])
        if event["state"] == "closed":
            if self._open.pop(number, None) != about:
                raise Broken(FINDINGS, f"finding {number} closed, and was not open")
        elif number in self._open or (about in self._open.values() and about[1] != "deviates"):
            raise Broken(FINDINGS, f"{about} is open already")  # A column may deviate in two ways.
        else:
            self._open[number] = about
            self.findings += 1

    def _on_aggregation(self, event: Event) -> None:
        fleet = self._simulation.coordinator.core.fleet
        target = (fleet.state.epoch, event["cluster"]) if event["version"] else None
        for part in event["contributions"]:
            name, first, last = part["device"], part["first"], part["last"]
            what = f"samples {first} to {last} of {name}"
            if not (offer := self._offers.get((name, first, last, part["count"], target))):
                raise Broken(SAME_CLUSTER, f"{what} were not offered to {target}")
            stream, ahead, base = offer
            first, last = first + ahead, last + ahead
            if target and base < self._rolled_back.get(target, 0):
                raise Broken(SAME_CLUSTER, f"{what} were trained before a rollback")
            if name in fleet.records(QUARANTINED):
                raise Broken(QUARANTINE, f"{what} have counted")
            ranges = self._counted[name, stream]
            if any(first <= end and start <= last for start, end in ranges):
                raise Broken(ONCE, f"{what} overlap what has counted")
            ranges.append((first, last))


def _check_failures(who: str, failed: Tally) -> None:
    if errors := failed.counts.keys() - {Mishap.__name__}:
        raise Broken(NO_FAILURE, f"{who} met {min(errors)}")


def _wire(version: m.Version) -> bytes:
    """What all copies of it have in common, as a device holds them after decoding. The other fields
    follow the cluster's size when a copy is sent."""
    held = codec.decode(codec.encode(version), m.Version)
    return codec.encode(held.model_copy(update={"members": 0, "foreign_scaling": None}))
