"""Turning what devices report about their health into `finding` events, each told once.

A report lists all that is open on the device, and all that closed since its last report was
answered. So reports may be lost, repeated or late, and the newest one says everything. A long one
comes in pages, each of which says everything about a range of symptoms. The answer to a `hello`
lists what is open here, so a device that has lost its state takes that up again.

A new finding is held for `rounds.retry` seconds, while a jury of the device's peers is asked what
they show. If most of them show the same, or very many, it is told as the fleet's, and later ones
join that. Otherwise it is told as the device's. The fleet's finding closes with the last one that
it stands for. If it has long stood for only a few, it closes too, and those are told as their own.
"""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel

from driftbus_coordinator.core import findings_loans as loans
from driftbus_coordinator.core.fleet import Fleet
from driftbus_coordinator.core.state import DeviceRecord
from driftbus_shared import messages as m
from driftbus_shared.findings import MAX_FINDINGS, Finding, Moment, Symptom
from driftbus_shared.sentences import finding_text
from driftbus_shared.tally import Tally

log = logging.getLogger(__name__)

_QUORUM = 3
"""Fewer devices than this are no fleet."""
_STORM = 10
"""So many at the same moment have one cause, such as a gateway, even if they are not most."""
_JURY = 12
"""Enough to tell most from a few, however large the cluster."""
_MOST_HELD = 2 * MAX_FINDINGS
"""On a device with more findings than this, one that is already over is not held for a jury."""


class _Entry(BaseModel):
    """A device's finding. `number` is what it was told as, and None while it is held."""

    finding: Finding
    number: int | None = None


class _File(BaseModel):
    """One device's findings. `over` names the latest that closed, with their indices."""

    boot: int = 0
    seq: int = 0
    stream: int | None = None
    entries: list[_Entry] = []
    over: list[tuple[Symptom, int, int]] = []

    def was_told(self, finding: Finding) -> bool:
        """One that closed at a lower index than it opened began before the indices started again.
        An open one at its index is therefore new."""
        return any(
            (symptom, opened) == (finding.symptom, finding.opened.index)
            and (finding.closed is not None or closed >= opened)
            for symptom, opened, closed in self.over
        )


@dataclass
class _Poll:
    due: float
    jury: list[str]
    asked: bool = False
    held: set[str] = field(default_factory=set)
    showing: set[str] = field(default_factory=set)


@dataclass
class _Shared:
    """The fleet's finding `number`, which stands for those of `devices`, and at most `peak`."""

    number: int
    symptom: Symptom
    cluster: int | None
    """None if it is the whole fleet's."""
    peers: set[str]
    """The cluster's members when it opened. The trouble itself may drive them out of it."""
    opened: float
    widespread: float
    """When it last stood for over half of `peak`."""
    devices: set[str] = field(default_factory=set)
    peak: int = 0


class Findings:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._files = {n: _File.model_validate(f) for n, f in fleet.records("health").items()}
        self._polls: dict[tuple[Symptom, int | None], _Poll] = {}
        self._shared: dict[int, _Shared] = {}
        self._columns = {None, fleet.spec.data.target, *fleet.spec.data.features}
        self._ignored = Tally(log, "ignored a finding on a column that the spec does not have")
        self._unsaved: set[str] = set()
        self._to_poll: set[str] = set()
        self._turn = 0
        self._next_sweep = 0.0
        told = fleet.records("finding")
        for name, file in self._files.items():
            for entry in file.entries:
                if entry.number is not None and told[str(entry.number)]["device"] is None:
                    self._stand_for(name, entry, entry.number)

    @property
    def open(self) -> list[dict[str, Any]]:
        """The event that opened each open finding, oldest first."""
        return sorted(self._fleet.records("finding").values(), key=lambda told: told["finding"])

    def held_for(self, device: DeviceRecord) -> list[Finding]:
        """What is open on `device`, as far as is known here."""
        file = self._files.get(device.name) or _File()
        return [entry.finding for entry in file.entries if _lasts(entry)][:MAX_FINDINGS]

    def _peers(
        self, device: DeviceRecord, among: Mapping[str, object]
    ) -> tuple[int | None, list[str]]:
        """The cluster of `device` and its members; or, if they are too few, the whole fleet."""
        state = self._fleet.state
        cluster = self._fleet.resolve(device.cluster)
        if cluster and len(members := among.keys() & cluster.members) >= _QUORUM:
            return cluster.id, sorted(members)
        return None, sorted(among.keys() & state.devices.keys())

    def on_report(self, device: DeviceRecord, report: m.Health) -> None:
        name = device.name
        self._fleet.reply(name, report, m.Ack)
        file = self._files.setdefault(name, _File())
        if report.boot == file.boot and report.seq <= file.seq:
            return
        if file.stream != device.stream:
            file.stream, file.over = device.stream, []
        file.boot, file.seq = report.boot, report.seq
        for finding in self._on_known_columns(name, report):
            if not file.was_told(finding):
                self._take(device, file, self._dated(finding))
        for entry in _left_out(report, file.entries):
            self._close(name, entry, Moment(index=device.rows, time=self._fleet.now))
        for (symptom, _), poll in self._polls.items():
            if symptom in report.signs:
                poll.showing.add(name)
        if not self._fleet.behind(device):  # Its positions are those of another spec.
            if report.normals:
                loans.deposit(self._fleet, name, report.normals)
            if report.borrow:
                loans.lend(self._fleet, name, self._peers(device, self._fleet.records("normal"))[1])
        self._unsaved.add(name)
        self._end_step()

    def tick(self) -> None:
        fleet = self._fleet
        for key in [key for key, poll in self._polls.items() if fleet.now >= poll.due]:
            self._decide(*key)
        if fleet.now >= self._next_sweep:
            self._sweep()
        self._end_step()

    def flush(self) -> None:
        """Tell all that is held, on what is known now. For a fleet whose run is over."""
        for key in list(self._polls):
            self._decide(*key)
        self._end_step()

    def _on_known_columns(self, name: str, report: m.Health) -> Iterator[Finding]:
        """A finding's words reach people, so a device may not choose them. The rest of its report
        stands, since a refusal would be repeated for every later finding."""
        for finding in report.findings:
            if finding.symptom.column not in self._columns:
                self._ignored.add("unknown", f"{name}: {finding.symptom.column!a:.200}")
            elif finding.rival not in self._columns:
                yield finding.model_copy(update={"rival": None})
            else:
                yield finding

    def _take(self, device: DeviceRecord, file: _File, finding: Finding) -> None:
        entry = next((e for e in self._entries(device.name, finding.symptom) if _lasts(e)), None)
        if entry is None:
            file.entries.append(entry := _Entry(finding=finding))
            if finding.closed and len(file.entries) > _MOST_HELD:
                self._tell_alone(device.name, entry)
            self._hold(device, entry)
        elif entry.finding.faint and not finding.faint:
            entry.finding = finding
            self._hold(device, entry)
        if finding.closed:
            over = finding.symptom, finding.opened.index, finding.closed.index
            file.over = [*file.over, over][-MAX_FINDINGS:]
            self._close(device.name, entry, finding.closed)

    def _hold(self, device: DeviceRecord, entry: _Entry) -> None:
        """Have a jury decide whose finding it is, unless that is plain."""
        fleet, symptom = self._fleet, entry.finding.symptom
        if entry.number is not None:
            return
        if shared := self._covering(symptom, device.cluster, device.name):
            self._stand_for(device.name, entry, shared.number)
            return
        key = (symptom, device.cluster)
        if key not in self._polls:
            cluster, peers = self._peers(device, self._files)
            peers = [name for name in peers if fleet.state.devices[name].online]
            if len(peers) < _QUORUM:
                self._tell_alone(device.name, entry)
                return
            if (key := (symptom, cluster)) not in self._polls:
                self._turn = start = (self._turn + _JURY) % len(peers)
                jury = (peers[start:] + peers[:start])[:_JURY]
                self._polls[key] = _Poll(fleet.now + fleet.spec.rounds.retry, jury)
        poll = self._polls[key]
        if not entry.finding.faint and not poll.asked:
            poll.asked = True
            self._to_poll |= set(poll.jury) - {device.name}
        poll.held.add(device.name)

    def _covering(self, symptom: Symptom, cluster: int | None, name: str = "") -> _Shared | None:
        """The fleet's finding that has already told of `symptom` in `cluster`, or on the device
        `name`, which is in none. Clusters that have merged since are one."""
        resolve = self._fleet.resolve
        now_in = resolve(cluster)
        for shared in self._shared.values():
            if shared.symptom == symptom and (
                shared.cluster is None
                or (resolve(shared.cluster) is now_in if now_in else name in shared.peers)
            ):
                return shared
        return None

    def _decide(self, symptom: Symptom, cluster: int | None) -> None:
        poll = self._polls.pop((symptom, cluster))
        showing = [n for n in poll.jury if n in poll.showing or any(self._entries(n, symptom))]
        widespread = len(showing) >= _QUORUM and 2 * len(showing) > len(poll.jury)
        firm = [n for n in poll.held if any(not e.finding.faint for e in self._entries(n, symptom))]
        widespread |= len(firm) >= _STORM
        held = [(n, e) for n in sorted(poll.held) for e in self._entries(n, symptom)]
        held = [(name, entry) for name, entry in held if entry.number is None]
        if widespread and held:
            if shared := self._covering(symptom, cluster):
                number = shared.number
            else:
                first = min((entry.finding for _, entry in held), key=lambda f: f.faint)
                devices = sorted({*showing, *poll.held})
                number = self._tell(None, first, cluster=cluster, devices=devices)
            held += [(n, e) for n in showing for e in self._entries(n, symptom) if e.finding.faint]
            for name, entry in held:
                self._stand_for(name, entry, number)
        for name, entry in held:
            if entry.number is None:
                self._tell_alone(name, entry)
            if entry.finding.closed and any(e is entry for e in self._files[name].entries):
                self._close(name, entry, entry.finding.closed)
            self._unsaved.add(name)

    def _sweep(self) -> None:
        """Close what is open on forgotten devices and dropped columns, and take up what a restart
        left held."""
        fleet = self._fleet
        self._next_sweep = fleet.now + fleet.spec.rounds.heartbeat
        for name in sorted(self._files.keys() - fleet.state.devices.keys()):
            for entry in list(self._files[name].entries):
                self._tell_alone(name, entry)
                self._close(name, entry, Moment(index=entry.finding.opened.index, time=fleet.now))
            del self._files[name]
            self._unsaved.discard(name)
            fleet.drop("health", name)
            loans.withdraw(fleet, name)
        for name, file in self._files.items():
            for entry in [e for e in file.entries if e.finding.symptom.column not in self._columns]:
                self._close(
                    name, entry, Moment(index=fleet.state.devices[name].rows, time=fleet.now)
                )
                self._unsaved.add(name)
            for entry in [e for e in file.entries if e.number is None and not e.finding.faint]:
                self._hold(fleet.state.devices[name], entry)
                if entry.finding.closed:
                    self._close(name, entry, entry.finding.closed)
                self._unsaved.add(name)
        for shared in list(self._shared.values()):
            lasted = max(shared.widespread - shared.opened, fleet.spec.rounds.heartbeat)
            if 2 * len(shared.devices) > shared.peak:
                shared.widespread = fleet.now
            elif fleet.now - shared.widespread > lasted:
                self._disband(shared)

    def _disband(self, shared: _Shared) -> None:
        del self._shared[shared.number]
        rows = max(self._fleet.state.devices[name].rows for name in shared.devices)
        self._tell_over(shared.number, Moment(index=rows, time=self._fleet.now))
        for name in sorted(shared.devices):
            for entry in self._entries(name, shared.symptom):
                if entry.number == shared.number:
                    entry.number = None
                    self._tell_alone(name, entry)
            self._unsaved.add(name)

    def _stand_for(self, name: str, entry: _Entry, number: int) -> None:
        if number not in self._shared:
            fleet = self._fleet
            told = fleet.records("finding")[str(number)]
            cluster = fleet.resolve(told["cluster"])
            peers = {*told["devices"], *(cluster.members if cluster else ())}
            self._shared[number] = _Shared(
                number, entry.finding.symptom, told["cluster"], peers, told["time"], fleet.now
            )
        shared = self._shared[number]
        shared.devices.add(name)
        shared.peak = max(shared.peak, len(shared.devices))
        entry.number = number

    def _close(self, name: str, entry: _Entry, closed: Moment) -> None:
        """One that is still held stays, so that it can be told in full."""
        file, finding = self._files[name], entry.finding
        if entry.number is None and not finding.faint:
            entry.finding = finding.model_copy(update={"closed": finding.closed or closed})
            return
        file.entries = [other for other in file.entries if other is not entry]
        if entry.number is not None and (shared := self._shared.get(entry.number)):
            if all(other.number != shared.number for other in file.entries):
                shared.devices.discard(name)
            if shared.devices:
                return
            del self._shared[shared.number]
        if entry.number is not None:
            self._tell_over(entry.number, closed)

    def _tell_alone(self, name: str, entry: _Entry) -> None:
        if entry.number is None and not entry.finding.faint:
            entry.number = self._tell(name, entry.finding)

    def _tell(self, device: str | None, finding: Finding, **fields: Any) -> int:
        """A finding's number is the id of the event that opened it, so none is used twice."""
        fleet = self._fleet
        number = fleet.state.next_event
        fleet.event(
            "finding",
            finding=number,
            state="open",
            device=device,
            kind=finding.symptom.kind,
            column=finding.symptom.column,
            index=finding.opened.index,
            since_index=finding.since.index,
            at=finding.opened.time,
            since=finding.since.time,
            text=finding_text(finding, fleet=device is None),
            **fields,
        )
        fleet.put("finding", str(number), fleet.effects.events[-1])
        return number

    def _tell_over(self, number: int, closed: Moment) -> None:
        fleet = self._fleet
        told = fleet.records("finding")[str(number)]
        fields = {key: value for key, value in told.items() if key not in ("type", "id", "time")}
        fields |= {"state": "closed", "index": closed.index, "at": closed.time}
        fleet.event("finding", **fields)
        fleet.drop("finding", str(number))

    def _dated(self, finding: Finding) -> Finding:
        """Give each moment a time, by this clock if the device has none."""
        now = self._fleet.now
        moments = {"since": finding.since, "opened": finding.opened, "closed": finding.closed}
        dated = {
            key: Moment(index=moment.index, time=round(max(now - abs(moment.ago or 0), 0), 3))
            for key, moment in moments.items()
            if moment and moment.time is None
        }
        return finding.model_copy(update=dated)

    def _entries(self, name: str, symptom: Symptom) -> Iterator[_Entry]:
        entries = self._files[name].entries if name in self._files else []
        return (entry for entry in entries if entry.finding.symptom == symptom)

    def _end_step(self) -> None:
        """However many findings a step has touched, a device is saved and polled once."""
        fleet = self._fleet
        for name in sorted(self._unsaved):
            fleet.put("health", name, self._files[name].model_dump(mode="json"))
        for name in sorted(self._to_poll):
            fleet.send(name, m.Poll(epoch=fleet.state.epoch))
        self._unsaved, self._to_poll = set(), set()


def _left_out(report: m.Health, entries: list[_Entry]) -> list[_Entry]:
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


def _lasts(entry: _Entry) -> bool:
    return entry.finding.closed is None
