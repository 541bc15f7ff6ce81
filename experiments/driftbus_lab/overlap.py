"""How far a fleet's logs cover the same time. In a folder of trips, one follows another."""

from collections.abc import Collection, Iterable

import numpy as np

from driftbus_lab.information import clock
from driftbus_lab.plan import Stream
from driftbus_shared.model import Array

CALENDAR = 10 * 365 * 86_400
"""Smaller times than this count from a logger's start, and not from 1970."""


def are_separate(times: Iterable[Array | None]) -> bool:
    """Whether these are separate recordings, so that the end of one is no stopped input.

    They are if each counts from its own start, or if the median one overlaps under half of the
    others, as with a file for each day. A few wild stamps do not count.
    """
    known = (own[np.isfinite(own)] for own in times if own is not None)
    spans = [np.quantile(own, [0.01, 0.99]) for own in known if len(own)]
    if len(spans) < 2:
        return False
    starts, ends = np.array(spans).T
    others = ((starts[:, None] <= ends) & (starts <= ends[:, None])).sum(1) - 1
    return bool(np.median(starts) < CALENDAR or np.median(others) < (len(spans) - 1) / 2)


def devices_at_once(streams: Collection[Stream]) -> float:
    """How many get a row in the mean step of a run. With times, a step ends where a device's row
    would come a second time."""
    lengths = [len(stream.y) for stream in streams]
    clocks = [times for stream in streams if (times := clock(stream)) is not None]
    devices = np.repeat(np.arange(len(clocks)), [len(times) for times in clocks])
    in_order = devices[np.argsort(np.concatenate([[], *clocks]), kind="stable")]
    steps, seen = 1, set[int]()
    for device in in_order.tolist():
        if device in seen:
            steps, seen = steps + 1, set()
        seen.add(device)
    return max(sum(lengths) / max(steps, *lengths, 1), 1.0)
