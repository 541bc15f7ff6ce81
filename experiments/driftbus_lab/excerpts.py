"""The readings around a finding's onset, as a run keeps them for its report."""

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from driftbus_agent.monitor.evidence import Evidence
from driftbus_shared.findings import Kind
from driftbus_shared.model import Array

MAX_COLUMNS = 8
_STRETCHES = 160
_MIDDLE = 0.05, 0.95
_USUAL = 0.01, 0.99


class Outline(NamedTuple):
    """A column over a device's whole log. `low` and `high` bound the middle 90% of each equal
    stretch of rows. `peers` bounds the middle 98% of the median other device."""

    low: Array
    high: Array
    peers: tuple[float, float] | None


class Excerpt(NamedTuple):
    """The first five fields say which finding it is of.

    `rows` has each row's index. `read` begins with the finding's column, which is the one that
    `expected` and `outline` are of. NaN is no value.
    """

    device: str
    kind: Kind
    column: str | None
    since_index: int
    opened_index: int
    rows: Array
    read: dict[str, Array]
    expected: Array | None = None
    outline: Outline | None = None


def excerpt_of(device: str, evidence: Evidence) -> Excerpt:
    """It keeps the columns that say most: the finding's, its rival, and those that deviate too."""
    finding, rows = evidence.finding, evidence.rows
    kind, column, _ = finding.symptom
    ranked = dict.fromkeys([column, finding.rival, *(finding.pattern or ()), *evidence.columns])
    places = {name: evidence.columns.index(name) for name in ranked if name in evidence.columns}
    return Excerpt(
        *(device, kind, column, finding.since.index, finding.opened.index),
        rows=rows.number.astype(int),
        read={name: rows.read[:, at].copy() for name, at in [*places.items()][:MAX_COLUMNS]},
        expected=rows.expected[:, places[column]].copy() if column in places else None,
    )


def with_outlines(
    excerpts: Sequence[Excerpt], logs: Mapping[str, Mapping[str, Array]]
) -> list[Excerpt]:
    """`logs` has the whole of each column, by device."""

    @functools.cache
    def usual(column: str) -> dict[str, Array]:
        ranges = {device: _bounds(own[column], _USUAL) for device, own in logs.items()}
        return {device: bounds for device, bounds in ranges.items() if not np.isnan(bounds).any()}

    @functools.cache
    def outline(device: str, column: str) -> Outline:
        values = logs[device][column]
        edges = np.linspace(0, len(values), min(_STRETCHES, len(values)) + 1).round().astype(int)
        parts = np.split(values, edges[1:-1])
        low, high = np.array([_bounds(part, _MIDDLE) for part in parts]).T
        others = [bounds for name, bounds in usual(column).items() if name != device]
        return Outline(low, high, tuple(np.median(others, 0).tolist()) if others else None)

    return [
        one._replace(outline=outline(one.device, one.column)) if one.column else one
        for one in excerpts
    ]


def _bounds(values: Array, shares: tuple[float, float]) -> Array:
    known = np.sort(values[np.isfinite(values)])
    if not len(known):
        return np.full(2, np.nan)
    return known[[round(share * (len(known) - 1)) for share in shares]]
