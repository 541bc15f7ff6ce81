"""Several ways of predicting the same rows, side by side."""

import math
from collections.abc import Mapping
from typing import Self

from driftbus_lab.plan import Trace
from driftbus_lab.scoring.prediction import Curve, Quality, curve, quality
from driftbus_shared.config import Frozen
from driftbus_shared.spec import Task

_POINTS = 40
"""Finer curves than this tangle when seven share a plot."""


class Contender(Frozen):
    """`note` says in a few words what it is. Only a Driftbus policy has clusters and alarms."""

    name: str
    quality: Quality
    curve: Curve
    note: str = ""
    clusters: int | None = None
    alarms: int | None = None

    @classmethod
    def of(
        cls,
        name: str,
        traces: Mapping[str, Trace],
        task: Task,
        *,
        note: str = "",
        clusters: int | None = None,
        alarms: int | None = None,
    ) -> Self:
        return cls(
            name=name,
            quality=quality(traces.values(), task),
            curve=curve(traces, task, _POINTS),
            note=note,
            clusters=clusters,
            alarms=alarms,
        )


class Comparison(Frozen):
    """`verdict` says in plain words whether clustering helped."""

    contenders: tuple[Contender, ...]
    verdict: str

    @property
    def ranked(self) -> list[Contender]:
        """Lowest error first. One whose error is not a finite number comes last."""
        return sorted(
            self.contenders, key=lambda c: math.inf if c.quality.error is None else c.quality.error
        )
