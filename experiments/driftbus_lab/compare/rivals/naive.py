"""Rivals that only repeat a value."""

import numpy as np

from driftbus_agent.features.encoder import range_of
from driftbus_lab.compare.rivals.known import arrivals
from driftbus_lab.information import as_used, clock
from driftbus_lab.plan import Plan, Stream, Trace
from driftbus_shared.durations import parse_duration
from driftbus_shared.model import Array

_DAY = 86_400.0


def last_label(plan: Plan) -> dict[str, Trace]:
    known = {device: arrivals(plan, device) for device in plan.streams}
    return {device: one.trace(one.newest()) for device, one in known.items()}


def persistence(plan: Plan) -> dict[str, Trace]:
    return {
        device: arrivals(plan, device).trace(_present(plan, stream))
        for device, stream in plan.streams.items()
    }


def day_earlier(plan: Plan) -> dict[str, Trace]:
    """For a horizon of more than a day, as many days earlier as it takes to reach the past."""
    assert plan.spec.data.horizon is not None
    rows, seconds = parse_duration(plan.spec.data.horizon)
    traces = {}
    for device, stream in plan.streams.items():
        values = _present(plan, stream)
        if (times := clock(stream)) is not None and len(times) > 1:
            ahead = seconds or rows * float(np.median(np.diff(times)))
            then = np.searchsorted(times, times - -ahead % _DAY, side="right") - 1
            now = np.arange(len(times))
            values = values[np.where(then < 0, now, np.minimum(then, now))]
        traces[device] = arrivals(plan, device).trace(values)
    return traces


def _present(plan: Plan, stream: Stream) -> Array:
    """The target's newest value that is within its range."""
    low, high = range_of(plan.spec.data, plan.spec.data.target)
    stream = as_used(plan.spec.data, stream)
    real = (stream.y >= low) & (stream.y <= high)
    newest = np.maximum.accumulate(np.where(real, np.arange(len(real)), 0))
    return np.where(real, stream.y, np.nan)[newest]
