"""Turning what devices report about their health into `finding` events that open and close once.

A report lists all that is open on the device, and all that closed since its last report was
answered. So reports may be lost, repeated or late, and the newest one says everything. A long one
comes in pages, each of which says everything about a range of symptoms. The answer to a `hello`
lists what is open here, so a device that has lost its state takes that up again.

A new finding is pending for `rounds.retry` seconds, while some of the device's peers are polled.
If most of them show the same, or very many, it opens as the fleet's, and later ones join that.
Otherwise it opens as the device's. The fleet's finding closes with the last one that it stands
for. If it has long stood for only a few, it closes too, and those open as their devices' own.
A device's deviation may be `explained` by a cluster that it moves to, before or after it opens.

A verdict closes a finding here at once. Until its device holds that verdict, and reports by it,
what the verdict covers is kept from opening.
"""

import logging
from collections.abc import Iterable, Iterator, Mapping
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
from driftbus_coordinator.core.state import DeviceRecord
from driftbus_coordinator.core.verdicts import Verdicts
from driftbus_shared import messages as m
from driftbus_shared.finding_events import (
    FindingEvent,
    FindingFields,
    Peers,
    event_fields,
    explained,
    finding_of,
    resembling,
)
from driftbus_shared.findings import MAX_FINDINGS, Finding, Moment, Symptom, Unjudged, dated
from driftbus_shared.tally import Tally
from driftbus_shared.verdicts import Word, excusing

log = logging.getLogger(__name__)

_FEWEST_PEERS = 3
"""A finding of the fleet needs at least this many devices."""
_COMMON_CAUSE = 10
"""So many at the same moment have one cause, such as a gateway, even if they are not most."""
_POLLED_PEERS = 12
"""Enough to distinguish most from a few, however large the cluster."""
_MOST_PENDING = 2 * MAX_FINDINGS
"""On a device with more findings than this, one that is already over waits for no poll."""


@dataclass
class _Poll:
    """`pending` are the devices whose findings wait for it, `showing` those that said yes, and
    `idle` those that have no input to judge by."""

    due: float
    polled_peers: list[str]
    pending: set[str] = field(default_factory=set)
    showing: set[str] = field(default_factory=set)
    idle: set[str] = field(default_factory=set)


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


def unjudged(fleet: Fleet, name: str) -> dict[str, Unjudged]:
    """The columns that a device cannot judge yet. Until its first report, that is all of them."""
    own, columns = fleet.records(HEALTH).get(name), fleet.spec.data.columns
    if own is None or own.unjudged is None:
        return dict.fromkeys(columns, "young")
    return {c: own.unjudged[c] for c in columns if c in own.unjudged} if own.unjudged else {}


class Findings:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._by_device = {name: _copy(own) for name, own in fleet.records(HEALTH).items()}
        self._polls: dict[tuple[Symptom, int | None], _Poll] = {}
        self._of_fleet: dict[int, _FleetFinding] = {}
        self._columns = {None, fleet.spec.data.target, *fleet.spec.data.features}
        self._ignored = Tally(log, "ignored a finding on a column that the spec does not have")
        self._notes = Notes(fleet)
        self.numbers = FindingNumbers(fleet)
        self.verdicts = Verdicts(fleet)
        self._follows_verdicts = False
        self._unsaved: set[str] = set()
        self._to_poll: set[str] = set()
        self._first_polled = 0
        self._next_sweep = 0.0
        opened = fleet.records(OPEN_FINDINGS)
        for name, own in self._by_device.items():
            for entry in own.entries:
                if entry.number is not None and opened[str(entry.number)]["device"] is None:
                    self._join(name, entry, entry.number)

    def open_on(self, device: DeviceRecord) -> list[Finding]:
        """What is open on `device`, as far as is known here."""
        own = self._by_device.get(device.name) or DeviceFindings()
        return [entry.finding for entry in own.entries if _lasts(entry)][:MAX_FINDINGS]

    def on_report(self, device: DeviceRecord, report: m.Health) -> None:
        fleet, name = self._fleet, device.name
        fleet.reply(name, report, m.Ack)
        self._notes.publish(device, self._on_known_columns(name, report.notes))
        own = self._by_device.setdefault(name, DeviceFindings())
        if report.boot == own.boot and report.seq <= own.seq:
            return
        if own.stream != device.stream:
            own.stream, own.over = device.stream, []
        own.boot, own.seq = report.boot, report.seq
        own.unjudged = {c: why for c, why in report.unjudged.items() if c in self._columns}
        informed = report.verdicts == self.verdicts.list_for(name).serial
        for finding in self._on_known_columns(name, report.findings):
            if not _closed_before(finding, own) or self._outlasts_verdict(name, finding, informed):
                self._take(device, own, dated(finding, fleet.now), informed)
        for entry in _left_out(report, own.entries):
            self._close(name, entry, self._present(name))
        for (symptom, _), poll in self._polls.items():
            if symptom in report.signs:
                poll.showing.add(name)
            if report.idle:
                poll.idle.add(name)
        self._unsaved.add(name)
        self._end_step()

    def judge(self, number: int, word: Word | None, note: str | None = None) -> None:
        """Give a verdict on a finding that is open or has one. None takes it back."""
        given, event = self.verdicts.on(number), self._fleet.records(OPEN_FINDINGS).get(str(number))
        if word and event:
            findings = {name: e.finding for name, e in self._all_entries() if e.number == number}
            self.verdicts.give(event, findings, word, note)
        elif word and given:
            self.verdicts.give(given["event"], given["findings"], word, note)
        elif given:
            self.verdicts.undo(given)
        self._follow_verdicts()
        self._end_step()

    def tick(self) -> None:
        fleet = self._fleet
        if not self._follows_verdicts:  # A restore brings back findings from before their verdicts.
            self._follow_verdicts()
        for key in [key for key, poll in self._polls.items() if fleet.now >= poll.due]:
            self._end_poll(*key)
        if fleet.now >= self._next_sweep:
            self._sweep()
        self._end_step()

    def flush(self) -> None:
        """End every poll with the answers that it has. For a fleet whose run is over."""
        for key in list(self._polls):
            self._end_poll(*key)
        self._explain()
        self._end_step()

    def _on_known_columns(self, name: str, findings: Iterable[Finding]) -> Iterator[Finding]:
        """A finding's words reach people, so a device may not choose them. The rest of its report
        stands, since a refusal would be repeated for every later finding."""
        for finding in findings:
            if finding.symptom.column not in self._columns:
                self._ignored.add("unknown", f"{name}: {finding.symptom.column!a:.200}")
                continue
            rival = finding.rival if finding.rival in self._columns else None
            pattern = {c: v for c, v in (finding.pattern or {}).items() if c in self._columns}
            yield finding.model_copy(update={"rival": rival, "pattern": pattern or None})

    def _take(
        self, device: DeviceRecord, own: DeviceFindings, finding: Finding, informed: bool
    ) -> None:
        """An `informed` device holds its present list of verdicts."""
        entry = next(filter(_lasts, self._entries(device.name, finding.symptom)), None)
        if entry and not finding.closed and entry.finding.opened.index != finding.opened.index:
            entry.finding = finding  # It was found again after a crash. A verdict must name this.
            self.verdicts.extend(entry.number, device.name, finding)
        if entry is None and not self._settled(device, finding, informed):
            own.entries.append(entry := FindingEntry(finding=finding))
            if finding.closed and len(own.entries) > _MOST_PENDING:
                self._open_for_device(device.name, entry)
            self._attribute(device, entry)
        self.numbers.add(device.name, finding, entry.number if entry else None)
        if finding.closed:
            over = finding.symptom, finding.opened.index, finding.closed.index
            own.over = [*own.over, over][-MAX_FINDINGS:]
            if entry:
                self._close(device.name, entry, finding.closed)

    # Verdicts

    def _settled(self, device: DeviceRecord, finding: Finding, informed: bool) -> bool:
        """Whether a verdict covers a finding that is not open here."""
        verdicts = self.verdicts.list_for(device.name).verdicts
        judged = [one for one in verdicts if one.word != "fault" and one.was_on(finding)]
        excused = excusing(verdicts, finding) is not None
        if not finding.closed:
            return not informed and (excused or any(not one.undone for one in judged))
        if excused and not judged:
            self._notes.publish(device, [finding.model_copy(update={"closed": None})])
        return excused or bool(judged)

    def _outlasts_verdict(self, name: str, finding: Finding, informed: bool) -> bool:
        """A device that goes back to before the verdict finds it again. It will not close it a
        second time if the verdict is undone, or has already taken effect there."""
        verdicts = self.verdicts.list_for(name).verdicts
        return not finding.closed and any(
            one.was_on(finding) and (one.undone or (informed and one.word == "replaced"))
            for one in verdicts
        )

    def _follow_verdicts(self) -> None:
        """Close what they cover, and tell of each open finding that resembles another now."""
        fleet, self._follows_verdicts = self._fleet, True
        for name, entry in self._all_entries():
            verdict = _lasts(entry) and self.verdicts.closing(name, entry.finding, entry.number)
            if verdict:
                own = self._by_device[name]
                own.entries = [other for other in own.entries if other is not entry]
                self._close_by(verdict, name, entry)
        self._explain()
        for event in list(fleet.records(OPEN_FINDINGS).values()):
            resembles = self.verdicts.resembled(finding_of(event), event["finding"])
            if resembles != event.get("resembles"):
                self._publish_update(event, resembling(event, resembles))

    def _close_by(self, verdict: Judgement, name: str, entry: FindingEntry) -> None:
        number, judged = entry.number, verdict["event"]["finding"]
        entry.number = None
        self._unsaved.add(name)
        if number is not None:
            device = self._fleet.state.devices.get(name)
            index = max(device.rows if device else 0, entry.finding.opened.index)
            why = {"verdict": verdict["verdict"]} | (
                {} if judged == number else {"verdict_on": judged}
            )
            self._leave(name, number, Moment(index=index, time=self._fleet.now), **why)

    def _excuse(self, name: str, entry: FindingEntry) -> bool:
        """While a cluster that was judged normal explains it, it is a note, or closes if open."""
        device = self._fleet.state.devices.get(name)
        verdict = device and self.verdicts.of_cluster(device, entry.finding)
        if device and verdict and not entry.excused:
            if entry.number is None:
                self._notes.publish(device, [entry.finding.model_copy(update={"closed": None})])
            self._close_by(verdict, name, entry)
        entry.excused = bool(verdict)
        return entry.excused

    # Whether a finding is the device's or the fleet's

    def _attribute(self, device: DeviceRecord, entry: FindingEntry) -> None:
        """Join a finding of the fleet, or wait for a poll, or with too few peers open at once."""
        fleet, symptom = self._fleet, entry.finding.symptom
        if entry.number is not None or self._excuse(device.name, entry):
            return
        if number := self._covering(symptom, device.cluster, device.name):
            self._join(device.name, entry, number)
            return
        key = (symptom, device.cluster)
        if key not in self._polls:
            cluster, peers = self._peers(device, self._by_device)
            peers = [name for name in peers if fleet.state.devices[name].reachable]
            if len(peers) < _FEWEST_PEERS:
                self._open_for_device(device.name, entry)
                return
            if (key := (symptom, cluster)) not in self._polls:
                self._first_polled = start = (self._first_polled + _POLLED_PEERS) % len(peers)
                polled = (peers[start:] + peers[:start])[:_POLLED_PEERS]
                self._polls[key] = _Poll(fleet.now + fleet.spec.rounds.retry, polled)
                self._to_poll |= set(polled) - {device.name}
        self._polls[key].pending.add(device.name)

    def _peers(
        self, device: DeviceRecord, among: Mapping[str, object]
    ) -> tuple[int | None, list[str]]:
        """The cluster of `device` and its members; or, if they are too few, the whole fleet."""
        cluster = self._fleet.resolve(device.cluster)
        if cluster and len(members := among.keys() & cluster.members) >= _FEWEST_PEERS:
            return cluster.id, sorted(members)
        return None, sorted(among.keys() & self._fleet.state.devices.keys())

    def _covering(self, symptom: Symptom, cluster: int | None, name: str = "") -> int | None:
        """The number of the fleet's finding of `symptom` in `cluster`, or on the device `name`,
        which is in none. Clusters that have merged since are one."""
        resolve = self._fleet.resolve
        now_in = resolve(cluster)
        for number, common in self._of_fleet.items():
            found_in = common.event["cluster"]
            if common.symptom == symptom and (
                found_in is None
                or (resolve(found_in) is now_in if now_in else name in common.peers)
            ):
                return number
        return None

    def _end_poll(self, symptom: Symptom, cluster: int | None) -> None:
        poll = self._polls.pop((symptom, cluster))
        entries = {n: self._entries(n, symptom) for n in {*poll.polled_peers, *poll.pending}}
        showing = [n for n in poll.polled_peers if n in poll.showing or entries[n]]
        # An idle peer has no vote, but that its input has stopped is just what it can tell.
        idle = poll.idle - set(showing) if symptom.kind == "input_stopped" else poll.idle
        showing, voters = [n for n in showing if n not in idle], {*poll.polled_peers} - idle
        new = [n for n in showing if not self._known_as_own(entries[n])]
        most = len(new) >= _FEWEST_PEERS and 2 * len(new) > len(voters)
        reporting = sum(bool(entries[n]) for n in poll.pending)
        pending = [(n, e) for n in sorted(poll.pending) for e in entries[n] if e.number is None]
        pending = [(name, entry) for name, entry in pending if not self._excuse(name, entry)]
        if pending and (most or reporting >= _COMMON_CAUSE):
            number = self._covering(symptom, cluster) or self._publish_opening(
                event_fields(pending[0][1].finding, None),
                cluster=cluster,
                devices=sorted({*new, *poll.pending}),
                peers=Peers(polled=len(voters), showing=sorted(showing)),
            )
            for name, entry in pending:
                self._join(name, entry, number)
        for name, entry in pending:
            peers = Peers(polled=len(voters - {name}), showing=sorted({*showing} - {name}))
            self._open_for_device(name, entry, peers=peers)
            if entry.finding.closed and any(e is entry for e in self._by_device[name].entries):
                self._close(name, entry, entry.finding.closed)
            self._unsaved.add(name)

    def _known_as_own(self, entries: list[FindingEntry]) -> bool:
        """What was already found to be one device's is no sign of a new cause in common."""
        return any(e.excused or e.number not in (None, *self._of_fleet) for e in entries)

    def _join(self, name: str, entry: FindingEntry, number: int) -> None:
        """Let the fleet's finding `number` stand for a device's."""
        if number not in self._of_fleet:
            fleet = self._fleet
            event = fleet.records(OPEN_FINDINGS)[str(number)]
            cluster = fleet.resolve(event["cluster"])
            peers = {*event["devices"], *(cluster.members if cluster else ())}
            self._of_fleet[number] = _FleetFinding(event, entry.finding.symptom, peers, fleet.now)
        common = self._of_fleet[number]
        common.devices.add(name)
        common.peak = max(common.peak, len(common.devices))
        entry.number = number
        self.numbers.add(name, entry.finding, number)
        self.verdicts.extend(number, name, entry.finding)

    def _split(self, number: int) -> None:
        """Close a finding of the fleet, and open those that it stood for as their devices' own."""
        common = self._of_fleet.pop(number)
        self._publish_closing(number, self._present(*common.devices))
        for name in sorted(common.devices):
            for entry in self._entries(name, common.symptom):
                if entry.number == number:
                    entry.number = None
                    self._open_for_device(name, entry)
            self._unsaved.add(name)

    def _sweep(self) -> None:
        """Close what is open on forgotten devices and dropped columns, poll for what a restart
        left pending, split the fleet's findings that are no longer widespread, and explain."""
        fleet = self._fleet
        self._next_sweep = fleet.now + fleet.spec.rounds.heartbeat
        for name in sorted(self._by_device.keys() - fleet.state.devices.keys()):
            for entry in list(self._by_device[name].entries):
                self._open_for_device(name, entry)
                self._close(name, entry, Moment(index=entry.finding.opened.index, time=fleet.now))
            del self._by_device[name]
            self._unsaved.discard(name)
            fleet.drop(HEALTH, name)
            fleet.drop(NOTED, name)
            fleet.drop(NUMBERS, name)
        for name, own in self._by_device.items():
            for entry in [e for e in own.entries if e.finding.symptom.column not in self._columns]:
                self._close(name, entry, self._present(name))
                self._unsaved.add(name)
            for entry in [e for e in own.entries if e.number is None]:
                self._attribute(fleet.state.devices[name], entry)
                if entry.finding.closed:
                    self._close(name, entry, entry.finding.closed)
                if own != fleet.records(HEALTH).get(name):
                    self._unsaved.add(name)
        for number, common in list(self._of_fleet.items()):
            lasted = max(common.widespread - common.event["time"], fleet.spec.rounds.heartbeat)
            if 2 * len(common.devices) > common.peak:
                common.widespread = fleet.now
            elif fleet.now - common.widespread > lasted:
                self._split(number)
        self._explain()

    def _explain(self) -> None:
        """Bring each open finding up to date with its device's moves and the clusters' names."""
        fleet = self._fleet
        for name, own in self._by_device.items():
            for entry in own.entries:
                event = fleet.records(OPEN_FINDINGS).get(str(entry.number))
                if not event or not event["device"] or event["kind"] != "deviates":
                    continue
                if self._excuse(name, entry):
                    continue
                fields = self._fields(name, entry.finding, event.get("like"))
                fields = resembling(fields, event.get("resembles"))
                if ("like" in fields or "like" in event) and fields["text"] != event["text"]:
                    self._publish_update(event, fields)

    def _fields(self, name: str, finding: Finding, like: int | None = None) -> FindingFields:
        fleet, device = self._fleet, self._fleet.state.devices.get(name)
        like = like_cluster(fleet, device, finding, like) if device else None
        return event_fields(finding, name, like, fleet.cluster_name(like))

    # Opening and closing

    def _open_for_device(self, name: str, entry: FindingEntry, **more: Any) -> None:
        if entry.number is None and not entry.excused:
            entry.number = self._publish_opening(self._fields(name, entry.finding), **more)
            self.numbers.add(name, entry.finding, entry.number)

    def _close(self, name: str, entry: FindingEntry, closed: Moment) -> None:
        """One that is still pending stays, so that it gets both its events when its poll ends."""
        own, finding, number = self._by_device[name], entry.finding, entry.number
        if number is None and not entry.excused:
            entry.finding = finding.model_copy(update={"closed": finding.closed or closed})
            return
        own.entries = [other for other in own.entries if other is not entry]
        if number is not None:
            self._leave(name, number, closed)

    def _leave(self, name: str, number: int, closed: Moment, **more: Any) -> None:
        """Close the finding `number`, unless it is the fleet's and still stands for others."""
        if common := self._of_fleet.get(number):
            if all(other.number != number for other in self._by_device[name].entries):
                common.devices.discard(name)
            if common.devices:
                return
            del self._of_fleet[number]
        self._publish_closing(number, closed, **more)

    def _publish_opening(self, fields: FindingFields, **more: Any) -> int:
        """A finding's number is the id of the event that opened it, so none is used twice."""
        fleet = self._fleet
        number = fleet.state.next_event
        fields = resembling(fields, self.verdicts.resembled(finding_of(fields)))
        fleet.event("finding", finding=number, state="open", **fields, **more)
        fleet.put(OPEN_FINDINGS, str(number), cast(FindingEvent, fleet.effects.events[-1]))
        return number

    def _publish_update(self, event: FindingEvent, fields: FindingFields) -> None:
        self._fleet.event("explained", finding=event["finding"], **fields)
        self._fleet.put(OPEN_FINDINGS, str(event["finding"]), explained(event, fields))

    def _publish_closing(self, number: int, closed: Moment, **more: Any) -> None:
        fleet = self._fleet
        opening = fleet.records(OPEN_FINDINGS)[str(number)]
        fields = {key: value for key, value in opening.items() if key not in ("type", "id", "time")}
        fields |= {"state": "closed", "index": closed.index, "at": closed.time}
        fleet.event("finding", **fields, **more)
        fleet.drop(OPEN_FINDINGS, str(number))

    def _present(self, *names: str) -> Moment:
        """Now, at the latest row that one of these devices has reported."""
        rows = max(self._fleet.state.devices[name].rows for name in names)
        return Moment(index=rows, time=self._fleet.now)

    def _all_entries(self) -> list[tuple[str, FindingEntry]]:
        return [(name, entry) for name, own in self._by_device.items() for entry in own.entries]

    def _entries(self, name: str, symptom: Symptom) -> list[FindingEntry]:
        entries = self._by_device[name].entries if name in self._by_device else []
        return [entry for entry in entries if entry.finding.symptom == symptom]

    def _end_step(self) -> None:
        """However many findings a step has touched, a device is saved and polled once."""
        fleet = self._fleet
        for name in sorted(self._unsaved):
            fleet.put(HEALTH, name, _copy(self._by_device[name]))
        for name in sorted(self._to_poll):
            fleet.send(name, m.Poll(epoch=fleet.state.epoch))
        self.numbers.publish()
        self._unsaved, self._to_poll = set(), set()


def _copy(own: DeviceFindings) -> DeviceFindings:
    """A stored record is never changed in place, so that a failed step can be taken back."""
    return own.model_copy(update={"entries": [entry.model_copy() for entry in own.entries]})


def _closed_before(finding: Finding, own: DeviceFindings) -> bool:
    """One that closed at a lower index than it opened began before the indices started again.
    An open one at its index is therefore new."""
    return any(
        (symptom, opened) == (finding.symptom, finding.opened.index)
        and (finding.closed is not None or closed >= opened)
        for symptom, opened, closed in own.over
    )


def _left_out(report: m.Health, entries: list[FindingEntry]) -> list[FindingEntry]:
    """Those that this page of the report would list if they were still open."""
    listed = {finding.symptom.order for finding in report.findings if not finding.closed}
    last = max(listed, default=())
    return [
        entry
        for entry in entries
        if (order := entry.finding.symptom.order) not in listed
        and (report.after is None or order > report.after.order)
        and (not report.more or order < last)
    ]


def _lasts(entry: FindingEntry) -> bool:
    return entry.finding.closed is None
