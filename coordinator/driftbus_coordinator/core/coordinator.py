"""The coordinator without I/O: messages and clock ticks go in, effects come out.

Each message, and each part of a tick, is one step. A step that fails in an unforeseen way is taken
back whole, as if its message had been lost, and the rest of the fleet goes on.
"""

import logging
import re
import traceback
from collections.abc import Callable, Sequence
from typing import Any, cast

from driftbus_coordinator.core import checks
from driftbus_coordinator.core.clock_setting import ClockSetting
from driftbus_coordinator.core.daily_errors import take_errors
from driftbus_coordinator.core.effects import Effects
from driftbus_coordinator.core.evidence_fetches import EvidenceFetches
from driftbus_coordinator.core.findings import Findings
from driftbus_coordinator.core.fleet import Fleet
from driftbus_coordinator.core.fleet_normal import FleetNormal
from driftbus_coordinator.core.fleet_scaling import FleetScaling
from driftbus_coordinator.core.lifecycle import Lifecycle
from driftbus_coordinator.core.masked_rounds import MaskedRounds
from driftbus_coordinator.core.masked_sums import MaskedSums
from driftbus_coordinator.core.membership import FleetMembership
from driftbus_coordinator.core.model_publisher import ModelPublisher
from driftbus_coordinator.core.roster import Roster
from driftbus_coordinator.core.rounds import Rounds
from driftbus_coordinator.core.settings import CoordinatorSettings
from driftbus_coordinator.core.solver import NoisedSolver, Solver
from driftbus_coordinator.core.state import DeviceRecord, FleetState, InitialCluster
from driftbus_coordinator.core.undo import Undo
from driftbus_shared import codec, masks
from driftbus_shared import messages as m
from driftbus_shared.codec import BadMessage
from driftbus_shared.masked_sums import MAX_PART, Subject
from driftbus_shared.model import Model
from driftbus_shared.spec import FleetSpec
from driftbus_shared.tally import Tally
from driftbus_shared.topics import Publication

log = logging.getLogger(__name__)

_BURST_SECONDS = 10
_WITHOUT_MODELS = (m.Heartbeat, m.Health, m.Abstain, m.Drift, m.Stable, m.EvidencePart)
_ID = re.compile(r"[0-9]{1,16}")


class Coordinator:
    """`now` is in seconds, and is what events show as their time. It jumps only by `clock_set`.

    `stopped` is the last time that an earlier run noted in `state`. `random` seeds the recipes of
    masked sums.
    """

    def __init__(
        self,
        spec: FleetSpec,
        settings: CoordinatorSettings,
        state: FleetState,
        now: float,
        initial: Model | None = None,
        clusters: Sequence[InitialCluster] = (),
        stopped: float | None = None,
        random: masks.Random = masks.system_random,
    ) -> None:
        self.fleet = fleet = Fleet(spec, settings, state)
        self.refused = Tally(log, "refused a message")
        self.failed = Tally(log, "took back a step that failed; please report this")
        self._initial, self._random = initial, random
        self._publisher = ModelPublisher(fleet)
        self._largest = checks.largest_message(spec)
        fleet.now = now
        self._clock = ClockSetting(fleet, stopped)
        self._roster = Roster(fleet)
        self.evidence = EvidenceFetches(fleet)
        self._assemble()
        self._rounds.start()
        self._membership.start(clusters)
        self._undo = Undo(state)

    def _assemble(self) -> None:
        """The parts that keep notes of their own on the state. They can start afresh from it."""
        fleet, publisher = self.fleet, self._publisher
        self.lifecycle = Lifecycle(fleet, publisher)
        self.findings = Findings(fleet)
        self.sums = MaskedSums(fleet, self._random)
        if fleet.spec.has_noised_sums:
            self.sums.summations["noised"] = NoisedSolver(fleet, self.sums.news)
        else:
            self.sums.summations["model"] = Solver(fleet, self.sums.news)
        scaling = self._scaling = FleetScaling(fleet, self.sums.news)
        self.sums.summations |= dict.fromkeys(scaling.kinds, scaling)
        self._normal = self.sums.summations["normal"] = FleetNormal(fleet)
        self._rounds = Rounds(fleet, publisher, self.lifecycle)
        if fleet.spec.masks_weights:
            self.sums.summations["weights"] = MaskedRounds(fleet, self.sums.news, self._rounds)
        self._membership = FleetMembership(fleet, publisher, self.lifecycle, self._initial)

    @property
    def subscriptions(self) -> frozenset[str]:
        topics = self.fleet.topics
        return frozenset([f"{topics.root}up/#", topics.library("+")])

    def drain(self) -> Effects:
        effects, self.fleet.effects = self.fleet.effects, Effects()
        self._undo.accept(effects)  # The operator's changes are made outside any step.
        return effects

    def disconnected(self, now: float) -> None:
        """The broker is lost, until `connected`. It may be said more than once."""
        self.fleet.now = now
        self._step("the loss of the broker", self._roster.begin_outage)

    def connected(self, now: float) -> None:
        """The broker may have lost its retained messages, or brought back old ones."""
        fleet = self.fleet
        fleet.now = now
        self._step("the return of the broker", self._roster.end_outage)
        fleet.publish_spec()
        fleet.publish_catalog()
        for cluster in fleet.state.clusters.values():
            fleet.publish_model(cluster)
            self._publisher.publish(cluster)

    def clock_set(self, now: float, seconds: float) -> None:
        """The clock has jumped by `seconds`, and shows `now`. No time has passed in that jump."""
        self.fleet.now = now
        self._clock.follow(seconds)
        self._roster.clock_set(seconds)
        self._publisher.clock_set(seconds)
        self.sums.clock_set(seconds)
        self.findings = Findings(self.fleet)  # As after a restart, it polls peers again.
        self._undo.accept(self.fleet.effects)

    def tick(self, now: float) -> None:
        self.fleet.now = now
        self._step("the roll call", self._roster.tick)
        self._step("the findings", self.findings.tick)
        clusters = self.fleet.state.clusters
        for cluster in [c for c in clusters.values() if c.round or c.requested <= now]:
            if cluster.id in self.fleet.state.clusters:  # Closing a round may merge another away.
                self._step(f"a round of cluster {cluster.id}", self._rounds.advance, cluster)
        self._step("the fleet's size", self._scaling.announce_size)
        for subject in self.sums.subjects():
            self._step(f"the masked sum {subject}", self.sums.advance, subject)
        self._step("the library", self._publisher.refresh)

    def receive(self, publication: Publication, now: float) -> None:
        self.fleet.now = now
        self._step(publication.topic, self._receive, publication)

    def _step(self, what: str, action: Callable[..., None], *arguments: Any) -> None:
        fleet = self.fleet
        before, fleet.effects = fleet.effects, Effects()
        try:
            action(*arguments)
        except Exception as error:
            self.failed.add(type(error).__name__, f"{what[:200]!a}\n{traceback.format_exc()}")
            self._undo.restore()
            self._assemble()
            before.clusters.update(fleet.state.clusters)  # The id of a round that ended is used up.
        else:
            if fleet.effects.changes_state:
                self._undo.accept(fleet.effects)
            before.add(fleet.effects)
        finally:
            fleet.effects = before

    def _receive(self, publication: Publication) -> None:
        fleet = self.fleet
        try:
            match fleet.topics.split(publication.topic):
                case ["up", _, "doctor"]:
                    pass  # The device is testing its way to the broker.
                case ["up", *_] if publication.retain:
                    raise BadMessage("retained", "a device's message is only good when it is new")
                case ["up", name, _]:
                    self._admit(name, self._read(name, publication))
                case ["library", cluster]:
                    self._sweep(cluster, publication)
                case _:
                    raise BadMessage("misaddressed", "it is not for the coordinator")
        except BadMessage as bad:
            self.refused.add(bad.reason, f"{publication.topic[:200]!a}: {bad.detail}")

    def _read(self, name: str, publication: Publication) -> m.Up:
        """A device over its rate limit gets no answer, so it repeats what matters."""
        fleet, rate = self.fleet, self.fleet.settings.messages_per_second
        device = fleet.state.devices.get(name)
        if device and not device.messages.take(fleet.now, rate, _BURST_SECONDS * rate):
            raise BadMessage("busy", f"over {rate:g} messages a second (messages_per_second)")
        kind = codec.kind_on(fleet.topics, publication.topic)
        largest = self._largest + MAX_PART * (kind is m.Part)
        try:
            return cast(m.Up, codec.decode(publication.payload, kind, largest))
        except codec.OtherProtocol as other:
            self._roster.heard_in_other_protocol(name, other.version, leaving=kind is m.Offline)
            raise

    def _admit(self, name: str, message: m.Up) -> None:
        fleet = self.fleet
        if isinstance(message, m.Hello):
            admitted = self._roster.admit(name, message)
            self._membership.on_hello(admitted, message, self.findings.open_on(admitted))
            self.sums.on_hello(admitted)
            self._scaling.announce_size()
            return
        device = fleet.state.devices.get(name)
        known = device is not None and device.boot == message.boot
        if isinstance(message, m.Offline):  # A will is written before the epoch is known.
            if device and known:
                self._roster.set_online(device, False)
            return
        if device is None or not known or message.epoch != fleet.state.epoch:
            detail = "the device has not said hello since it or the store changed"
            # Each of its messages gets this answer, so on a slow line the detail would pile up.
            fleet.reply(name, message, m.Refusal, reason="stranger", detail="")
            raise BadMessage("stranger", detail)
        self._roster.heard(device)
        if fleet.behind(device) and not isinstance(message, _WITHOUT_MODELS):
            fleet.refuse_as_behind(device, message)
            return
        if problem := checks.problem(fleet.spec, message):
            refused = fleet.refuse(name, message, "invalid", problem)
            if isinstance(message, m.Update):
                self._rounds.excuse(device, message)
            raise refused
        self._handle(device, message)

    def _sweep(self, cluster: str, publication: Publication) -> None:
        """Clear a dead cluster's model, which a crashed broker or an earlier store left behind."""
        stale = publication.retain and publication.payload and _ID.fullmatch(cluster)
        if stale and int(cluster) not in self.fleet.state.clusters:
            self.fleet.clear_retained(int(cluster))

    def _handle(self, device: DeviceRecord, message: m.Up) -> None:
        match message:
            case m.Update():
                self._rounds.on_update(device, message)
            case m.Request():
                self._rounds.on_request(device, message)
            case m.Abstain():
                self._rounds.on_abstain(device, message)
            case m.Heartbeat():
                self._rounds.on_heartbeat(device, message)
                self._membership.on_heartbeat(device, message)
                self.findings.numbers.repair(device, message.numbers or 0)
                self.findings.verdicts.send(device, message.verdicts)
                self._normal.send(device, message.fleet_normal)
            case m.Health():
                self.findings.on_report(device, message)
                self.findings.verdicts.send(device, message.verdicts)
                self._normal.send(device, message.fleet_normal)
            case m.News():
                self.sums.on_news(device, message)
                if self.fleet.spec.masks_weights and device.cluster is not None:
                    self.sums.hurry(Subject("weights", device.cluster))
            case m.Part():
                self.sums.on_part(device, message)
            case m.Reveal():
                self.sums.on_reveal(device, message)
            case m.Decline():
                self.sums.on_decline(device, message)
            case m.EvidencePart():
                self.evidence.on_part(device, message)
            case m.Errors() if self._clock.in_doubt:
                detail = "the coordinator's clock has just been set, so errors cannot be dated yet"
                raise self.fleet.refuse(device.name, message, "busy", detail)
            case m.Errors():
                take_errors(self.fleet, device, message)
            case m.Fetch():
                self._membership.on_fetch(device, message)
            case m.FetchShared():
                self.fleet.send_shared(device, message.cluster)
            case m.Drift():
                self._membership.on_drift(device, message)
            case m.Stable():
                self._membership.on_stable(device, message)
            case m.Join():
                self._membership.on_join(device, message)
            case m.Found():
                self._membership.on_found(device, message)
