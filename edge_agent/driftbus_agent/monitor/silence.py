"""An input that used to come, and no longer does.

A machine that rests, as a parked vehicle does, may be silent for much longer than one at work. So
the longest usual silence is kept for each.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from driftbus_agent.features.timeline import GAP_IN_STEPS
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

    def due(self, now: float, step: float) -> float:
        """The length of the reported one, if a silence that begins `now` keeps its timetable."""
        apart = now - self.reported_ended + self.reported
        off = min(abs(apart - p.DAY), abs(apart - p.WEEK))
        return self.reported * (
            now > self.reported_ended and off <= p.PUNCTUAL * self.reported + step
        )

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
    """No gap up to `least` seconds is a finding, nor one of up to `confirm` steps.

    `rests` says whether the machine did in the last row that has been taken.
    """

    def __init__(
        self,
        journal: Journal,
        state: SilenceState,
        factor: float,
        least: float,
        confirm: Callable[[], float],
        rests: Callable[[], bool],
    ) -> None:
        self.state, self._confirm, self._rests = state, confirm, rests
        self._doubted: list[tuple[When, bool]] = []
        """The rows since a leap in time that may be a wrong stamp, and if each followed rest."""
        self._journal, self._factor, self._least = journal, factor, least
        self.excused = 0.0
        """The longest silence that the operator has called normal, on any device."""
        self._resumed = True
        """Rows may have come since the checkpoint, so the time of its last one shows no gap."""

    def gap(self, now: When) -> float:
        """By the data's clock or the device's, whichever says longer."""
        return now.clock - self._doubted[-1][0].clock if self._doubted else self._since_last(now)

    def take(self, now: When) -> None:
        """A row has come."""
        if self._doubted or (now.time is not None and self._leaps(now)):
            self._doubted.append((now, self._rests()))
            self.settle(p.WILD_STAMPS)
        else:
            self._arrive(now, self._rests)

    def settle(self, patience: int = 0) -> None:
        """Take the doubted rows, unless a leap has fewer than `patience` rows after it."""
        doubted = self._doubted
        while doubted and not (len(doubted) <= patience and self._leaps(doubted[0][0])):
            when, resting = doubted.pop(0)
            self._arrive(self._mended(when) if self._leaps(when) else when, resting.__bool__)

    def _leaps(self, now: When) -> bool:
        """Whether its stamp is far from the last, and the device's clock does not bear that out."""
        last = self.state.last
        if not last or last.time is None or now.time is None:
            return False
        unexplained = abs(now.time - last.time) - (now.clock - last.clock)
        far = (
            unexplained > GAP_IN_STEPS * self.state.step
            and unexplained > self._least / self._factor
        )
        return far and STOPPED not in self._journal.lasting

    def _mended(self, leap: When) -> When:
        """If a later row goes on from before the leap, with a time between those two."""
        last = self.state.last
        assert last and last.time is not None and leap.time is not None
        start, later = last.time, [one for one, _ in self._doubted]
        ahead = [(w.time - start, w.row) for w in later if w.time is not None and w.time >= start]
        span, row = min(ahead, default=(math.inf, 0))
        if span >= abs(leap.time - start) / 2:
            return leap
        return leap._replace(time=start + span / (row - leap.row + 1))

    def _since_last(self, now: When) -> float:
        if (last := self.state.last) is None:
            return 0.0
        passed = now.clock - last.clock
        stamped = 0.0 if now.time is None or last.time is None else now.time - last.time
        return passed if self._resumed or not passed < stamped <= p.LONGEST_GAP else stamped

    def share(self, gap: float, resting: bool) -> float:
        """How near a gap is to being a finding, which it is at 1."""
        state = self.state
        usual = max(
            max(gaps.usual(state.elapsed), gaps.due(state.elapsed, state.step))
            for gaps in (state.working, state.resting)[: 1 + resting]
        )
        weekend = p.LONG_WEEKEND * (resting and state.elapsed < p.WEEK)
        limit = max(
            self._least,
            self._confirm() * state.step,
            self._factor * max(usual, self.excused),
            weekend,
        )
        return gap / limit * (state.arrivals >= p.READINGS)

    def wait(self, now: When) -> None:
        """No row has come by `now`."""
        gap = self.gap(now)
        if not self._is_long(gap) or (STOPPED in self._journal.open and not self._doubted):
            return
        if self.state.last and self.share(gap, self._rests()) > 1:
            self.settle()
            self._journal.begin(STOPPED, self.state.last, now)

    def _is_long(self, gap: float) -> bool:
        return gap > 2 * self.state.step and gap * self._factor > self._least

    def _arrive(self, now: When, rests: Callable[[], bool]) -> None:
        state, journal, gap = self.state, self._journal, self._since_last(now)
        resting = rests() if self._is_long(gap) else None
        if resting is not None and state.last and self.share(gap, resting) > 1:
            journal.begin(STOPPED, state.last, now)
        reported = fault = False
        if journal.open or journal.excused:
            reported = STOPPED in journal.open
            fault = reported and journal.is_fault(journal.open[STOPPED])
            journal.end(STOPPED, now)
        state.elapsed += gap
        state.arrivals = arrivals = state.arrivals + 1
        if resting is not None and not fault:
            (state.resting if resting else state.working).end(gap, state.elapsed, reported=reported)
        if not reported and gap != (step := state.step):  # A night must not lengthen the steps.
            if gap > p.WILD * step > 0 and arrivals > p.READINGS:
                gap = p.WILD * step
            rows = arrivals - 1 if arrivals <= p.WINDOWS[-1] else p.WINDOWS[-1]
            state.step += (gap - step) / (rows or 1)
        state.last, self._resumed = now, False
