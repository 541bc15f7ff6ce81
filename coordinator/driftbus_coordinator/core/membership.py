"""Which cluster each device is in. Every move that a device makes is in this file.

A device numbers its messages within a boot. A move takes effect only if it is newer than the last
one applied, and every move is answered with where the device stands now. So moves may be lost,
repeated or overtaken, and both sides still agree in the end.
"""

from collections.abc import Sequence

from driftbus_coordinator.core.contributions import QUARANTINED
from driftbus_coordinator.core.fleet import Fleet
from driftbus_coordinator.core.lifecycle import Lifecycle
from driftbus_coordinator.core.model_publisher import ModelPublisher
from driftbus_coordinator.core.records import BLANK, BlankCluster
from driftbus_coordinator.core.state import Cluster, DeviceRecord, InitialCluster
from driftbus_shared import messages as m
from driftbus_shared.findings import Finding
from driftbus_shared.masked_sums import MIN_MEMBERS
from driftbus_shared.model import Model
from driftbus_shared.spec import Scaling

_REPORTS_KEPT = 64
_ARRIVALS_KEPT = 8
_HOUR = 3600.0
_ALIKE_RATES, _ALIKE_SHARE = 0.15, 1 / 3
"""Two devices look alike if no model's error rate on them differs by more than the first, which is
about three standard errors on a founder's samples. In regression it is this share of the loss."""


class FleetMembership:
    def __init__(
        self, fleet: Fleet, publisher: ModelPublisher, lifecycle: Lifecycle, initial: Model | None
    ) -> None:
        self._fleet = fleet
        self._publisher = publisher
        self._lifecycle = lifecycle
        self._initial = initial

    def start(self, clusters: Sequence[InitialCluster]) -> None:
        """An empty fleet starts with `clusters`, or else with its initial model as cluster 1.

        Without masked weights, the members of a blank cluster can found one from their own models.
        """
        fleet = self._fleet
        for id in [] if fleet.spec.masks_weights else list(fleet.records(BLANK)):
            self._lifecycle.prune(fleet.state.clusters[int(id)])
        if not fleet.spec.has_clusters or fleet.state.next_cluster > 1:
            return
        if self._initial and not clusters:
            clusters = [InitialCluster(self._initial)]
        for model, loss, samples, version, shared in clusters:
            if shared and fleet.spec.has_shared_models:  # The next cluster takes it over.
                fleet.set_shared(0, shared, shared.labels)
            if model is None:
                continue
            cluster = fleet.add_cluster(model, loss)
            cluster.samples, cluster.version = samples, version - 1
            why = self._why(None, m.Reason(test="initial model"))
            fleet.event("founded", device=None, cluster=cluster.id, **why)
            fleet.add_version(cluster, model, "initial", {})
            fleet.announce(cluster, {})

    def on_hello(self, device: DeviceRecord, hello: m.Hello, findings: list[Finding]) -> None:
        fleet, state = self._fleet, self._fleet.state
        newcomer = device.stream is None
        device.on_the_way.clear()  # It may have lost its connection.
        device.withholding = bool(hello.withholding)
        if hello.boot != device.boot:
            cluster = fleet.resolve(hello.cluster) if hello.epoch == state.epoch else None
            test, before, why_left = "resumed", device.cluster, "looking"
            if self._initial and (newcomer or hello.epoch == 0) and list(state.clusters) == [1]:
                cluster, test = None if hello.withholding else state.clusters[1], "initial model"
            if hello.stream != (device.origin or device.stream):
                fleet.place(device, None)
                device.stream, device.origin, device.spent, device.rows = hello.stream, None, 0, 0
                device.arrivals, device.scored, why_left = (), 0, "afresh"
            device.boot, device.moved = hello.boot, hello.seq
            device.founded, device.reports = 0, []
            self._move(device, cluster, None, m.Reason(test=test))
            self._note_leaving(device, before, None, why_left)
        if hello.rewind and self._is_new(device, hello):
            self._rewind(device, hello.rewind)
        if fleet.behind(device):
            fleet.refuse_as_behind(device, hello)
            return
        alone = hello.epoch == 0 and not fleet.spec.policy.traits.shares
        initial = self._initial if alone else None
        scored = device.scored or None
        self._assign(device, hello, welcome=True, initial=initial, findings=findings, scored=scored)

    def _rewind(self, device: DeviceRecord, rewind: m.Rewind) -> None:
        """The device's indices now stand for other samples, so it is on a stream of its own.

        If work has counted since the device heard of `spent`, that may be of the new samples.
        The mark then stays, and the answer shows the device whether to ask again. An update of an
        earlier run that still waits here is dropped, or it would move the mark back up.
        """
        cluster = self._fleet.resolve(device.cluster)
        if cluster and (held := cluster.updates.get(device.name)) and held.boot != device.boot:
            del cluster.updates[device.name]
        reached = max(device.spent, device.rows)
        device.origin, device.stream = device.origin or device.stream, device.boot
        device.rows = rewind.index
        if device.spent == rewind.spent:
            device.spent = min(device.spent, rewind.index)
        if reached > rewind.index:
            self._fleet.event("rewound", device=device.name, index=rewind.index, reached=reached)

    def on_heartbeat(self, device: DeviceRecord, beat: m.Heartbeat) -> None:
        """Send again whatever the heartbeat shows to have been lost.

        The broker confirms a heartbeat behind what it was already sending to the device. So a large
        message has arrived or is lost once a heartbeat that came after it has been confirmed.
        """
        fleet = self._fleet
        device.on_the_way = {
            key: True
            for key, followed in device.on_the_way.items()
            if beat.congested or not followed
        }
        run = device.rejected_run + max(beat.rejected - device.rejected, 0)
        device.rejected_run = run if beat.rows == device.rows else 0
        device.rows, device.rejected = beat.rows, beat.rejected
        device.borrowed, device.failed = beat.borrowed, beat.failed or 0
        device.withholding = bool(beat.withholding)
        if beat.loss is not None:  # A restarted agent has none for a while.
            device.loss = beat.loss
        cluster = fleet.state.clusters.get(device.cluster or 0)
        learns_alone = fleet.spec.masks_weights and cluster and len(cluster.members) < MIN_MEMBERS
        uncounted = None if learns_alone else beat.uncounted
        device.uncounted_since = uncounted and round(fleet.now - uncounted, 3)
        if fleet.quarantined(device.name):
            fleet.spend(device, beat.rows)
            if fleet.spec.has_shared_models:  # It forgets its labels, which a later sum would have.
                fleet.reply(device.name, beat, m.Refusal, reason="quarantined", detail=QUARANTINED)
        cluster = fleet.resolve(device.cluster)
        if beat.catalog < fleet.state.serial:
            fleet.send_large(device, fleet.catalog(), fleet.state.serial)
        if fleet.behind(device):
            fleet.resend_spec(device)
        elif beat.cluster != device.cluster:
            if beat.seq > device.moved:
                fleet.reply(device.name, beat, m.Refusal, reason="stranger", detail="wrong cluster")
        elif cluster and (beat.version or 0) < cluster.version:
            fleet.name_version(device, beat, cluster)

    def on_fetch(self, device: DeviceRecord, fetch: m.Fetch) -> None:
        fleet, held = self._fleet, dict(fetch.held)
        wanted = [c for c in fleet.state.clusters.values() if fetch.only in (None, c.id)]
        versions = tuple((cluster.id, cluster.version) for cluster in wanted)
        catalog = fleet.catalog(for_founder=fetch.only is None)
        fleet.reply(device.name, fetch, m.Listing, catalog=catalog, versions=versions)
        for cluster in wanted:
            if held.get(cluster.id, -1) < cluster.version:
                device.messages.used += 1
                fleet.send(device.name, fleet.current(cluster))

    def on_drift(self, device: DeviceRecord, drift: m.Drift) -> None:
        if self._is_new(device, drift):
            self._mirror(
                device, drift, cluster=device.cluster if drift.seq > device.moved else None
            )
            if self._takes_effect(device, drift):
                self._fleet.place(device, None)
        self._fleet.reply(device.name, drift, m.Ack)

    def on_stable(self, device: DeviceRecord, stable: m.Stable) -> None:
        if self._is_new(device, stable):
            self._mirror(device, stable)
        self._fleet.reply(device.name, stable, m.Ack)

    def on_join(self, device: DeviceRecord, join: m.Join) -> None:
        if self._takes_effect(device, join):
            before = device.cluster
            self._move(device, self._fleet.resolve(join.cluster), join, join.reason)
            self._note_leaving(device, before, join, "looking")
        self._assign(device, join)

    def on_found(self, device: DeviceRecord, found: m.Found) -> None:
        """Founding is serialised: it needs a test of every cluster that is live at this moment."""
        fleet = self._fleet
        untested = tuple(sorted(fleet.state.clusters.keys() - set(found.tested)))
        in_order = found.seq > device.moved and not untested and found.span.first >= device.spent
        limit = fleet.settings.foundings_per_hour
        if fleet.quarantined(device.name) and not fleet.state.clusters:
            raise fleet.refuse(device.name, found, "busy", QUARANTINED)
        if in_order and not device.foundings.take(fleet.now, limit / _HOUR, limit):
            detail = f"a device may found {limit:g} clusters an hour (foundings_per_hour)"
            raise fleet.refuse(device.name, found, "busy", detail)
        if self._takes_effect(device, found):
            before = device.cluster
            fleet.place(device, None)
            if in_order:
                self._found(device, found)
            self._note_leaving(device, before, found, "looking")
        self._assign(device, found, untested=untested if device.cluster is None else ())

    def _found(self, device: DeviceRecord, found: m.Found) -> None:
        fleet = self._fleet
        quarantined = fleet.quarantined(device.name)
        losses = {str(score.cluster): score.loss for score in found.scores or ()}
        if alike := self._blank_like(losses):
            device.foundings.used -= 1
            self._move(device, alike, found, found.reason)
            return
        if quarantined or not self._lifecycle.make_room():
            device.foundings.used -= 1
            best = fleet.resolve(found.best) or next(iter(fleet.state.clusters.values()))
            test = "quarantine" if quarantined else "cluster limit"
            reason = m.Reason(test=test, values=found.reason.values)
            self._move(device, best, found, reason)
            return
        model, spans = found.model, {device.name: found.span}
        cluster = fleet.add_cluster(model, found.loss)
        if fleet.spec.masks_weights:
            model, spans = Model(weights=model.weights, scaling=self._blank_scaling(model)), {}
            fleet.put(BLANK, str(cluster.id), BlankCluster(losses=losses))
        device.founded = found.seq
        fleet.place(device, cluster)
        self._record_arrival(device, cluster, found.index)
        why = self._why(found, found.reason)
        fleet.event("founded", device=device.name, cluster=cluster.id, **why)
        fleet.add_version(cluster, model, "founding", spans)
        fleet.announce(cluster, spans)
        self._publisher.publish(cluster)

    def _blank_scaling(self, blank: Model) -> Scaling:
        """The fleet's, or failing that the oldest cluster's."""
        fleet = self._fleet
        if fleet.spec.model.scaling != "auto":
            return blank.scaling
        return fleet.scaling or next(iter(fleet.state.clusters.values())).model.scaling

    def _blank_like(self, losses: dict[str, float]) -> Cluster | None:
        """The blank cluster on whose founder the trained models erred most nearly as much."""
        fleet, gaps = self._fleet, []
        regression = fleet.spec.data.task == "regression"
        for id, blank in fleet.records(BLANK).items():
            pairs = [(loss, losses[c]) for c, loss in blank["losses"].items() if c in losses]
            each = (
                abs(a - b) / (_ALIKE_SHARE * max(a, b) if regression else _ALIKE_RATES)
                for a, b in pairs
                if a != b
            )
            gaps.append((max(each, default=0.0), int(id)))
        return fleet.state.clusters[min(gaps)[1]] if gaps and min(gaps)[0] <= 1 else None

    def _move(
        self, device: DeviceRecord, to: Cluster | None, report: m.Report | None, reason: m.Reason
    ) -> None:
        arrives = to is not None and to.id != device.cluster
        self._fleet.place(device, to)
        if to:
            self._record_arrival(device, to, report.index if report else device.rows)
        if arrives:
            why = self._why(report, reason)
            self._fleet.event("joined", device=device.name, cluster=device.cluster, **why)

    def _note_leaving(
        self, device: DeviceRecord, before: int | None, report: m.Report | None, test: str
    ) -> None:
        """A device may end in no cluster without an alarm that was heard here."""
        if before is not None and device.cluster is None:
            why = self._why(report, m.Reason(test=test))
            self._fleet.event("left", device=device.name, cluster=before, **why)

    def _record_arrival(self, device: DeviceRecord, cluster: Cluster, index: int) -> None:
        """Those at later indices are of samples that a rewind has undone."""
        earlier = tuple(arrival for arrival in device.arrivals if arrival[1] <= index)
        if not earlier or self._fleet.resolve(earlier[-1][0]) is not cluster:
            earlier += ((cluster.id, index),)
        device.arrivals = earlier[-_ARRIVALS_KEPT:]

    def _assign(self, device: DeviceRecord, question: m.Up, **fields: object) -> None:
        fleet = self._fleet
        cluster = fleet.resolve(device.cluster)
        fleet.reply(
            device.name,
            question,
            m.Assignment,
            catalog=fleet.catalog(),
            current=fleet.current(cluster) if cluster else None,
            founded=question.seq == device.founded,
            spent=device.spent,
            rows=device.rows,
            **fields,
        )

    def _takes_effect(self, device: DeviceRecord, move: m.Report) -> bool:
        if move.seq <= device.moved:
            return False
        device.moved = move.seq
        return True

    def _is_new(self, device: DeviceRecord, report: m.Up) -> bool:
        full = len(device.reports) == _REPORTS_KEPT
        if report.seq in device.reports or (full and report.seq < device.reports[0]):
            return False
        device.reports = sorted([*device.reports, report.seq])[-_REPORTS_KEPT:]
        self._fleet.effects.devices.add(device.name)
        return True

    def _mirror(self, device: DeviceRecord, report: m.Report, **fields: object) -> None:
        why = self._why(report, report.reason)
        self._fleet.event(report.kind, device=device.name, **fields, **why)

    def _why(self, report: m.Report | None, reason: m.Reason) -> dict[str, object]:
        """The fields of an event that say why and when a device decided. With no `report`, the
        coordinator has, and no data time is known."""
        if report is None:
            return {"index": None, "reason": reason.model_dump()}
        late = report.ago or 0.0
        at = round(self._fleet.now - late, 3) if report.at is None else report.at
        return {"index": report.index, "reason": reason.model_dump(), "at": at, "late": late}
