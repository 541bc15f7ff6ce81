"""How long a thing may last before it is unusual: a silence, a blank, a value that holds still."""

from dataclasses import dataclass

SHORTEST = 12
"""Rows. Nothing shorter is worth a person's time."""

_HALF_LIFE = 500
"""A spell is half forgotten after this many times its own length."""
_ROUTINE = 4
"""Two findings that are closer than this many times their length are a routine, like nights."""


@dataclass(slots=True)
class Spells:
    """The longest spell that was usual, and the last that was a finding. Units are the caller's."""

    longest: float = 0.0
    longest_ended: float = 0.0
    told: float = 0.0
    told_ended: float = 0.0

    def usual(self, now: float) -> float:
        if not self.longest:
            return 0.0
        age = max(now - self.longest_ended, 0.0)
        return self.longest * float(0.5 ** (age / (_HALF_LIFE * self.longest)))

    def end(self, length: float, now: float, *, told: bool) -> None:
        """One that was `told` as a finding does not become usual, unless it is a routine."""
        if told:
            shorter, apart = min(length, self.told), now - length - self.told_ended
            self.told, self.told_ended = length, now
            length = shorter if apart <= _ROUTINE * shorter else 0.0
        if length > self.usual(now):
            self.longest, self.longest_ended = length, now
