"""Drawing faults from a seed, and putting them into real logs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from driftbus_lab.bench.findings.scores import Report, table
from driftbus_lab.plan import Plan, Stream

PLAIN = ("missing", "stuck", "out_of_range", "labels_stopped", "input_stopped")

_PLAIN_ROWS = 200, 400
_STARTS = 0.3, 0.6
_CHANGES = 50
"""A sensor can only be seen to be stuck if it would have changed this often meanwhile."""
_SHORTEST_LOG = 1000
_MARGIN = 64
"""Rows that are run after the last scored one, so that the end of a log hastens no finding."""


class Fault(NamedTuple):
    """It begins at row `start`, and must be found by row `end`. There it ends, unless it is an
    offset. `size` is signed, in standard deviations of the device's column."""

    device: str
    kind: str
    column: str | None
    start: int
    end: int
    size: float

    def is_named(self, findings: Sequence[Report]) -> bool:
        """An offset by the column of the first finding, the others by any of their own kind."""
        during = [one for one in findings if one.within(self.device, self.start, self.end)]
        if self.kind == "offset":
            first = min(during, key=lambda one: one.rows[self.device], default=None)
            return first is not None and first.column == self.column
        return any((one.kind, one.column) == (self.kind, self.column) for one in during)


def with_ranges(plan: Plan) -> Plan:
    """Each column can read what the logs hold, and as much again on either side."""
    data = plan.spec.data
    rows = np.concatenate([table(stream) for stream in plan.streams.values()])
    lows, highs = np.nanmin(rows, 0).tolist(), np.nanmax(rows, 0).tolist()
    ranges = {
        name: (2 * low - high, 2 * high - low)
        for name, low, high in zip(data.columns, lows, highs, strict=True)
    }
    data = data.model_copy(update={"ranges": ranges})
    return replace(plan, spec=plan.spec.model_copy(update={"data": data}))


def draw_offsets(plan: Plan, seed: int, size: float, rows: int) -> list[Fault]:
    """On a third of the devices, each in a column of numbers that is not constant there."""
    data, random, drawn = plan.spec.data, np.random.default_rng(seed), []
    count = max(1, round(len(plan.streams) / 3))
    for device in random.permutation(sorted(plan.streams))[:count].tolist():
        log = table(plan.streams[device])
        varying = zip(data.columns, np.nanmax(log, 0) > np.nanmin(log, 0), strict=True)
        column = random.choice([name for name, does in varying if does and not data.words(name)])
        start, sign = int(random.uniform(*_STARTS) * len(log)), int(random.choice([-1, 1]))
        drawn.append(Fault(device, "offset", str(column), start, start + rows, sign * size))
    return drawn


def draw_plain(plan: Plan, seed: int) -> list[Fault]:
    """One for each log that is long enough. Without times, an input cannot be seen to stop."""
    random, kinds = np.random.default_rng(seed), PLAIN if plan.spec.data.time else PLAIN[:-1]
    devices = [name for name, stream in plan.streams.items() if len(stream.y) >= _SHORTEST_LOG]
    return [_draw_plain(plan, device, str(random.choice(kinds)), random) for device in devices]


def inject(plan: Plan, faults: Sequence[Fault]) -> Plan:
    return replace(plan, streams={**plan.streams, **{f.device: _inject(plan, f) for f in faults}})


def cut(plan: Plan, faults: Sequence[Fault]) -> Plan:
    """All logs end together, once no finding could count for any of the faults."""
    clocks = {
        name: np.arange(len(stream.y)) if stream.time is None else stream.time
        for name, stream in plan.streams.items()
    }
    last = max(clocks[fault.device][: fault.end + _MARGIN].max() for fault in faults)
    streams = {
        name: _select(stream, np.flatnonzero(clocks[name] <= last))
        for name, stream in plan.streams.items()
        if clocks[name][0] <= last
    }
    return replace(plan, streams=streams)


def _draw_plain(plan: Plan, device: str, kind: str, random: np.random.Generator) -> Fault:
    log, columns = table(plan.streams[device]), plan.spec.data.columns
    start = int(random.uniform(*_STARTS) * len(log))
    end = start + int(random.integers(*_PLAIN_ROWS))
    changes = (np.diff(log[start:end], axis=0) != 0).sum(0)
    fitting: dict[str, Sequence[str | None]] = {
        "missing": columns[:-1],
        "stuck": [name for name, count in zip(columns, changes, strict=True) if count >= _CHANGES],
        "out_of_range": columns,
        "labels_stopped": columns[-1:],
        "input_stopped": [None],
    }
    if not fitting[kind]:
        return _draw_plain(plan, device, kind, random)
    column = fitting[kind][int(random.integers(len(fitting[kind])))]
    return Fault(device, kind, column, start, end, random.uniform(1, 3) * random.choice([-1, 1]))


def _inject(plan: Plan, fault: Fault) -> Stream:
    data, stream = plan.spec.data, plan.streams[fault.device]
    log, during = table(stream), slice(fault.start, fault.end)
    if fault.column is None:
        return _select(stream, np.delete(np.arange(len(log)), during))
    column = log[:, data.columns.index(fault.column)]
    error = fault.size * np.nanstd(column)
    match fault.kind:
        case "missing" | "labels_stopped":
            column[during] = np.nan
        case "stuck":
            column[during] = column[fault.start]
        case "out_of_range":
            column[during] = data.ranges[fault.column][bool(error > 0)] + error
        case "offset":
            column[fault.start :] += error
    return Stream(log[:, :-1], log[:, -1], stream.time)


def _select(stream: Stream, rows: np.ndarray) -> Stream:
    return Stream._make(None if part is None else part[rows] for part in stream)
