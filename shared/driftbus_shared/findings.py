"""What a device says about its own health. docs/findings.md says how it is found out.

No finding holds a reading: sizes are relative to what is usual, and have two digits.
"""

from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field, StringConstraints, model_validator

from driftbus_shared.config import Frozen
from driftbus_shared.sums import Sums, UnnamedSums

MAX_FINDINGS = 64
"""In one message. A device that has more sends them in several."""
MAX_UNJUDGED = 256
MAX_NUMBERS = 256
LONGEST_VALUE = 64

CURVE_POINTS = 24
PATTERN_COLUMNS = 6

MAX_WIDTH = 32
"""Columns that are judged together."""
MAX_NORMALS = 8
"""Groups of that many, whose normal is shared with the fleet."""
_MOST_PEAKS = 16 * MAX_WIDTH

Kind = Literal["missing", "stuck", "out_of_range", "deviates", "labels_stopped", "input_stopped"]
Trend = Literal["higher", "lower", "noisier", "drifting", "new"]
"""`drifting` is wear: most columns have left the device's early life together, and the symptom's
column has moved most. `new` is only in notes: a category's new value, or a column's first move."""
Unjudged = Literal["young", "constant", "unread"]
"""Why a column cannot be judged yet: it has too few rows here and in the fleet, has never moved
here or in the fleet, or has had no reading."""
Column = Annotated[str, StringConstraints(max_length=1024)]
Seconds = Annotated[float, Field(ge=-1e12, le=1e12)]


class Symptom(NamedTuple):
    """What devices that have the same trouble have in common. Only `deviates` has a `trend`."""

    kind: Kind
    column: Column | None = None
    trend: Trend | None = None

    @property
    def order(self) -> tuple[str, str, str]:
        """The sort key of a report's open findings. Those of the whole device come first."""
        return self.column or "", self.kind, self.trend or ""


class Moment(Frozen):
    """The sample `index`, and its data `time`, or failing that how many seconds `ago` it came."""

    index: int = Field(ge=0, lt=2**53)
    time: Seconds | None = None
    ago: Seconds | None = None


Relative = Annotated[float, Field(ge=-1e6, le=1e6)]
Pattern = Annotated[dict[Column, tuple[Relative, Relative]], Field(max_length=PATTERN_COLUMNS)]
"""See `verdicts.py`. Its figures are relative to each column's limits."""


class Curve(Frozen):
    """A deviation over its limit, so 1 and -1 are the limits. Each value is the mean of an equal
    share of the rows from the index `first` to `last`."""

    first: int = Field(ge=0, lt=2**53)
    last: int = Field(ge=0, lt=2**53)
    values: tuple[Relative, ...] = Field(min_length=2, max_length=CURVE_POINTS)


class Finding(Frozen):
    """A finding or a note. A device has at most one open finding for each symptom.

    A deviation has a `size`, in standard deviations of its column, and where that makes sense a
    `percent` of what was expected. A note that is `closed` was brief: it was over when it was
    noticed.
    """

    symptom: Symptom
    since: Moment
    opened: Moment
    closed: Moment | None = None
    size: float | None = Field(None, ge=0)
    percent: float | None = Field(None, ge=0)
    degrees: float | None = Field(None, ge=0)
    """An angle's deviation, which has no `percent`."""
    rival: Column | None = None
    """A column that explains the deviation about as well."""
    value: Annotated[str, StringConstraints(max_length=LONGEST_VALUE)] | None = None
    """A category's new value. It leaves the device empty, unless that shares its evidence."""
    curve: Curve | None = None
    pattern: Pattern | None = None


class Numbered(NamedTuple):
    """The coordinator's `number` for the finding that a device `opened` at that index of its
    `stream`. A finding of the fleet gives its number to all that it stands for."""

    number: Annotated[int, Field(ge=0, lt=2**53)]
    stream: int
    symptom: Symptom
    opened: int


def column_slices(count: int) -> list[slice]:
    """The groups that are judged together. They are cut from the end, so that the target is in a
    full one."""
    return [slice(max(end - MAX_WIDTH, 0), end) for end in range(count, 0, -MAX_WIDTH)]


def dated(finding: Finding, now: float) -> Finding:
    """Give each moment a time, by the clock that shows `now` if the device has none."""
    moments = {
        key: Moment(index=moment.index, time=round(max(now - abs(moment.ago or 0), 0), 3))
        for key, moment in finding
        if isinstance(moment, Moment) and moment.time is None
    }
    return finding.model_copy(update=moments)


class Normal(Frozen):
    """How a group of columns usually behaves: their `relations`, with products, and the `peaks` of
    the monitor's statistics. The fleet's also has the `levels`: the sums of its devices' means."""

    relations: Sums
    peaks: UnnamedSums
    levels: Sums | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (self.relations.products and 0 < len(self.relations.columns) <= MAX_WIDTH):
            raise ValueError(f"expected the products of 1 to {MAX_WIDTH} columns")
        if len(self.peaks.columns) > _MOST_PEAKS:
            raise ValueError("it has too many peaks")
        return self


Normals = Annotated[tuple[Normal, ...], Field(max_length=MAX_NORMALS, fail_fast=True)]
Findings = Annotated[tuple[Finding, ...], Field(max_length=MAX_FINDINGS, fail_fast=True)]
Numbers = Annotated[tuple[Numbered, ...], Field(max_length=MAX_NUMBERS, fail_fast=True)]
UnjudgedColumns = Annotated[dict[Column, Unjudged], Field(max_length=MAX_UNJUDGED)]
Symptoms = Annotated[tuple[Symptom, ...], Field(max_length=MAX_FINDINGS, fail_fast=True)]
