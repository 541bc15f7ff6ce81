"""Turning what devices report about their health into `finding` events that open and close once.

A report lists all that is open on the device, and all that closed since its last report was
answered. So reports may be lost, repeated or late, and the newest one says everything. A long one
comes in pages, each of which says everything about a range of symptoms. The answer to a `hello`
lists what is open here, so a device that has lost its state takes that up again.

`peer_polls.py` decides whose a new finding is, and `open_findings.py` publishes its events.

A verdict closes a finding here at once. Until its device holds that verdict, and reports by it,
what the verdict covers is kept from opening.
"""

import logging
import math
from collections.abc import Iterable, Iterator

from driftbus_coordinator.core.fleet import Fleet
from driftbus_coordinator.core.open_findings import OpenFindings
from driftbus_coordinator.core.peer_polls import PeerPolls
from driftbus_coordinator.core.records import HEALTH, OPEN_FINDINGS, DeviceFindings, FindingEntry
from driftbus_coordinator.core.state import DeviceRecord
from driftbus_shared import messages as m
from driftbus_shared.finding_events import finding_of, resembling
from driftbus_shared.findings import MAX_FINDINGS, Finding, Unjudged, dated
from driftbus_shared.tally import Tally
from driftbus_shared.verdicts import Word, excusing

log = logging.getLogger(__name__)

_MOST_PENDING = 2 * MAX_FINDINGS
"""On a device with more findings than this, one that is already over waits for no poll."""


def unjudged(fleet: Fleet, name: str) -> dict[str, Unjudged]:
    """The columns that a device cannot judge yet. Until its first report, that is all of them."""
    own, columns = fleet.records(HEALTH).get(name), fleet.spec.data.columns
    if own is None or own.unjudged is None:
        return dict.fromkeys(columns, "young")
    return {c: own.unjudged[c] for c in columns if c in own.unjudged} if own.unjudged else {}


class Findings:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._open = OpenFindings(fleet)
        self._polls = PeerPolls(fleet, self._open)
        self.numbers, self.verdicts = self._open.numbers, self._open.verdicts
        self._columns = {None, fleet.spec.data.target, *fleet.spec.data.features}
        self._ignored = Tally(log, "ignored a finding on a column that the spec does not have")
        self._follows_verdicts = False
        self._next_sweep = 0.0

    def open_on(self, device: DeviceRecord) -> list[Finding]:
        """What is open on `device`, as far as is known here."""
        own = self._open.by_device.get(device.name) or DeviceFindings()
        return [entry.finding for entry in own.entries if _lasts(entry)][:MAX_FINDINGS]

    def on_report(self, device: DeviceRecord, report: m.Health) -> None:
        fleet, name = self._fleet, device.name
        fleet.reply(name, report, m.Ack)
        self._open.notes.publish(device, self._on_known_columns(name, report.notes))
        own = self._open.by_device.setdefault(name, DeviceFindings())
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
            self._open.close(name, entry, self._open.present(name))
        self._polls.hear(name, report)
        self._open.unsaved.add(name)
        self._end_step()

    def judge(self, number: int, word: Word | None, note: str | None = None) -> None:
        """Give a verdict on a finding that is open or has one. None takes it back."""
        given, event = self.verdicts.on(number), self._fleet.records(OPEN_FINDINGS).get(str(number))
        if word and event:
            entries = self._open.all_entries()
            findings = {name: entry.finding for name, entry in entries if entry.number == number}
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
        self._polls.end_due(fleet.now)
        if fleet.now >= self._next_sweep:
            self._sweep()
        self._end_step()

    def flush(self) -> None:
        """End every poll with the answers that it has. For a fleet whose run is over."""
        self._polls.end_due(math.inf)
        self._open.explain()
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
        entry = next(filter(_lasts, self._open.entries(device.name, finding.symptom)), None)
        if entry and not finding.closed and entry.finding.opened.index != finding.opened.index:
            entry.finding = finding  # It was found again after a crash. A verdict must name this.
            self.verdicts.extend(entry.number, device.name, finding)
        if entry is None and not self._settled(device, finding, informed):
            own.entries.append(entry := FindingEntry(finding=finding))
            if finding.closed and len(own.entries) > _MOST_PENDING:
                self._open.open_for_device(device.name, entry)
            self._polls.attribute(device, entry)
        self.numbers.add(device.name, finding, entry.number if entry else None)
        if finding.closed:
            over = finding.symptom, finding.opened.index, finding.closed.index
            own.over = [*own.over, over][-MAX_FINDINGS:]
            if entry:
                self._open.close(device.name, entry, finding.closed)

    def _sweep(self) -> None:
        """Close what is open on forgotten or revoked devices and dropped columns, poll for what a
        restart left pending, split fleet findings that are no longer widespread, and explain."""
        fleet = self._fleet
        self._next_sweep = fleet.now + fleet.spec.rounds.heartbeat
        for name in sorted(filter(fleet.gone, self._open.by_device)):
            self._open.forget(name)
        for name, own in self._open.by_device.items():
            for entry in [e for e in own.entries if e.finding.symptom.column not in self._columns]:
                self._open.close(name, entry, self._open.present(name))
                self._open.unsaved.add(name)
            for entry in [e for e in own.entries if e.number is None]:
                self._polls.attribute(fleet.state.devices[name], entry)
                if entry.finding.closed:
                    self._open.close(name, entry, entry.finding.closed)
                if own != fleet.records(HEALTH).get(name):
                    self._open.unsaved.add(name)
        self._open.split_dwindled()
        self._open.explain()

    def _end_step(self) -> None:
        """However many findings a step has touched, a device is saved and polled once."""
        self._open.save()
        self._polls.send()
        self.numbers.publish()

    # Verdicts

    def _settled(self, device: DeviceRecord, finding: Finding, informed: bool) -> bool:
        """Whether a verdict covers a finding that is not open here."""
        verdicts = self.verdicts.list_for(device.name).verdicts
        judged = [one for one in verdicts if one.word != "fault" and one.was_on(finding)]
        excused = excusing(verdicts, finding) is not None
        if not finding.closed:
            return not informed and (excused or any(not one.undone for one in judged))
        if excused and not judged:
            self._open.notes.publish(device, [finding.model_copy(update={"closed": None})])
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
        for name, entry in self._open.all_entries():
            verdict = _lasts(entry) and self.verdicts.closing(name, entry.finding, entry.number)
            if verdict:
                own = self._open.by_device[name]
                own.entries = [other for other in own.entries if other is not entry]
                self._open.close_by(verdict, name, entry)
        self._open.explain()
        for event in list(fleet.records(OPEN_FINDINGS).values()):
            resembles = self.verdicts.resembled(finding_of(event), event["finding"])
            if resembles != event.get("resembles"):
                self._open.publish_update(event, resembling(event, resembles))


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
