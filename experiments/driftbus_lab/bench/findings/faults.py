"""Drawing faults from a seed, and putting them into real logs."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from driftbus_lab.plan import Plan, Stream
from driftbus_shared.finding_events import FindingView
from driftbus_shared.model import Array

PLAIN = ("missing", "stuck", "out_of_range", "labels_stopped", "input_stopped")
SUBTLE = ("offset", "gain", "ramp", "noise")
PATIENCE = 800
"""Rows within which a subtle fault must be found. It lasts that long."""

_SIZES = 1.0, 3.0
_PLAIN_ROWS = 200, 400
_RAMP_ROWS = 100, 600
_STARTS = 0.3, 0.6
_CHANGES = 50
"""A sensor can only be seen to be stuck if it would have changed this often meanwhile."""
_SHORTEST_LOG = 1000


class Fault(NamedTuple):
    """It lasts from row `start` until before `end`. `size` is in standard deviations."""

    device: str
    kind: str
    column: str | None
    start: int
    end: int
    size: float
    ramp: int

    def finding(self, findings: Sequence[FindingView]) -> FindingView | None:
        """The first that opens on the device while the fault lasts, and is of a kind that fits."""
        kind = "deviates" if self.kind in SUBTLE else self.kind
        fitting = [
            one
            for one in findings
            if self.device in one.devices
            and self.start <= one.first["index"] <= self.end
            and (one.first["kind"] == kind or (kind == "deviates" and one.first["kind"] == "stuck"))
            and (kind == "deviates" or one.first["column"] == self.column)
        ]
        return min(fitting, key=lambda one: one.first["index"], default=None)


def with_ranges(plan: Plan) -> Plan:
    """Each column can read what the logs hold, and as much again on either side."""
    data = plan.spec.data
    table = np.concatenate([_table(stream) for stream in plan.streams.values()])
    lows, highs = np.nanmin(table, 0).tolist(), np.nanmax(table, 0).tolist()
    ranges = {
        name: (2 * low - high, 2 * high - low)
        for name, low, high in zip((*data.features, data.target), lows, highs, strict=True)
    }
    data = data.model_copy(update={"ranges": ranges})
    return replace(plan, spec=plan.spec.model_copy(update={"data": data}))


def draw(plan: Plan, kinds: Sequence[str], random: np.random.Generator) -> list[Fault]:
    """One fault for each device whose log is long enough."""
    devices = [name for name, stream in plan.streams.items() if len(stream.y) >= _SHORTEST_LOG]
    return [_draw(plan, device, str(random.choice(kinds)), random) for device in devices]


def inject(plan: Plan, faults: Sequence[Fault], random: np.random.Generator) -> Plan:
    """A device with a subtle fault in an input gets no labels at all."""
    streams = {**plan.streams, **{f.device: _inject(plan, f, random) for f in faults}}
    target = plan.spec.data.target
    unlabelled = {f.device for f in faults if f.kind in SUBTLE and f.column != target}
    return replace(plan, streams=streams, unlabelled=frozenset(unlabelled))


def _draw(plan: Plan, device: str, kind: str, random: np.random.Generator) -> Fault:
    data, table = plan.spec.data, _table(plan.streams[device])
    start = int(random.uniform(*_STARTS) * len(table))
    end = start + (PATIENCE if kind in SUBTLE else int(random.integers(*_PLAIN_ROWS)))
    columns: list[str | None] = [*data.features, data.target]
    if kind == "stuck":
        changes = (np.diff(table[start:end], axis=0) != 0).sum(0)
        columns = [name for name, count in zip(columns, changes, strict=True) if count >= _CHANGES]
        if not columns:
            return _draw(plan, device, kind, random)
    fitting: dict[str, list[str | None]] = {
        "missing": columns[:-1],
        "labels_stopped": columns[-1:],
        "input_stopped": [None],
    }
    columns = fitting.get(kind, columns)
    column = columns[random.integers(len(columns))]
    size = math.exp(random.uniform(*np.log(_SIZES))) * random.choice([-1, 1])
    return Fault(device, kind, column, start, end, size, int(random.integers(*_RAMP_ROWS)))


def _inject(plan: Plan, fault: Fault, random: np.random.Generator) -> Stream:
    data, stream = plan.spec.data, plan.streams[fault.device]
    table, during = _table(stream), slice(fault.start, fault.end)
    if fault.column is None:
        assert stream.time is not None
        x, y, time = (np.delete(part, during, 0) for part in (stream.x, stream.y, stream.time))
        return Stream(x, y, time)
    column = table[:, (*data.features, data.target).index(fault.column)]
    true, error = column[during], fault.size * np.nanstd(column)
    match fault.kind:
        case "missing" | "labels_stopped":
            true[:] = np.nan
        case "stuck":
            true[:] = true[0]
        case "out_of_range":
            true[:] = data.ranges[fault.column][bool(error > 0)] + error
        case "offset":
            true += error
        case "gain":
            true *= _gain(error / np.sqrt(np.nanmean(true**2)))
        case "ramp":
            true += error * np.minimum(np.arange(len(true)) / fault.ramp, 1)
        case "noise":
            true += error * random.standard_normal(len(true))
    return Stream(table[:, :-1], table[:, -1], stream.time)


def _gain(share: float) -> float:
    """The factor whose error has this size, as a root mean square. It is never below a tenth."""
    return 1 + share if share > -0.9 else 1 - share


def _table(stream: Stream) -> Array:
    return np.column_stack([stream.x, stream.y])
