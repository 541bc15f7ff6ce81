"""All that needs a person's attention now. Alerts, `status` and the page start from this list."""

from collections.abc import Iterator
from typing import NamedTuple

from driftbus_coordinator.core.effects import Event
from driftbus_coordinator.core.fleet import Fleet
from driftbus_coordinator.core.records import ENROLMENTS, ENTERED, NAMES, OPEN_FINDINGS, OUTAGES
from driftbus_coordinator.core.state import DeviceRecord
from driftbus_shared import sentences
from driftbus_shared.codec import PROTOCOL
from driftbus_shared.finding_events import FindingEvent

_CLONE_QUIET = 15
"""Heartbeats without a word from a clone, before it counts as gone. It retries far more often."""
_REJECTED_RUN = 10
"""Rows rejected with none accepted between them. Fewer may be a slow device's odd bad lines."""


class Condition(NamedTuple):
    """An open finding, with its opening `event`, or something that the coordinator sees itself.

    One about the whole fleet has no `device`. `subject` is a finding's column, or whatever else
    the text names. `key` stays the same for as long as it lasts.
    """

    key: str
    kind: str
    device: str | None
    since: float | None
    text: str
    subject: str | None = None
    event: FindingEvent | None = None

    @classmethod
    def of(cls, finding: FindingEvent) -> "Condition":
        f = finding
        return cls(str(f["finding"]), f["kind"], f["device"], f["since"], f["text"], f["column"], f)

    @classmethod
    def seen(
        cls, kind: str, device: str | None, since: float | None = None, subject: str | None = None
    ) -> "Condition":
        text = sentences.condition_text(kind, subject)
        return cls(f"{kind}/{device or ''}", kind, device, since and round(since, 3), text, subject)

    @property
    def column(self) -> str | None:
        return self.subject if self.event else None

    def alert(self, now: float, cluster: int | None = None, name: str | None = None) -> Event:
        """The message that opens it, from a device in `cluster`, which has this `name`."""
        if self.event:
            return dict(self.event)
        return {
            "type": "alert",
            "alert": f"{self.key}/{now:.0f}",
            "state": "open",
            "device": self.device,
            "kind": self.kind,
            "cluster": cluster,
            "cluster_name": name,
            "since": now if self.since is None else self.since,
            "text": self.text,
            "time": now,
        }


def conditions(fleet: Fleet) -> Iterator[Condition]:
    yield from recorded_conditions(fleet)
    for device in list(fleet.state.devices.values()):
        yield from device_conditions(fleet, device)


def recorded_conditions(fleet: Fleet) -> Iterator[Condition]:
    """Those that do not come from a device's present state."""
    if (lost := outage_since(fleet)) is not None:
        yield Condition.seen("broker_lost", None, lost)
    for event in list(fleet.records(OPEN_FINDINGS).values()):
        if not fleet.revoked(event["device"]):
            yield Condition.of(event)
    for name, record in list(fleet.records(ENROLMENTS).items()):
        seen = name in fleet.state.devices or record.get("forgotten")
        if record["state"] == "enrolled" and not seen:
            yield Condition.seen("never_seen", name, record["time"])


def device_conditions(fleet: Fleet, device: DeviceRecord) -> list[Condition]:
    name, found = device.name, []
    if not device.online and not _left_with_the_broker(fleet, device):
        found.append(Condition.seen("offline", name, device.heard))
    if device.cloned and fleet.now - device.cloned < _CLONE_QUIET * fleet.spec.rounds.heartbeat:
        found.append(Condition.seen("cloned", name))
    if device.rejected_run >= _REJECTED_RUN and not (device.rows and _input_runs(fleet, name)):
        found.append(Condition.seen("rows_rejected", name))
    if device.other_protocol is not None:
        older = "the agent" if device.other_protocol < PROTOCOL else "the coordinator"
        found.append(Condition.seen("needs_upgrade", name, subject=older))
    elif fleet.behind(device):
        found.append(Condition.seen("behind", name))
    elif device.online and device.uncounted_since and not fleet.quarantined(name):
        found.append(Condition.seen("uncounted", name, device.uncounted_since))
    if (entry := fleet.records(ENTERED).get(name)) and flagged(fleet, device.cluster):
        condition = Condition.seen("entered", name, entry["time"], place_of(fleet, name))
        found.append(condition._replace(key=f"{condition.key}/{entry['event']}"))
    return [] if found and fleet.revoked(name) else found


def outage_since(fleet: Fleet) -> float | None:
    outage = fleet.records(OUTAGES).get("broker")
    return outage["since"] if outage else None


def _input_runs(fleet: Fleet, name: str) -> bool:
    """Only the device knows its pace, and a slow one may get many bad lines between two rows."""
    stops = (e for e in fleet.records(OPEN_FINDINGS).values() if e["kind"] == "input_stopped")
    return not any(name in (stop["device"], *stop.get("devices", ())) for stop in stops)


def flagged(fleet: Fleet, cluster: int | None) -> bool:
    """Whether entering this cluster is an alert."""
    name = fleet.records(NAMES).get(str(cluster))
    return name is not None and name["alert"]


def place_of(fleet: Fleet, name: str) -> str | None:
    """A device's cluster, in words."""
    device = fleet.state.devices.get(name)
    if device is None or device.cluster is None:
        return None
    return sentences.cluster_text(device.cluster, fleet.cluster_name(device.cluster))


def _left_with_the_broker(fleet: Fleet, device: DeviceRecord) -> bool:
    """A broker that shuts down sends the wills of some devices before it drops the coordinator."""
    lost = outage_since(fleet)
    return lost is not None and fleet.lately(device.heard + fleet.now - lost)
