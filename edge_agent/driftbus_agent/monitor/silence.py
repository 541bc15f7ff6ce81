"""An input that used to come, and no longer does.

A machine that rests, as a parked vehicle does, may be silent for much longer than one at work. So
the longest usual silence is kept for each.
"""

from dataclasses import dataclass, field

from driftbus_agent.monitor import parameters as p
from driftbus_agent.monitor.journal import Journal, When
from driftbus_shared.findings import Symptom

STOPPED = Symptom("input_stopped")


@dataclass(slots=True)
class Gaps:
    """The `longest` that was usual, and the last that was `reported`, with the times they ended."""

    longest: float = 0.0
    longest_ended: float = 0.0
    reported: float = 0.0
    reported_ended: float = 0.0

    def usual(self, now: float) -> float:
        age = max(now - self.longest_ended, 0.0)
        return self.longest and self.longest * float(0.5 ** (age / (p.HALF_LIFE * self.longest)))

    def end(self, length: float, now: float, *, reported: bool) -> None:
        """One that was a finding does not become usual, unless it is a routine."""
        if reported:
            shorter, apart = min(length, self.reported), now - length - self.reported_ended
            self.reported, self.reported_ended = length, now
            length = shorter if apart <= p.ROUTINE * shorter else 0.0
        if length > self.usual(now):
            self.longest, self.longest_ended = length, now


@dataclass(slots=True)
class SilenceState:
    """`elapsed` is the sum of the gaps so far, and `step` their recent mean, in seconds."""

    arrivals: int = 0
    elapsed: float = 0.0
    step: float = 0.0
    working: Gaps = field(default_factory=Gaps)
    resting: Gaps = field(default_factory=Gaps)
    last: When | None = None


class Silence:
    """No gap up to `least` seconds is a finding."""

    def __init__(self, journal: Journal, state: SilenceState, factor: float, least: float) -> None:
        self.state = state
        self._journal, self._factor, self._least = journal, factor, least
        self.excused = 0.0
        """The longest silence that the operator has called normal, on any device."""
        self._resumed = True
        """Rows may have come since the checkpoint, so the time of its last one shows no gap."""

    def gap(self, now: When) -> float:
        """By the data's clock or the device's, whichever says longer."""
        if (last := self.state.last) is None:
            return 0.0
        passed = now.clock - last.clock
        stamped = 0.0 if now.time is None or last.time is None else now.time - last.time
        return passed if self._resumed or not passed < stamped <= p.LONGEST_GAP else stamped

    def share(self, gap: float, resting: bool, confirm: float) -> float:
        """How near a gap is to being a finding, which it is at 1."""
        state = self.state
        usual = max(
            gaps.usual(state.elapsed) for gaps in (state.working, state.resting)[: 1 + resting]
        )
        weekend = p.LONG_WEEKEND * (resting and state.elapsed < p.WEEK)
        limit = max(
            self._least, confirm * state.step, self._factor * max(usual, self.excused), weekend
        )
        return gap / limit * (state.arrivals >= p.READINGS)

    def wait(self, now: When, resting: bool, confirm: float) -> None:
        if self.state.last and self.share(self.gap(now), resting, confirm) > 1:
            self._journal.begin(STOPPED, self.state.last, now)

    def is_long(self, gap: float) -> bool:
        return gap > 2 * self.state.step and gap * self._factor > self._least

    def arrive(self, now: When, gap: float, resting: bool | None) -> None:
        """`resting` is None for a gap that is not long."""
        state = self.state
        journal = self._journal
        fault = STOPPED in journal.open and journal.is_fault(journal.open[STOPPED])
        reported = STOPPED in journal.open
        if reported or STOPPED in journal.excused:
            journal.end(STOPPED, now)
        state.elapsed += gap
        state.arrivals += 1
        if resting is not None and not fault:
            (state.resting if resting else state.working).end(gap, state.elapsed, reported=reported)
        if not reported:  # A night must not make the steps of the day seem long.
            step = (
                min(gap, p.WILD * state.step) if state.arrivals > p.READINGS and state.step else gap
            )
            state.step += (step - state.step) / min(max(state.arrivals - 1, 1), p.WINDOWS[-1])
        state.last, self._resumed = now, False
