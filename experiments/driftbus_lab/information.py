"""What a device knows, and when. Driftbus and its rivals all get it from here."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from driftbus_agent.features.encoder import range_of
from driftbus_agent.features.horizon import Due, Horizon
from driftbus_agent.features.model_input import InputBuilder
from driftbus_agent.features.signals import Signals
from driftbus_agent.features.timeline import GAP_IN_STEPS, Timeline
from driftbus_agent.monitor.parameters import WILD_STAMPS
from driftbus_lab.plan import Plan, Stream
from driftbus_shared.durations import parse_duration
from driftbus_shared.errors import UserError
from driftbus_shared.model import Array
from driftbus_shared.spec import DataSpec

NEVER = np.iinfo(np.int64).max


class Labels(NamedTuple):
    """For each row: the `label` that its prediction is scored against, or NaN; that label
    `as_read`, even if out of range; and the row after whose prediction it `arrives`, or `NEVER`."""

    label: Array
    as_read: Array
    arrives: Array


def rows(stream: Stream) -> Iterator[tuple[list[float], float | None, float]]:
    """Each row's readings, time and target."""
    for index in range(len(stream.y)):
        yield row(stream, index)


def row(stream: Stream, index: int) -> tuple[list[float], float | None, float]:
    time = None if stream.time is None else stream.time.item(index)
    return stream.x[index].tolist(), time if time == time else None, stream.y.item(index)


def as_used(data: DataSpec, stream: Stream) -> Stream:
    """With counters as rates and settings held, as a device uses them."""
    if not data.kinds:
        return stream
    signals, table = Signals(data), np.empty((len(stream.y), len(data.features) + 1))
    for index, (x, time, y) in enumerate(rows(stream)):
        used = signals.row(index, time, [*x, y] if data.horizon else x).readings
        table[index] = used if data.horizon else [*used, signals.label(index, time, y)]
    return Stream(table[:, :-1], table[:, -1], stream.time)


def model_inputs(data: DataSpec, stream: Stream) -> Array:
    """(rows, `data.inputs`), as a device would build them."""
    builder, timeline = InputBuilder(data), Timeline(data)
    built = [
        builder.build([*x, y] if data.horizon else x, time, timeline.advance(time))
        for x, time, y in rows(as_used(data, stream))
    ]
    return np.array(built).reshape(-1, data.inputs)


def clock(stream: Stream) -> Array | None:
    """The newest time that the device has seen, at each row. A few wild stamps do not count."""
    if stream.time is None or np.isnan(stream.time).all():
        return None
    newest: Array = np.fmax.accumulate(times := _tamed(stream.time))
    return np.nan_to_num(newest, nan=np.nanmin(times))


def _tamed(times: Array) -> Array:
    """A stamp that leaps ahead, while the next ones go on from before it, becomes their median."""
    known = times[times == times]
    if not (np.diff(known) < 0).any():
        return times
    padded = np.pad(known, WILD_STAMPS, constant_values=(-np.inf, np.inf))
    around = np.lib.stride_tricks.sliding_window_view(padded, 2 * WILD_STAMPS + 1)
    middle, gap = np.median(around, axis=1), GAP_IN_STEPS * np.median(np.abs(np.diff(known)))
    wild = (known - middle > gap) & (middle >= around[:, :WILD_STAMPS].min(1))
    tamed = times.copy()
    tamed[times == times] = np.where(wild, middle, known)
    return tamed


def labels(plan: Plan, device: str) -> Labels:
    data, stream = plan.spec.data, plan.streams[device]
    count = len(stream.y)
    known = np.arange(count) if data.horizon is None else _label_rows(data, stream)
    as_read = np.append(as_used(data, stream).y, np.nan)[np.minimum(known, count)]
    arrives = _delayed(np.minimum(known, count), plan.label_delay, stream)
    withheld = np.isnan(as_read) | (np.cumsum(~np.isnan(as_read)) % plan.label_every != 0)
    arrives[withheld | (arrives >= count) | (device in plan.unlabelled)] = NEVER
    low, high = range_of(data, data.target)
    return Labels(np.where((as_read >= low) & (as_read <= high), as_read, np.nan), as_read, arrives)


def _delayed(known: Array, delay: int | str, stream: Stream) -> Array:
    late_rows, seconds = parse_duration(delay)
    if not seconds:
        return known + late_rows
    if (times := clock(stream)) is None:
        raise UserError(f"a delay of {delay} needs the rows' times: name their column with --time")
    return np.asarray(np.searchsorted(times, np.append(times, np.inf)[known] + seconds))


def _label_rows(data: DataSpec, stream: Stream) -> Array:
    """The later row that holds each forecast's label, found as a running agent finds it."""
    assert data.horizon is not None
    if parse_duration(data.horizon).seconds and stream.time is None:
        raise UserError(
            f"a horizon of {data.horizon} needs the rows' times: name their column with --time"
        )
    horizon, timeline = Horizon(data.horizon), Timeline(data)
    times = [time for _, time, _ in rows(stream)]
    found, oldest = np.full(len(times), NEVER), 0
    for index, time in enumerate(times):
        timeline.advance(time)
        while oldest < index:
            due = horizon.due(index - oldest, times[oldest], time, timeline.usual_step)
            if due is Due.NOT_YET:
                break
            found[oldest] = index if due is Due.NOW else NEVER
            oldest += 1
    return found
