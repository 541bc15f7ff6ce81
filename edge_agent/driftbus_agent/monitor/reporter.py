"""When the device reports its health to the coordinator, and what it then says.

A report is made anew for each try, so that its ages are true when it is sent. None is sent until
the answer to `hello` has said which findings the coordinator holds. Findings that do not fit one
message go in pages, each when the one before has been answered.
"""

from typing import Any, NamedTuple, Protocol

from driftbus_agent.monitor.journal import aged
from driftbus_agent.monitor.monitor import Monitor
from driftbus_shared import messages as m
from driftbus_shared.findings import MAX_FINDINGS, MAX_UNJUDGED, Finding, Symptom
from driftbus_shared.spec import FleetSpec

_LONGEST_WAIT = 8
"""In retries."""


class Outbox(Protocol):
    now: float
    epoch: int
    rewinding: bool

    def make(self, kind: type[m.Health], **fields: Any) -> m.Health: ...

    def send(self, message: m.Up) -> int: ...

    def in_flight(self, ticket: int) -> bool: ...


class _Page(NamedTuple):
    """A report's findings, and the journal's revision when the first page was made."""

    revision: int
    findings: list[Finding]
    more: bool
    notes: list[Finding]


class Reporter:
    def __init__(self, spec: FleetSpec, monitor: Monitor, outbox: Outbox) -> None:
        self._monitor = monitor
        self._outbox = outbox
        self._retry = spec.rounds.retry
        self._shares = spec.policy.traits.shares
        self._fleet_data = spec.data
        """As the fleet's spec last had it. The device may be unable to follow."""
        self._heard = False
        self._delivered = -1
        """The journal's revision that the coordinator has."""
        self._sent: dict[int, _Page] = {}
        """By `seq`, those that are unanswered."""
        self._after: Symptom | None = None
        """The last open finding of the pages that have been answered, while more are to come."""
        self._first_page_revision = 0
        self._ticket = 0
        self._due = 0.0

    @property
    def fleet_normal(self) -> int | None:
        """The serial of the one that the device holds, or None while it wants none."""
        return None if self._outbox.rewinding else self._monitor.fleet_normal

    def receive(self, message: m.Message) -> None:
        """Take any message that is for this device, after the membership has."""
        if message.epoch != self._outbox.epoch:
            return
        match message:
            case m.Assignment(welcome=True, findings=findings):
                if not self._heard:
                    self._monitor.adopt(list(findings))
                self._heard = True
                self._start_over()
            case m.Spec(spec=spec) if spec.data != self._fleet_data:
                self._fleet_data = spec.data  # The coordinator keeps findings only on its columns.
                self._start_over()
            case m.Ack(seq=seq) if seq in self._sent:
                self._on_answer(self._sent[seq])
                self._sent = {later: page for later, page in self._sent.items() if later > seq}
            case m.FleetNormal() if self._shares:
                self._monitor.take_fleet_normal(message)
            case m.VerdictList():
                self._monitor.take_verdicts(message)
            case m.Poll() if self._heard:
                self._send(signs=self._monitor.signs(), idle=self._monitor.idle)

    def report(self, *, last: bool = False) -> None:
        """Send any news. Unless this is the `last` chance, wait for the answer to the last."""
        outbox, monitor = self._outbox, self._monitor
        if in_flight := outbox.in_flight(self._ticket):  # The answer comes after the confirmation.
            self._due = max(self._due, outbox.now + self._retry)
        waits = in_flight or outbox.now < self._due
        if self._heard and (last or not waits) and self._delivered != monitor.journal.revision:
            self._due = outbox.now + self._retry * min(1 + len(self._sent), _LONGEST_WAIT)
            self._send()

    def _start_over(self) -> None:
        """Make a report of everything due."""
        self._delivered, self._due, self._after, self._sent = -1, 0.0, None, {}

    def _on_answer(self, page: _Page) -> None:
        self._monitor.journal.delivered(page.findings, page.notes)
        self._due = 0.0
        if not page.more:
            self._delivered, self._after = max(self._delivered, page.revision), None
        elif not page.findings[-1].closed:
            self._first_page_revision, self._after = page.revision, page.findings[-1].symptom

    def _send(self, **fields: Any) -> None:
        monitor = self._monitor
        journal, after = self._monitor.journal, self._after
        revision = self._first_page_revision if after else journal.revision
        waiting = journal.unreported(after)
        page = _Page(revision, waiting[:MAX_FINDINGS], len(waiting) > MAX_FINDINGS, journal.notes)
        report = self._outbox.make(
            m.Health,
            findings=[aged(finding, monitor.clock) for finding in page.findings],
            notes=[aged(note, monitor.clock) for note in page.notes],
            unjudged=dict(list(monitor.unjudged().items())[:MAX_UNJUDGED]),
            after=after,
            more=page.more,
            fleet_normal=self.fleet_normal,
            verdicts=monitor.verdicts,
            **fields,
        )
        self._sent[report.seq] = page
        self._sent = dict(list(self._sent.items())[-_LONGEST_WAIT:])
        self._ticket = self._outbox.send(report)
