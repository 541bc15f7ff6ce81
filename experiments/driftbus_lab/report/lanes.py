"""Bars along the run's axis: when each device gave rows, and where its findings lie."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from driftbus_lab.report.axis import Axis
from driftbus_lab.report.findings import FindingSpan
from driftbus_shared.model import Array

_BARS = 30
"""Of a lane's findings, the worst first."""


class Bar(NamedTuple):
    """In percent of the axis."""

    left: float
    width: float
    text: str = ""
    cluster: int | None = None
    over: bool = False


class Lane(NamedTuple):
    """`logged` is an SVG path over the stretches that have rows."""

    name: str
    logged: str
    findings: Sequence[Bar]


class Lanes(NamedTuple):
    lanes: Sequence[Lane]
    ticks: Sequence[tuple[float, str]]
    axis: str


def bar(axis: Axis, start: float, end: float, text: str = "") -> Bar:
    left = axis.place(start)
    return Bar(left, round(axis.place(end) - left, 2), text)


def finding_bars(axis: Axis, spans: Sequence[FindingSpan]) -> list[Bar]:
    """The worst is drawn last, and so on top."""
    return [
        bar(axis, span.start, span.end, span.text(axis))._replace(over=not span.view.is_open)
        for span in spans[:_BARS][::-1]
    ]


def fleet_lanes(
    axis: Axis, names: Sequence[str], spans: Sequence[FindingSpan], *, others: bool = False
) -> Lanes:
    """With `others`, one more lane stands for all the remaining devices."""
    own = defaultdict(list)
    for span in spans:
        for name in span.view.devices:
            own[name].append(span)
    lanes = [Lane(name, _path(axis.logged[name]), finding_bars(axis, own[name])) for name in names]
    if others and (rest := [cells for name, cells in axis.logged.items() if name not in names]):
        lanes.append(Lane("all others", _path(np.asarray(np.any(rest, 0))), []))
    return Lanes(lanes, [(axis.place(at), text) for at, text in axis.ticks(5).items()], axis.title)


def _path(cells: Array) -> str:
    edges = np.flatnonzero(np.diff(cells, prepend=False, append=False)) * 100 / len(cells)
    return "".join(f"M{start:g} 1H{end:g}" for start, end in edges.reshape(-1, 2))
