"""Reporting the device's error for the coordinator's days, so that each label counts once.

Blocks of labels are gathered into periods, which wait here until the coordinator has stored them.
Both sides count the labels that are dealt with. If the coordinator's count is ahead at a `hello`,
this device has gone back to an older state. It then passes over as many labels as it is behind, but
only those that an earlier run can have had: the checkpoint's, and those that the input gives again.
"""

from dataclasses import dataclass

from driftbus_agent.core.outbox import Outbox
from driftbus_agent.core.recent_loss import Block
from driftbus_shared import messages as m
from driftbus_shared.config import Frozen
from driftbus_shared.spec import MIN_SAMPLES

_HEARTBEATS_APART = 45
_PERIOD = 3600.0


class ErrorState(Frozen):
    scored: int = 0
    periods: tuple[m.Period, ...] = ()


@dataclass(slots=True)
class _Period:
    """The losses are means. It is `new` while the coordinator cannot have counted it."""

    labels: int
    loss: float
    baseline: float
    began: float
    new: bool = False

    def absorb(self, later: "_Period") -> None:
        self.labels += later.labels
        self.loss += (later.loss - self.loss) * later.labels / self.labels
        self.baseline += (later.baseline - self.baseline) * later.labels / self.labels


class ErrorReporter:
    def __init__(self, outbox: Outbox, heartbeat: float, state: ErrorState) -> None:
        self._outbox, self._interval = outbox, _HEARTBEATS_APART * heartbeat
        self._periods = [_Period(*period[:3], -period.ago) for period in state.periods]
        self._scored = state.scored
        """How many labels came before the first of the periods."""
        self._stored = 0
        """The coordinator's count, as last heard."""
        self._sent = 0
        """So many of the periods are in an unanswered report, and must stay as they are."""
        self._seq: int | None = None
        self._due = 0.0

    def add(self, block: Block, *, rereading: bool) -> None:
        """After a long time offline, the two periods that are closest in time become one."""
        periods, new = self._periods, not (rereading or block.resumed)
        periods.append(_Period(MIN_SAMPLES, block.loss, block.baseline, self._outbox.now, new))
        self._pass_over_stored()
        gaps = (
            (periods[at].began - periods[at - 1].began, at)
            for at in range(self._sent + 1, len(periods))
            if periods[at].new == periods[at - 1].new
        )
        gap, at = min(gaps, default=(0.0, 0))
        if at and (gap < _PERIOD or len(periods) - self._sent > m.MAX_PERIODS):
            periods[at - 1].absorb(periods.pop(at))

    def report(self, *, last: bool = False) -> None:
        outbox, self._due = self._outbox, 0.0 if last else self._due
        due = outbox.now >= self._due
        if due and self._periods and outbox.welcomed and not outbox.open(m.Errors):
            self._sent = self._sent or min(len(self._periods), m.MAX_PERIODS)
            for period in self._periods[: self._sent]:
                period.new = False
            periods = list(self.state().periods[: self._sent])
            report = outbox.make(m.Errors, scored=self._scored, periods=periods)
            self._seq, self._due = report.seq, outbox.now + self._interval
            outbox.ask(report)

    def receive(self, message: m.Message) -> None:
        if isinstance(message, m.Refusal) and (message.seq, message.reason) == (self._seq, "busy"):
            self._outbox.withdraw(m.Errors)  # The next report is the same.
            return
        if isinstance(message, m.Ack) and message.seq == self._seq:
            stored = self._scored + sum(period.labels for period in self._periods[: self._sent])
        elif isinstance(message, m.Assignment) and (message.scored or 0) > self._scored:
            stored = message.scored or 0
        else:
            return
        self._outbox.withdraw(m.Errors)
        self._stored, self._sent, self._seq = stored, 0, None
        self._pass_over_stored()
        if self._periods and self._outbox.now - self._periods[0].began > self._interval:
            self._due = 0.0
        self.report()

    def _pass_over_stored(self) -> None:
        while self._periods and (behind := self._stored - self._scored) > 0:
            oldest = self._periods[0]
            if oldest.new:
                self._scored = self._stored
            elif oldest.labels - behind < MIN_SAMPLES:
                self._scored += self._periods.pop(0).labels
            else:
                oldest.labels, self._scored = oldest.labels - behind, self._stored

    def state(self) -> ErrorState:
        now = self._outbox.now
        periods = (
            m.Period(p.labels, p.loss, p.baseline, int(now - p.began)) for p in self._periods
        )
        return ErrorState(scored=self._scored, periods=tuple(periods))
