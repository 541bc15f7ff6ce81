"""Figures that may be undefined, and their mean and standard deviation across devices."""

import math
import statistics
from collections.abc import Iterable

from driftbus_shared.config import Frozen


class Spread(Frozen):
    """Over `count` values. `std` is the sample standard deviation, and 0 for a single value."""

    mean: float
    std: float
    count: int


def spread(values: Iterable[float | None]) -> Spread | None:
    """The spread of the values that are defined, or None if none is."""
    known = [value for value in values if value is not None]
    if not known:
        return None
    std = statistics.stdev(known) if len(known) > 1 else 0.0
    return Spread(mean=statistics.fmean(known), std=std, count=len(known))


def ratio(part: float, whole: float) -> float | None:
    """None where there is nothing to divide by, or the result is not a finite number."""
    value = float(part) / float(whole) if whole else math.nan
    return value if math.isfinite(value) else None
