"""Each cluster's rounds: requested, opened, answered, closed. No cluster waits for another.

`member_state.py` says which members a round waits for, and what becomes of a late update.
"""

import logging
import math
from collections.abc import Iterator

import numpy as np

from driftbus_coordinator.aggregation.aggregators import load_aggregator
from driftbus_coordinator.aggregation.combine import combine
from driftbus_coordinator.aggregation.pending_update import PendingUpdate
from driftbus_coordinator.core import contributions
from driftbus_coordinator.core.checks import version_problem
from driftbus_coordinator.core.expected_loss import track_loss
from driftbus_coordinator.core.fleet import Fleet
from driftbus_coordinator.core.lifecycle import Lifecycle
from driftbus_coordinator.core.model_publisher import ModelPublisher
from driftbus_coordinator.core.state import Cluster, DeviceRecord, Round
from driftbus_shared import messages as m
from driftbus_shared.member_state import MemberEvent, MemberState, timed
from driftbus_shared.model import Model
from driftbus_shared.tally import Tally

log = logging.getLogger(__name__)

_CALLS = 5


def overdue(fleet: Fleet, round: Round) -> bool:
    return fleet.now >= round.opened + fleet.spec.rounds.deadline


class Rounds:
    def __init__(self, fleet: Fleet, publisher: ModelPublisher, lifecycle: Lifecycle) -> None:
        self._fleet = fleet
        self._publisher = publisher
        self._lifecycle = lifecycle
        settings = fleet.settings
        self._aggregate = load_aggregator(settings.aggregator, settings.aggregator_options)
        self._void = Tally(log, "a round is void")

    def start(self) -> None:
        """Skip the id of any round that was open, as members would repeat their answers to it.

        A round's id is stored when it ends. That spares each round a second wait for the disk.
        """
        for cluster in self._fleet.state.clusters.values():
            cluster.rounds += 1
            self._fleet.effects.clusters.add(cluster.id)

    # What members say

    def on_request(self, device: DeviceRecord, request: m.Request) -> None:
        fleet, name = self._fleet, device.name
        cluster = fleet.resolve(device.cluster)
        if cluster is None or cluster.id != request.cluster:
            return
        if request.version < cluster.version:
            fleet.name_version(device, request, cluster)
        elif fleet.quarantined(name):
            return
        elif cluster.round is None:
            cluster.requested = fleet.now
            self.advance(cluster)
        elif name not in cluster.round.silent and name not in cluster.updates:
            if not device.slow:
                cluster.round.silent.add(name)
            fleet.send(name, self._call(cluster, cluster.round))

    def on_update(self, device: DeviceRecord, update: m.Update) -> None:
        fleet = self._fleet
        cluster = fleet.resolve(device.cluster)
        if cluster is None:
            self._receipt(device, update.seq, False, "the device is in no cluster")
            return
        held = cluster.updates.get(device.name)
        if held and (held.boot, held.seq) == (update.boot, update.seq):
            return
        if device.spent == update.span.last + 1 and not self._is_open(cluster, update.round):
            self._receipt(device, update.seq, True)
            return
        if cluster.id == update.cluster:
            self._answered(device, cluster, update.round)
        device.note(MemberEvent.REPORTED_LEARNING)
        if why := contributions.objection(fleet, cluster, device, update):
            self._turn_down(device, PendingUpdate.of(fleet.spec, update), why)
        else:
            pending = contributions.for_next_version(fleet.spec, cluster, update)
            cluster.updates[device.name] = pending
            if device.slow or not self._is_open(cluster, update.round):
                self._keep(device, cluster, pending)
        self.advance(cluster)

    def on_abstain(self, device: DeviceRecord, abstain: m.Abstain) -> None:
        idle = MemberEvent.REPORTED_IDLE if abstain.idle else MemberEvent.REPORTED_LEARNING
        cluster = self._fleet.resolve(device.cluster)
        if cluster and cluster.id == abstain.cluster:
            self._answered(device, cluster, abstain.round)
            device.note(idle)
            self.advance(cluster)
        else:
            device.note(idle)
        if device.slow and (cluster := self._fleet.resolve(device.cluster)):
            self._receipt(device, abstain.seq, False, patience=cluster.patience.seconds)

    def excuse(self, device: DeviceRecord, answer: m.Update) -> None:
        """The device's answer to this round is unusable."""
        cluster = self._fleet.resolve(device.cluster)
        if cluster and cluster.id == answer.cluster:
            self._answered(device, cluster, answer.round)
            self.advance(cluster)

    def on_heartbeat(self, device: DeviceRecord, beat: m.Heartbeat) -> None:
        """Say what became of the update whose receipt the device is waiting for."""
        if beat.offered is None:
            return
        cluster = self._fleet.resolve(device.cluster)
        held = cluster.updates.get(device.name) if cluster else None
        if cluster and held and (held.boot, held.seq) == (beat.boot, beat.offered):
            self._keep(device, cluster, held)
        else:
            self._receipt(device, beat.offered, False, "it is not waiting here")

    # The course of a round

    def advance(self, cluster: Cluster) -> None:
        fleet, round, timing = self._fleet, cluster.round, self._fleet.spec.rounds
        if round is None:
            if fleet.now >= max(cluster.requested, cluster.last_round + timing.min_interval):
                self._open(cluster)
        elif not round.silent or overdue(fleet, round) or self._only_slow_left(cluster, round):
            self._close(cluster, round)
        elif fleet.now >= round.called + timing.deadline / _CALLS:
            round.called = fleet.now
            for name in sorted(round.silent):
                fleet.send(name, self._call(cluster, round))

    def _only_slow_left(self, cluster: Cluster, round: Round) -> bool:
        """Whether the silent have let a second call pass too. They lose nothing by being late."""
        fleet = self._fleet
        called_twice = round.opened + 2 * fleet.spec.rounds.deadline / _CALLS
        return fleet.now >= max(cluster.patience.until(round.id), called_twice)

    def _is_open(self, cluster: Cluster, round_id: int) -> bool:
        return cluster.round is not None and cluster.round.id == round_id

    def _call(self, cluster: Cluster, round: Round) -> m.Collect:
        epoch = self._fleet.state.epoch
        return m.Collect(epoch=epoch, cluster=cluster.id, round=round.id, base=cluster.version)

    def _awaited(self, cluster: Cluster) -> Iterator[DeviceRecord]:
        fleet = self._fleet
        members = (fleet.state.devices[name] for name in cluster.members)
        return (
            d
            for d in members
            if d.attendance.awaited
            and d.reachable
            and not (fleet.quarantined(d.name) or fleet.behind(d))
        )

    def _learning(self, cluster: Cluster) -> Iterator[DeviceRecord]:
        return (d for d in self._awaited(cluster) if d.attendance is not MemberState.IDLE)

    def _open(self, cluster: Cluster) -> None:
        fleet, awaited = self._fleet, list(self._awaited(cluster))
        for device in awaited:  # However fast the rounds are, they cost a member nothing.
            device.messages.used -= 2
        cluster.rounds += 1
        cluster.requested = math.inf
        silent = {device.name for device in awaited}
        kept, cluster.kept = cluster.kept, {}
        cluster.round = Round(cluster.rounds, fleet.now, fleet.now, silent, kept)
        cluster.patience.open(cluster.rounds, fleet.now, fleet.spec.rounds.deadline, len(silent))
        fleet.publish(
            fleet.topics.cluster(cluster.id, "collect"), self._call(cluster, cluster.round)
        )

    def _answered(self, device: DeviceRecord, cluster: Cluster, round_id: int) -> None:
        now, round = self._fleet.now, cluster.round
        if round and round.id == round_id and device.name in round.silent:
            round.silent.remove(device.name)
            cluster.patience.count_answer(round.id, round.opened, now, len(round.silent))
        device.note(timed(now, cluster.patience.until(round_id)))

    def _keep(self, device: DeviceRecord, cluster: Cluster, update: PendingUpdate) -> None:
        """Late work waits for the next round, and gets its own if nobody is about to ask."""
        fleet = self._fleet
        if cluster.round is None and update.state is MemberState.AWAITS_VERSION:
            busy = any(member is not device for member in self._learning(cluster))
            wait = m.LATE_HEARTBEATS * fleet.spec.rounds.heartbeat if busy else 0.0
            cluster.requested = min(cluster.requested, fleet.now + wait)
        update.state = update.state.after(MemberEvent.UPDATE_KEPT)
        self._receipt(device, update.seq, False, patience=cluster.patience.seconds)

    def _close(self, cluster: Cluster, round: Round) -> None:
        fleet, devices = self._fleet, self._fleet.state.devices
        offered = dict(sorted(round.updates.items()))
        cluster.round, cluster.last_round = None, fleet.now
        fleet.effects.clusters.add(cluster.id)
        for name in round.silent:
            devices[name].note(MemberEvent.MISSED_ROUND)
        updates = {name: u for name, u in offered.items() if not fleet.quarantined(name)}
        for name in sorted(offered.keys() - updates.keys()):
            self._turn_down(devices[name], offered[name], contributions.QUARANTINED)
        # Clipping needs a majority to compare with. Without a quorum, one device could call rounds
        # before the others have enough samples, and make every version alone.
        if updates and 2 * len(updates) >= self._at_work(cluster, updates):
            self._make_version(cluster, round, updates)
            return
        for name, update in updates.items():
            if update.state is MemberState.AWAITS_RECEIPT:
                cluster.kept[name] = update
                cluster.requested = fleet.now + fleet.spec.rounds.retry
            else:
                self._turn_down(devices[name], update, "too few members took part")

    def _at_work(self, cluster: Cluster, updates: dict[str, PendingUpdate]) -> int:
        others = (d for d in self._learning(cluster) if d.name not in updates)
        return len(updates) + sum(self._fleet.lately(d.contributed) for d in others)

    def _make_version(
        self, cluster: Cluster, round: Round, updates: dict[str, PendingUpdate]
    ) -> None:
        fleet, devices = self._fleet, self._fleet.state.devices
        counts: list[float] = [fleet.believed(update.count) for update in updates.values()]
        model = self.combined(cluster, list(updates.values()), counts)
        if problem := self.unusable(cluster, round.id, model):
            for name, update in updates.items():
                self._turn_down(
                    devices[name], update, f"the round gave an unusable model: {problem}"
                )
            return
        self.publish(cluster, model, updates, round.id, round.opened)

    def unusable(self, cluster: Cluster, round_id: int, model: Model) -> str | None:
        if problem := version_problem(self._fleet.spec, model):
            self._void.add("unusable", f"cluster {cluster.id}, round {round_id}: {problem}")
        return problem

    def publish(
        self,
        cluster: Cluster,
        model: Model,
        updates: dict[str, PendingUpdate],
        round_id: int,
        opened: float,
    ) -> None:
        fleet, devices = self._fleet, self._fleet.state.devices
        track_loss(fleet, cluster, updates.values())
        fleet.add_version(cluster, model, "round", updates)
        for name, update in updates.items():
            if update.state is MemberState.AWAITS_RECEIPT:
                self._receipt(devices[name], update.seq, True, boot=update.boot)
        fleet.announce(cluster, updates, round=round_id, seconds=float(f"{fleet.now - opened:.4f}"))
        self._lifecycle.on_round(cluster, updates)
        self._publisher.refresh()

    def combined(
        self, cluster: Cluster, updates: list[PendingUpdate], counts: list[float]
    ) -> Model:
        fleet = self._fleet
        aggregate, clip = self._aggregate, fleet.settings.clip
        followed = fleet.followed_scaling(cluster)
        with np.errstate(all="ignore"):
            return combine(fleet.spec, cluster.model, followed, updates, counts, aggregate, clip)

    # Answers

    def _turn_down(self, device: DeviceRecord, update: PendingUpdate, why: str) -> None:
        if why == contributions.QUARANTINED:
            self._fleet.spend(device, update.last + 1)
        self._receipt(device, update.seq, False, why, boot=update.boot)

    def _receipt(
        self,
        device: DeviceRecord,
        seq: int,
        counted: bool,
        detail: str = "",
        *,
        boot: int | None = None,
        patience: float | None = None,
    ) -> None:
        receipt = m.Receipt(
            epoch=self._fleet.state.epoch,
            boot=(device.boot or 0) if boot is None else boot,
            seq=seq,
            counted=counted,
            spent=device.spent,
            detail=detail,
            patience=patience,
        )
        self._fleet.send(device.name, receipt)
