"""The device's findings: those that are open, and those that closed and are still to be
reported, and its notes that are."""

import logging
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from driftbus_shared.findings import MAX_FINDINGS, Finding, Moment, Symptom
from driftbus_shared.privacy import coarse_finding
from driftbus_shared.sentences import ending_text, finding_text, note_text, printable
from driftbus_shared.verdicts import Verdict, excusing, is_fault

log = logging.getLogger(__name__)


class When(NamedTuple):
    """A sample's index and data time, and for how many seconds the monitor had run by then."""

    row: int
    time: float | None
    clock: float

    def moment(self) -> Moment:
        """With its age counted from the clock's zero. A report adds the present."""
        if self.time is None:
            return Moment(index=self.row, ago=-self.clock)
        return Moment(index=self.row, time=self.time)


class Journal:
    """`revision` grows with each change. After a long time offline, the oldest are given up.

    What the operator's `verdicts` call normal is `excused`: it is noted, and followed in silence
    until it is over. `lasting` has both those and the open ones.
    """

    def __init__(
        self, findings: Iterable[Finding], notes: Iterable[Finding], excused: Iterable[Finding]
    ) -> None:
        self.notes = list(notes)
        self.verdicts: Sequence[Verdict] = ()
        self.on_open: Callable[[Finding], None] = lambda finding: None
        self.on_close: Callable[[Finding], None] = lambda finding: None
        self.excused = {finding.symptom: finding for finding in excused}
        self.logs = False
        """Whether each change goes to the log. A running agent sets it."""
        self.open: dict[Symptom, Finding] = {}
        self.closed: list[Finding] = []
        self.revision = 0
        for finding in findings:
            if finding.closed:
                self.closed.append(finding)
            else:
                self.open[finding.symptom] = finding

    @property
    def lasting(self) -> dict[Symptom, Finding]:
        return self.excused | self.open

    @property
    def findings(self) -> list[Finding]:
        return [*self.closed, *self.open.values()]

    def begin(self, symptom: Symptom, since: When, now: When, **details: Any) -> None:
        """Open a finding, unless it lasts already."""
        if symptom in self.lasting:
            return
        finding = _finding(symptom, since, now, details)
        if self._excuses(finding):
            self.excused[symptom] = finding
            self.note(symptom, since, now, **details | {"curve": None, "pattern": None})
        else:
            self.open[symptom] = finding
            self._record(logging.WARNING, "finding", now, finding_text(finding))
            self.on_open(finding)

    def note(self, symptom: Symptom, since: When, now: When, **details: Any) -> None:
        note = _finding(symptom, since, now, details)
        self.notes = [*self.notes, note][-MAX_FINDINGS:]
        self._record(logging.INFO, "note", now, note_text(note))

    def end(self, symptom: Symptom, now: When) -> Finding | None:
        """Close a finding. Returns it, if it was open."""
        if finding := self.open.pop(symptom, None):
            self.closed.append(finding.model_copy(update={"closed": now.moment()}))
            self.on_close(self.closed[-1])
            del self.closed[: -16 * MAX_FINDINGS]
            self._record(logging.INFO, "finding over", now, ending_text(*symptom[:2]))
        return finding or self.excused.pop(symptom, None)

    def take_verdicts(self, verdicts: Sequence[Verdict], now: When) -> None:
        """What is no longer excused is let go, and so will be found anew."""
        self.verdicts = verdicts
        self.revision += 1
        for symptom, finding in self.lasting.items():
            if self._excuses(finding) != (symptom in self.excused):
                self.end(symptom, now)
                if self._excuses(finding):
                    self.excused[symptom] = finding

    def is_fault(self, finding: Finding) -> bool:
        return is_fault(self.verdicts, finding)

    def adopt(self, findings: Iterable[Finding]) -> None:
        """Take up what the coordinator holds to be open, and a crash has made this one forget."""
        known = {finding.symptom for finding in self.findings} | self.excused.keys()
        self.open |= {f.symptom: f for f in findings if f.symptom not in known}

    def unreported(self, after: Symptom | None) -> list[Finding]:
        """The closed ones, oldest first, and then in order the open ones that follow `after`."""
        symptoms = sorted(self.open, key=lambda symptom: symptom.order)
        later = [self.open[s] for s in symptoms if after is None or s.order > after.order]
        return [*self.closed, *later]

    def delivered(self, reported: list[Finding], notes: list[Finding]) -> None:
        self.closed = [finding for finding in self.closed if finding not in reported]
        self.notes = [note for note in self.notes if note not in notes]

    def _excuses(self, finding: Finding) -> bool:
        return excusing(self.verdicts, finding) is not None

    def _record(self, level: int, what: str, now: When, text: str) -> None:
        self.revision += 1
        if self.logs:
            log.log(level, "%s at sample %d: %s", what, now.row, printable(text))


def _finding(symptom: Symptom, since: When, now: When, details: dict[str, Any]) -> Finding:
    exact = Finding(symptom=symptom, since=since.moment(), opened=now.moment(), **details)
    return coarse_finding(exact)


def aged(finding: Finding, clock: float) -> Finding:
    """With the ages that its moments have at the monitor's `clock`."""
    moments = {"since": finding.since, "opened": finding.opened, "closed": finding.closed}
    ages = {
        key: Moment(index=moment.index, ago=round(moment.ago + clock, 3))
        for key, moment in moments.items()
        if moment and moment.ago is not None
    }
    return finding.model_copy(update=ages)
