"""From a counter's readings to its rate."""

import bisect
import itertools
import math
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from driftbus_agent.features.timeline import GAP_IN_STEPS, SHORTEST_GAP, STEPS_KEPT

_HOUR = 3600.0
_KEPT = 64
_DIGITS = 14
"""Of a total. Beyond them a difference is rounding error, which would pass for a varying rate."""


class Count(NamedTuple):
    row: int
    time: float | None
    total: float


class Counter:
    """A rate is per hour if it is `timed`, and else per row. Readings may come in any order.

    It is unknown at first, after a gap, and where the total falls, as at a reset or a rollover.
    """

    def __init__(self, timed: bool, past: Iterable[Count] = ()) -> None:
        self.past = list(past)
        """The latest readings, in the order of their rows."""
        self.guess = math.nan
        """What the last rate probably was, if it is unknown. Good enough to predict from."""
        self._timed = timed
        self._spans = deque(map(_span, self.past, self.past[1:]), maxlen=STEPS_KEPT)
        self._fall = math.inf, math.inf
        """From where the total last fell, and to where."""

    def rate(self, now: Count) -> float:
        """NaN if it is unknown."""
        self.guess = math.nan
        if self._timed and now.time is None:
            return math.nan
        at = bisect.bisect_left(self.past, (now.row,))
        before = self._before(now, at)
        if not (self._timed and at and self.past[at - 1].time == now.time):
            self.past.insert(at, now)
            del self.past[:-_KEPT]
        if before is None or self._is_gap(span := _span(before, now)):
            return math.nan
        if now.total < before.total:
            self._fall, self.guess = (before.total, now.total), self._through_fall(before, now)
            return math.nan
        high, low = self._fall
        if now.total >= high and before.total < (high + low) / 2:  # The fall was a wrong reading.
            self._fall = math.inf, math.inf
            return math.nan
        return self._per_span(now.total - before.total, before, now, span)

    def _before(self, now: Count, at: int) -> Count | None:
        """Rows that are stamped later are passed over, unless the totals say they came earlier."""
        for place in range(at - 1, -1, -1):
            one = self.past[place]
            if not self._timed or (one.time or 0.0) < (now.time or 0.0):
                return one
            if one.total < now.total:
                break
        return None

    def _is_gap(self, span: float) -> bool:
        """A mean over so long says little of the present row, and may hide a reset."""
        spans = sorted(self._spans)
        self._spans.append(span)
        usual = spans[(len(spans) - 1) // 2] if spans else math.inf
        return span > max(GAP_IN_STEPS * usual, SHORTEST_GAP)

    def _per_span(self, rise: float, before: Count, now: Count, span: float) -> float:
        if rise % 1:
            whole_digits = math.ceil(math.log10(max(abs(now.total), abs(before.total)) or 1))
            rise = round(rise, max(_DIGITS - whole_digits, 0))
        return rise * _HOUR / span if self._timed else rise / (now.row - before.row)

    def _through_fall(self, before: Count, now: Count) -> float:
        """As if it had rolled over at a power of 2 or 10, or counted on from 0, if that gives a
        rate like the recent ones."""
        rates = [
            self._per_span(b.total - a.total, a, b, _span(a, b))
            for a, b in itertools.pairwise(self.past)
            if b.total >= a.total and b.row > a.row and (_span(a, b) or not self._timed)
        ]
        if not rates or before.total <= 0:
            return math.nan
        margin = (max(rates) - min(rates)) / 4
        widths = (base ** (math.floor(math.log(before.total, base)) + 1) for base in (2, 10))
        for rise in (*(width - before.total + now.total for width in widths), now.total):
            rate = self._per_span(rise, before, now, _span(before, now))
            if rise > 0 and min(rates) - margin <= rate <= max(rates) + margin:
                return rate
        return math.nan


def _span(before: Count, now: Count) -> float:
    """In seconds, or in rows for want of a time."""
    if before.time is None or now.time is None:
        return now.row - before.row
    span = abs(now.time - before.time)
    return round(span, 6) if span % 1 else span
