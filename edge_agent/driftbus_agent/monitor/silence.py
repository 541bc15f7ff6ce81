"""Something that used to come, and no longer does: the input, or the labels."""

from dataclasses import dataclass, field

from driftbus_agent.monitor.journal import Journal, When
from driftbus_agent.monitor.spells import SHORTEST, Spells
from driftbus_shared.findings import Symptom

_ARRIVALS = 8
"""What has come less often than this is not expected."""
_RECENT = 256
"""Arrivals over which the mean gap is taken."""


@dataclass(slots=True)
class SilenceState:
    """`elapsed` is the sum of the gaps so far, and `gap` their recent mean."""

    arrivals: int = 0
    elapsed: float = 0.0
    gap: float = 0.0
    gaps: Spells = field(default_factory=Spells)
    last: When | None = None


class Silence:
    """Gaps are in the caller's unit, and none up to `least` is a finding."""

    __slots__ = ("_journal", "_least", "_margin", "state", "symptom")

    def __init__(
        self, symptom: Symptom, journal: Journal, state: SilenceState, margin: float, least: float
    ) -> None:
        self.symptom = symptom
        self.state = state
        self._journal = journal
        self._margin = margin
        self._least = least

    def share(self, gap: float) -> float:
        """How near a gap is to being a finding, which it is at 1."""
        state = self.state
        if state.arrivals < _ARRIVALS:
            return 0.0
        usual = state.gaps.usual(state.elapsed)
        return gap / max(self._least, SHORTEST * state.gap, self._margin * usual)

    def wait(self, gap: float, now: When) -> None:
        if gap > self._least and self.state.last and self.share(gap) > 1:
            self._journal.begin(self.symptom, self.state.last, now)

    def arrive(self, gap: float, now: When) -> None:
        state = self.state
        state.elapsed += gap
        long, told = gap * self._margin > self._least, False
        if long and gap > 2 * state.gap:
            self.wait(gap, now)
        else:
            long = False
        if self._journal.open:
            told = self._journal.end(self.symptom, now)
        if long:
            state.gaps.end(gap, state.elapsed, told=told)
        state.arrivals += 1
        if not told:
            state.gap += (gap - state.gap) / min(state.arrivals, _RECENT)
        state.last = now
