"""What is open on each device, and the events that open, update and close each finding once.

The fleet's finding closes with the last one that it stands for. If it has long stood for only a
few, it closes too, and those open as their devices' own. A device's deviation may be `explained`
by a cluster that it moves to, before or after it opens.
"""

from dataclasses import dataclass, field
from typing import Any, cast

from driftbus_coordinator.core.finding_numbers import FindingNumbers
from driftbus_coordinator.core.fleet import Fleet
from driftbus_coordinator.core.like_cluster import like_cluster
from driftbus_coordinator.core.notes import Notes
from driftbus_coordinator.core.records import (
    HEALTH,
    NOTED,
    NUMBERS,
    OPEN_FINDINGS,
    DeviceFindings,
    FindingEntry,
    Judgement,
)
from driftbus_coordinator.core.verdicts import Verdicts
from driftbus_shared.finding_events import (
    FindingEvent,
    FindingFields,
    event_fields,
    explained,
    finding_of,
    resembling,
)
from driftbus_shared.findings import Finding, Moment, Symptom
from driftbus_shared.sentences import ending_text


@dataclass
class _FleetFinding:
    """It stands for the findings of `devices`, and has stood for at most `peak` at once."""

    event: FindingEvent
    symptom: Symptom
    peers: set[str]
    """The cluster's members when it opened. The trouble itself may drive them out of it."""
    widespread: float
    """When it last stood for over half of `peak`."""
    devices: set[str] = field(default_factory=set)
    peak: int = 0


class OpenFindings:
    """Whoever changes a device's record in `by_device` adds its name to `unsaved`."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self.by_device = {name: _copy(own) for name, own in fleet.records(HEALTH).items()}
        self.of_fleet: dict[int, _FleetFinding] = {}
        self.unsaved: set[str] = set()
        self.notes = Notes(fleet)
        self.numbers = FindingNumbers(fleet)
        self.verdicts = Verdicts(fleet)
        opened = fleet.records(OPEN_FINDINGS)
        for name, entry in self.all_entries():
            if entry.number is not None and opened[str(entry.number)]["device"] is None:
                self.join(name, entry, entry.number)

    def all_entries(self) -> list[tuple[str, FindingEntry]]:
        return [(name, entry) for name, own in self.by_device.items() for entry in own.entries]

    def entries(self, name: str, symptom: Symptom) -> list[FindingEntry]:
        entries = self.by_device[name].entries if name in self.by_device else []
        return [entry for entry in entries if entry.finding.symptom == symptom]

    def present(self, *names: str) -> Moment:
        """Now, at the latest row that one of these devices has reported."""
        rows = max(self._fleet.state.devices[name].rows for name in names)
        return Moment(index=rows, time=self._fleet.now)

    def save(self) -> None:
        for name in sorted(self.unsaved):
            self._fleet.put(HEALTH, name, _copy(self.by_device[name]))
        self.unsaved = set()

    def forget(self, name: str) -> None:
        """One that is still pending gets both its events."""
        for entry in list(self.by_device[name].entries):
            self.open_for_device(name, entry)
            self.close(name, entry, Moment(index=entry.finding.opened.index, time=self._fleet.now))
        del self.by_device[name]
        self.unsaved.discard(name)
        for table in (HEALTH, NOTED, NUMBERS):
            self._fleet.drop(table, name)

    # A device's findings

    def open_for_device(self, name: str, entry: FindingEntry, **more: Any) -> None:
        if entry.number is None and not entry.excused:
            entry.number = self.publish_opening(self._fields(name, entry.finding), **more)
            self.numbers.add(name, entry.finding, entry.number)

    def close(self, name: str, entry: FindingEntry, closed: Moment) -> None:
        """One that is still pending stays, so that it gets both its events when its poll ends."""
        own, finding, number = self.by_device[name], entry.finding, entry.number
        if number is None and not entry.excused:
            entry.finding = finding.model_copy(update={"closed": finding.closed or closed})
            return
        own.entries = [other for other in own.entries if other is not entry]
        if number is not None:
            self._leave(name, number, closed)

    def close_by(self, verdict: Judgement, name: str, entry: FindingEntry) -> None:
        number, judged = entry.number, verdict["event"]["finding"]
        entry.number = None
        self.unsaved.add(name)
        if number is not None:
            device = self._fleet.state.devices.get(name)
            index = max(device.rows if device else 0, entry.finding.opened.index)
            why = {"verdict": verdict["verdict"]} | (
                {} if judged == number else {"verdict_on": judged}
            )
            self._leave(name, number, Moment(index=index, time=self._fleet.now), **why)

    def excuse(self, name: str, entry: FindingEntry) -> bool:
        """While a cluster that was judged normal explains it, it is a note, or closes if open."""
        device = self._fleet.state.devices.get(name)
        verdict = device and self.verdicts.of_cluster(device, entry.finding)
        if device and verdict and not entry.excused:
            if entry.number is None:
                self.notes.publish(device, [entry.finding.model_copy(update={"closed": None})])
            self.close_by(verdict, name, entry)
        entry.excused = bool(verdict)
        return entry.excused

    def explain(self) -> None:
        """Bring each open finding up to date with its device's moves and the clusters' names."""
        fleet = self._fleet
        for name, own in self.by_device.items():
            for entry in own.entries:
                event = fleet.records(OPEN_FINDINGS).get(str(entry.number))
                if not event or not event["device"] or event["kind"] != "deviates":
                    continue
                if self.excuse(name, entry):
                    continue
                fields = self._fields(name, entry.finding, event.get("like"))
                fields = resembling(fields, event.get("resembles"))
                if ("like" in fields or "like" in event) and fields["text"] != event["text"]:
                    self.publish_update(event, fields)

    # The fleet's findings

    def covering(self, symptom: Symptom, cluster: int | None, name: str = "") -> int | None:
        """The number of the fleet's finding of `symptom` in `cluster`, or on the device `name`,
        which is in none. Clusters that have merged since are one."""
        resolve = self._fleet.resolve
        now_in = resolve(cluster)
        for number, common in self.of_fleet.items():
            found_in = common.event["cluster"]
            if common.symptom == symptom and (
                found_in is None
                or (resolve(found_in) is now_in if now_in else name in common.peers)
            ):
                return number
        return None

    def join(self, name: str, entry: FindingEntry, number: int) -> None:
        """Let the fleet's finding `number` stand for a device's."""
        if number not in self.of_fleet:
            fleet = self._fleet
            event = fleet.records(OPEN_FINDINGS)[str(number)]
            cluster = fleet.resolve(event["cluster"])
            peers = {*event["devices"], *(cluster.members if cluster else ())}
            self.of_fleet[number] = _FleetFinding(event, entry.finding.symptom, peers, fleet.now)
        common = self.of_fleet[number]
        common.devices.add(name)
        common.peak = max(common.peak, len(common.devices))
        entry.number = number
        self.numbers.add(name, entry.finding, number)
        self.verdicts.extend(number, name, entry.finding)

    def split_dwindled(self) -> None:
        """Split those that are no longer widespread."""
        fleet = self._fleet
        for number, common in list(self.of_fleet.items()):
            lasted = max(common.widespread - common.event["time"], fleet.spec.rounds.heartbeat)
            if 2 * len(common.devices) > common.peak:
                common.widespread = fleet.now
            elif fleet.now - common.widespread > lasted:
                self._split(number)

    def _split(self, number: int) -> None:
        """Close a finding of the fleet, and open those that it stood for as their devices' own."""
        common = self.of_fleet.pop(number)
        self._publish_closing(number, self.present(*common.devices))
        for name in sorted(common.devices):
            for entry in self.entries(name, common.symptom):
                if entry.number == number:
                    entry.number = None
                    self.open_for_device(name, entry)
            self.unsaved.add(name)

    def _leave(self, name: str, number: int, closed: Moment, **more: Any) -> None:
        """Close the finding `number`, unless it is the fleet's and still stands for others."""
        if common := self.of_fleet.get(number):
            if all(other.number != number for other in self.by_device[name].entries):
                common.devices.discard(name)
            if common.devices:
                return
            del self.of_fleet[number]
        self._publish_closing(number, closed, **more)

    # Events

    def _fields(self, name: str, finding: Finding, like: int | None = None) -> FindingFields:
        fleet, device = self._fleet, self._fleet.state.devices.get(name)
        like = like_cluster(fleet, device, finding, like) if device else None
        return event_fields(finding, name, like, fleet.cluster_name(like))

    def publish_opening(self, fields: FindingFields, **more: Any) -> int:
        """A finding's number is the id of the event that opened it, so none is used twice."""
        fleet = self._fleet
        number = fleet.state.next_event
        fields = resembling(fields, self.verdicts.resembled(finding_of(fields)))
        fleet.event("finding", finding=number, state="open", **fields, **more)
        fleet.put(OPEN_FINDINGS, str(number), cast(FindingEvent, fleet.effects.events[-1]))
        return number

    def publish_update(self, event: FindingEvent, fields: FindingFields) -> None:
        self._fleet.event("explained", finding=event["finding"], **fields)
        self._fleet.put(OPEN_FINDINGS, str(event["finding"]), explained(event, fields))

    def _publish_closing(self, number: int, closed: Moment, **more: Any) -> None:
        fleet = self._fleet
        opening = fleet.records(OPEN_FINDINGS)[str(number)]
        fields = {key: value for key, value in opening.items() if key not in ("type", "id", "time")}
        fields |= {"state": "closed", "index": closed.index, "at": closed.time}
        if fleet.gone(opening["device"]):
            fields["outcome"] = ending_text("gone")
        elif opening["column"] not in (None, *fleet.spec.data.columns):
            fields["outcome"] = ending_text("dropped", opening["column"])
        fleet.event("finding", **fields, **more)
        fleet.drop(OPEN_FINDINGS, str(number))


def _copy(own: DeviceFindings) -> DeviceFindings:
    """A stored record is never changed in place, so that a failed step can be taken back."""
    return own.model_copy(update={"entries": [entry.model_copy() for entry in own.entries]})
