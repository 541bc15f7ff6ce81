"""What the operator says that a finding turned out to be, and when two findings are alike.

A deviation's `pattern` has, for the columns that showed it most, the mean of their residuals and
how much rougher those have become, each over its limit. Two are alike if these point the same way.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Annotated, Literal, TypeVar

from pydantic import Field

from driftbus_shared.config import Frozen
from driftbus_shared.findings import Finding, Pattern, Symptom

MAX_VERDICTS = 256
"""In one message."""
ALIKE = 0.7
"""The least cosine between two patterns."""
LARGER = 2.0
"""What was judged normal does not excuse a deviation that is so many times as large."""

Word = Literal["normal", "replaced", "fault"]
T = TypeVar("T")


class Verdict(Frozen):
    """As a device gets it. `id` is new each time that the operator gives one.

    `finding` is what was judged, and is the device's `own`, or else a peer's that is `normal`. A
    stopped input had lasted for `seconds`.
    """

    id: int = Field(ge=0, lt=2**53)
    word: Word
    finding: Finding
    own: bool = False
    undone: bool = False
    seconds: float = Field(0.0, ge=0, le=1e12)

    def was_on(self, finding: Finding) -> bool:
        judged = self.finding
        same = judged.symptom == finding.symptom and judged.opened.index == finding.opened.index
        return same and self.own

    def is_on(self, finding: Finding) -> bool:
        return self.was_on(finding) and not self.undone


Verdicts = Annotated[tuple[Verdict, ...], Field(max_length=MAX_VERDICTS, fail_fast=True)]


def unfit(word: Word, symptom: Symptom) -> str | None:
    """Why this verdict cannot be given on such a finding, if it cannot."""
    if word == "replaced" and symptom.kind in ("labels_stopped", "input_stopped"):
        return "no sensor is at fault, so none can have been replaced"
    if word == "normal" and symptom.kind == "out_of_range":
        return "readings outside data.ranges are never used. If they are right, widen the range"
    return None


def likeness(one: Finding, other: Finding) -> float:
    """From 0 to 1. Wear is like any wear, and a plain fault like the same on the same column."""
    first, second = one.symptom, other.symptom
    if first.trend == second.trend == "drifting":
        return 1.0
    if not (one.pattern and other.pattern):
        return float(first == second and first.kind != "deviates")
    if {first.column, one.rival}.isdisjoint({second.column, other.rival} - {None}):
        return 0.0
    lengths = _product(one.pattern, one.pattern) * _product(other.pattern, other.pattern)
    return max(_product(one.pattern, other.pattern), 0.0) / math.sqrt(lengths or 1.0)


def most_alike(finding: Finding, known: Iterable[tuple[Finding, T]]) -> list[T]:
    """What goes with each of the `known` findings that is like this one, the best match first."""
    scored = [(likeness(finding, other), item) for other, item in known]
    return [item for score, item in sorted(scored, key=lambda pair: -pair[0]) if score >= ALIKE]


def is_fault(verdicts: Sequence[Verdict], finding: Finding) -> bool:
    return any(one.word == "fault" and one.is_on(finding) for one in verdicts)


def excusing(verdicts: Sequence[Verdict], finding: Finding) -> Verdict | None:
    """The one of a device's verdicts that makes this finding at most a note, if any does."""
    if is_fault(verdicts, finding):
        return None
    return next((one for one in verdicts if _excuses(one, finding)), None)


def _excuses(verdict: Verdict, finding: Finding) -> bool:
    judged = verdict.finding
    alike = finding.symptom.kind != "input_stopped" and likeness(finding, judged) >= ALIKE
    no_larger = (finding.size or 0) <= LARGER * (judged.size or 0)
    stands = verdict.word == "normal" and not verdict.undone
    return stands and ((alike and no_larger) or verdict.is_on(finding))


def _product(one: Pattern, other: Pattern) -> float:
    return sum(
        a * b for name in one if name in other for a, b in zip(one[name], other[name], strict=True)
    )
