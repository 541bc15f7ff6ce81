"""The fleet's state, and the few ways to change it and to publish the changes."""

import json
from collections.abc import Mapping
from typing import Any, TypeAlias

from driftbus_coordinator.aggregation.pending_update import PendingUpdate
from driftbus_coordinator.core.effects import Effects, NewVersion
from driftbus_coordinator.core.records import (
    BLANK,
    ENROLMENTS,
    NAMES,
    QUARANTINED,
    ROLLBACKS,
    SCALING,
    SCALING_POOLS,
    SHARED,
    SUM_NEWS,
    UPDATE_LIMITS,
    ClusterName,
    R,
    Rollback,
    SharedRecord,
    Table,
)
from driftbus_coordinator.core.settings import CoordinatorSettings
from driftbus_coordinator.core.state import Cluster, DeviceRecord, FleetState
from driftbus_shared import codec, migration
from driftbus_shared import messages as m
from driftbus_shared.codec import BadMessage
from driftbus_shared.masked_sums import MIN_MEMBERS, Subject
from driftbus_shared.model import Model, for_wire
from driftbus_shared.shared_model import SharedModel
from driftbus_shared.spec import FleetSpec, Scaling
from driftbus_shared.topics import Publication, Topics

_Spans: TypeAlias = Mapping[str, m.Span | PendingUpdate]

_HEARTBEATS_MISSED = 3.5
_ROUNDS_CLAIMED = 2
_VERSIONS_LATE = 256
"""An update counts only if its base is at most this many versions old."""

_FORWARDS = 128
"""A device that comes back after more merges than this finds its cluster by testing them all."""

_MOST_OF_THE_FLEET = 0.8
"""The fleet's scaling describes a cluster that has this share of its devices."""

_SHARED_KEPT = 8
"""A rollback to before the oldest of so many shared models leaves its cluster without one."""


class Fleet:
    def __init__(self, spec: FleetSpec, settings: CoordinatorSettings, state: FleetState) -> None:
        self.spec = spec
        self.settings = settings
        self.state = state
        self.topics = Topics(spec.fleet)
        self.now = 0.0
        self.effects = Effects()
        self.layout = migration.fingerprint(spec.data)
        self.most_samples = _ROUNDS_CLAIMED * spec.rounds.samples
        self._announced = migration.announced(spec)

    def lately(self, time: float) -> bool:
        """Whether a device that was last heard at `time` would still count as online."""
        return self.now - time <= _HEARTBEATS_MISSED * self.spec.rounds.heartbeat

    def believed(self, count: int) -> int:
        """As much of a device's claimed number of samples as one message may weigh."""
        return min(count, self.most_samples)

    def behind(self, device: DeviceRecord) -> bool:
        """Whether it runs another spec. It keeps its place, and takes no part until it follows."""
        return device.layout not in (None, self._announced)

    def quarantined(self, name: str) -> bool:
        """Whether the operator keeps this device's work out of all rounds."""
        return name in self.records(QUARANTINED)

    @property
    def scaling(self) -> Scaling | None:
        """The fleet's, once a sum has given one under the present spec."""
        return self.summed_scaling(0)

    def summed_scaling(self, cluster: int) -> Scaling | None:
        record = self.records(SCALING).get(str(cluster))
        return record.scaling if record and record.layout == self.layout else None

    def followed_scaling(self, cluster: Cluster) -> Scaling | None:
        """Its own, or else the fleet's. Among few devices it has its founder's to begin with."""
        has_founders = len(self.state.clusters) > 1 and self.few_devices()
        return self.summed_scaling(cluster.id) or (None if has_founders else self.scaling)

    def few_devices(self) -> bool:
        """Whether the fleet is too small to hide one. Enrolled devices count before they speak."""
        names = set()
        for known in (self.state.devices, self.records(ENROLMENTS)):
            for name in known:
                if not self.revoked(name):
                    names.add(name)
                if len(names) >= MIN_MEMBERS:
                    return False
        return True

    def revoked(self, name: str | None) -> bool:
        enrolment = self.records(ENROLMENTS).get(name or "")
        return enrolment is not None and enrolment["state"] == "revoked"

    def gone(self, name: str | None) -> bool:
        """Whether this is a device that was revoked or forgotten."""
        return name is not None and (self.revoked(name) or name not in self.state.devices)

    def cluster_name(self, cluster: int | None) -> str | None:
        record = self.records(NAMES).get(str(cluster))
        return record["name"] if record else None

    def shared_model(self, cluster: int) -> SharedModel | None:
        """Until the fleet has a cluster, its shared model is that of cluster 0."""
        record = self.records(SHARED).get(str(cluster))
        return record.current if record else None

    # Publishing

    def publish(self, topic: str, message: m.Message, retain: bool = False) -> None:
        self.effects.publications.append(Publication(topic, codec.encode(message), retain))

    def send(self, device: str, message: m.Message) -> None:
        self.publish(self.topics.down(device, message.kind), message)

    def send_large(self, device: DeviceRecord, message: m.Message, serial: int) -> None:
        """Unless a copy may still be on its way. A device goes on saying that it lacks the message
        until then, and on a slow line a copy for each time would queue up faster than they arrive.
        """
        if (message.kind, serial) not in device.on_the_way:
            device.on_the_way[message.kind, serial] = False
            self.send(device.name, message)

    def reply(self, device: str, to: m.Up, kind: type[m.Reply], **fields: Any) -> None:
        self.send(device, kind(epoch=self.state.epoch, boot=to.boot, seq=to.seq, **fields))

    def refuse(self, device: str, message: m.Up, reason: str, detail: str) -> BadMessage:
        """Answer the device. The caller raises the result, so that the message is counted."""
        self.reply(device, message, m.Refusal, reason=reason, detail=detail)
        return BadMessage(reason, detail)

    def refuse_as_behind(self, device: DeviceRecord, message: m.Up) -> None:
        detail = "the fleet has moved to a spec that this agent does not run"
        self.reply(device.name, message, m.Refusal, reason="behind", detail=detail)
        self.resend_spec(device)

    def event(self, kind: str, /, **fields: Any) -> None:
        for key in ("cluster", "into"):
            if name := self.cluster_name(fields.get(key)):
                fields[f"{key}_name"] = name
        event = {"type": kind, **fields, "id": self.state.next_event, "time": round(self.now, 3)}
        self.state.next_event += 1
        self.effects.events.append(event)
        line = json.dumps(event, allow_nan=False).encode()
        self.effects.publications.append(Publication(self.topics.event(kind), line))

    def catalog(self, *, for_founder: bool = False) -> m.Catalog:
        """Only a founder needs the scaling. Once there are clusters, it first fetches them all."""
        state, shared = self.state, self.records(SHARED).items()
        needed = (for_founder or not state.clusters) and self.spec.model.scaling == "auto"
        return m.Catalog(
            epoch=state.epoch,
            serial=state.serial,
            clusters=tuple(state.clusters),
            merged=tuple(state.merged.items()),
            scaling=self.scaling if needed else None,
            few_devices=self.few_devices() or None,
            shared=tuple((int(id), one.serial) for id, one in shared if one.current) or None,
            names=tuple((int(id), record["name"]) for id, record in self.records(NAMES).items()),
        )

    def current(self, cluster: Cluster) -> m.Version:
        """The version as devices get it. The full-precision weights stay here."""
        weights = for_wire(self.spec, cluster.model.weights)
        rollback = self.records(ROLLBACKS).get(str(cluster.id))
        most = len(cluster.members) >= _MOST_OF_THE_FLEET * len(self.state.devices)
        own = most or self.summed_scaling(cluster.id) or self.few_devices()
        return m.Version(
            epoch=self.state.epoch,
            cluster=cluster.id,
            version=cluster.version,
            model=Model(weights=weights, scaling=cluster.model.scaling),
            loss=cluster.loss,
            members=len(cluster.members),
            foreign_scaling=None if own else True,
            blank=str(cluster.id) in self.records(BLANK) or None,
            rolled_back=rollback["version"] if rollback else None,
            layout=self.layout,
        )

    def publish_spec(self) -> None:
        self.publish(self.topics.spec, m.Spec(epoch=self.state.epoch, spec=self.spec), retain=True)

    def resend_spec(self, device: DeviceRecord) -> None:
        """A device that runs another may have missed the retained one, or got an old one."""
        self.send_large(device, m.Spec(epoch=self.state.epoch, spec=self.spec), self.layout)

    def publish_catalog(self) -> None:
        self.state.serial += 1
        self.effects.catalog = True
        self.publish(self.topics.catalog, self.catalog(), retain=True)

    def publish_model(self, cluster: Cluster) -> None:
        self.publish(self.topics.cluster(cluster.id, "model"), self.current(cluster), retain=True)

    def send_shared(self, device: DeviceRecord, cluster: int) -> None:
        if model := self.shared_model(cluster):
            record = self.records(SHARED)[str(cluster)]
            message = m.SharedVersion(
                epoch=self.state.epoch,
                cluster=cluster,
                serial=record.serial,
                layout=self.layout,
                model=model,
                version=max(record.models[-1][0], 0),
                labels=min(record.labels, 2**53 - 1),
            )
            self.send_large(device, message, record.serial)

    def name_version(self, device: DeviceRecord, to: m.Up, cluster: Cluster) -> None:
        """For a member with an older version. The model may still be on its way, so only its number
        is sent: that arrives after the model, and the member fetches it if it still lacks it."""
        versions = ((cluster.id, cluster.version),)
        self.reply(device.name, to, m.Listing, catalog=self.catalog(), versions=versions)

    def clear_retained(self, cluster: int) -> None:
        for topic in (self.topics.cluster(cluster, "model"), self.topics.library(cluster)):
            self.effects.publications.append(Publication(topic, b"", retain=True))

    # Changing

    def records(self, table: Table[R]) -> Mapping[str, R]:
        """By key. A record is replaced with `put`, and never changed in place."""
        return self.state.records.get(table.kind, {})

    def put(self, table: Table[R], key: str, record: R) -> None:
        """Store a record, in the same transaction as the events that go with it."""
        self.state.records.setdefault(table.kind, {})[key] = record
        self.effects.records.add((table.kind, key))

    def drop(self, table: Table[Any], key: str) -> None:
        if self.state.records.get(table.kind, {}).pop(key, None) is not None:
            self.effects.records.add((table.kind, key))

    def resolve(self, cluster: int | None) -> Cluster | None:
        """The live cluster that this id stands for now."""
        if cluster is None:
            return None
        return self.state.clusters.get(self.state.merged.get(cluster, cluster))

    def place(self, device: DeviceRecord, new: Cluster | None) -> None:
        """Move a device. An update that it has already sent to its old cluster is withdrawn."""
        old = self.resolve(device.cluster)
        self.effects.devices.add(device.name)
        if old is new:
            return
        if old:
            old.members.discard(device.name)
            old.updates.pop(device.name, None)
            if old.round:
                old.round.silent.discard(device.name)
        if new:
            new.members.add(device.name)
        for cluster in filter(None, (old, new)):
            cluster.used = self.now
            self.effects.clusters.add(cluster.id)
        device.cluster, device.contributed = new.id if new else None, self.now

    def spend(self, device: DeviceRecord, index: int) -> None:
        """From now on, none of the device's samples below `index` can count."""
        device.spent = min(max(device.spent, index), 2**53 - 1)
        self.effects.devices.add(device.name)

    def add_cluster(self, model: Model, loss: float | None) -> Cluster:
        """A cluster with no version yet: follow this with `add_version`."""
        state = self.state
        cluster = Cluster(state.next_cluster, -1, model, loss, used=self.now)
        state.clusters[cluster.id] = cluster
        state.next_cluster += 1
        self._pass_on_shared(0, cluster)
        self.publish_catalog()
        return cluster

    def renew_shared_soon(self, name: str) -> None:
        """Each model that this device may have spoiled gets generations as often as a young one."""
        news = self.records(SUM_NEWS).get(name)
        subjects = {*news["samples"], *news["revealed"]} if news else ()
        for key, record in list(self.records(SHARED).items()):
            if f"model/{key}" in subjects:
                self.put(SHARED, key, record.model_copy(update={"labels": 0}))

    def set_shared(self, cluster: int, model: SharedModel | None, labels: int = 0) -> None:
        """The catalog announces it, and each device that serves it fetches it."""
        live, record = self.state.clusters.get(cluster), self.records(SHARED).get(str(cluster))
        version = live.version if live else -1
        earlier = [pair for pair in record.models if pair[0] < version] if record else []
        models = [*earlier, (version, model)][-_SHARED_KEPT:]
        serial = self.state.serial + 1
        record = SharedRecord(serial=serial, layout=self.layout, labels=labels, models=models)
        self.put(SHARED, str(cluster), record)
        self.publish_catalog()

    def add_version(self, cluster: Cluster, model: Model, origin: str, spans: _Spans) -> None:
        """Make `model` the next version. `spans` are the samples behind it, by device."""
        samples = min(sum(span.count for span in spans.values()), 2**53)
        if origin == "rollback":  # Work on the versions that it undoes would bring them back.
            cluster.kept, cluster.scalings = {}, {}
            self.put(ROLLBACKS, str(cluster.id), Rollback(version=cluster.version + 1))
        else:
            cluster.scalings[cluster.version] = cluster.model.scaling
            cluster.scalings.pop(cluster.version - _VERSIONS_LATE, None)
        cluster.version += 1
        cluster.model = model
        cluster.samples += sum(self.believed(span.count) for span in spans.values())
        self.effects.clusters.add(cluster.id)
        self.effects.versions.append(
            NewVersion(cluster.id, cluster.version, self.now, origin, len(spans), samples, model)
        )
        for name, span in spans.items():
            device = self.state.devices[name]
            device.contributed, device.uncounted_since = self.now, None
            if not self.spec.masks_weights:  # A part's samples were spent by its reveal.
                self.spend(device, span.last + 1)
        self.publish_model(cluster)

    def announce(self, cluster: Cluster, spans: _Spans, **fields: Any) -> None:
        """The `aggregation` event for the version that was just added."""
        self.event(
            "aggregation",
            cluster=cluster.id,
            version=cluster.version,
            loss=cluster.loss,
            contributions=[
                {"device": name, "first": span.first, "last": span.last, "count": span.count}
                for name, span in spans.items()
            ],
            members=sorted(cluster.members),
            **fields,
        )

    def remove_cluster(self, cluster: Cluster, into: Cluster | None) -> None:
        state = self.state
        for name in sorted(cluster.members):
            self.place(state.devices[name], into)
        del state.clusters[cluster.id]
        forwards = {**state.merged, cluster.id: cluster.id}
        state.merged = {old: new for old, new in forwards.items() if new != cluster.id}
        if into:
            state.merged |= {old: into.id for old, new in forwards.items() if new == cluster.id}
        state.merged = dict(list(state.merged.items())[-_FORWARDS:])
        self._pass_on_name(cluster, into)
        self._pass_on_shared(cluster.id, into)
        for table in (ROLLBACKS, BLANK, UPDATE_LIMITS):
            self.drop(table, str(cluster.id))
        # An only cluster follows the fleet's scaling.
        for id in (cluster.id, *(state.clusters if len(state.clusters) == 1 else ())):
            self.drop(SCALING, str(id))
            self.drop(SCALING_POOLS, str(Subject("scaling", id)))
            self.drop(SCALING_POOLS, str(Subject("target", id)))
        self.effects.clusters.add(cluster.id)
        self.publish_catalog()
        self.clear_retained(cluster.id)

    def _pass_on_shared(self, cluster: int, into: Cluster | None) -> None:
        """To a cluster that has none. It keeps its serial, so no device fetches it again."""
        gone = self.records(SHARED).get(str(cluster))
        self.drop(SHARED, str(cluster))
        if gone and into and not self.shared_model(into.id):
            models = [(into.version, gone.current)]
            self.put(SHARED, str(into.id), gone.model_copy(update={"models": models}))

    def _pass_on_name(self, cluster: Cluster, into: Cluster | None) -> None:
        """A name survives a merge. Where both have one, the merged cluster has both."""
        gone = self.records(NAMES).get(str(cluster.id))
        self.drop(NAMES, str(cluster.id))
        if gone and into:
            kept = self.records(NAMES).get(str(into.id), gone)
            both = " / ".join(dict.fromkeys(f"{kept['name']} / {gone['name']}".split(" / ")))
            alert = kept["alert"] or gone["alert"]
            self.put(NAMES, str(into.id), ClusterName(name=both[: m.LONGEST_WORD], alert=alert))
