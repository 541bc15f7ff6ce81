"""Several ways of predicting the same rows, side by side."""

import math
import statistics
from collections.abc import Mapping
from typing import Any, Self

from driftbus_lab.plan import Trace
from driftbus_lab.scoring.prediction import Curve, Quality, TimedCurve, curve, quality, timed_curve
from driftbus_shared.config import Frozen
from driftbus_shared.spec import Task

MARGIN = 0.02
"""An error must be lower by this share to count as lower."""
CLEAR = 0.2
"""A smaller gain than this must also be steady over the run, to be told from chance."""

_POINTS = 40
"""Finer curves than this tangle when seven share a plot."""


class Contender(Frozen):
    """`note` says in a few words what it is. Only a Driftbus policy has clusters and alarms."""

    name: str
    quality: Quality
    curve: Curve
    timed_curve: TimedCurve | None = None
    note: str = ""
    clusters: int | None = None
    alarms: int | None = None

    @classmethod
    def of(cls, name: str, traces: Mapping[str, Trace], task: Task | None, **fields: Any) -> Self:
        return cls(
            name=name,
            quality=quality(traces.values(), task),
            curve=curve(traces, task, _POINTS),
            timed_curve=timed_curve(traces, task, _POINTS),
            **fields,
        )

    @property
    def error(self) -> float:
        return math.inf if self.quality.error is None else self.quality.error

    def beats(self, other: Self) -> bool:
        """By a wide margin, or by two standard errors over the stretches of the error curves."""
        if self.error < (1 - CLEAR) * other.error:
            return True
        pairs = zip(self.curve.error, other.curve.error, strict=True)
        gains = [theirs - ours for ours, theirs in pairs if ours is not None and theirs is not None]
        if self.error >= (1 - MARGIN) * other.error or len(gains) < 2:
            return False
        return statistics.fmean(gains) > 2 * statistics.stdev(gains) / math.sqrt(len(gains))


class Comparison(Frozen):
    """`verdict` says in plain words whether clustering helped."""

    contenders: tuple[Contender, ...]
    verdict: str

    @property
    def ranked(self) -> list[Contender]:
        """Lowest error first. One whose error is not a finite number comes last."""
        return sorted(self.contenders, key=lambda contender: contender.error)
