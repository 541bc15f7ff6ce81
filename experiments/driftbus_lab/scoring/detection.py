"""Alarms against true drifts.

As in Forsman and Jakobson, "Detection and Adaptation of Staggered Concept Drift in Federated
Online Learning", section 3.2.1: a device's first alarm from the start of a drift up to its next
drift is a hit, every other alarm is false, and a drift without a hit is missed.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from driftbus_lab.plan import Event
from driftbus_lab.scoring.spread import Spread, ratio, spread
from driftbus_shared.config import Frozen


class Counts(Frozen):
    """`delay` is the mean over the hits, in samples. What is undefined is None."""

    tp: int
    fp: int
    fn: int
    precision: float | None
    recall: float | None
    f1: float | None
    delay: float | None


class AcrossDevices(Frozen):
    """Each device's own figure, over the devices for which it is defined."""

    precision: Spread | None
    recall: Spread | None
    f1: Spread | None
    delay: Spread | None


class Detection(Counts):
    """The fleet's totals. With a `window`, an alarm later than that is false, not a hit."""

    window: int | None
    across_devices: AcrossDevices
    devices: dict[str, Counts]


def alarms_of(events: Iterable[Event]) -> dict[str, list[int]]:
    """The indices of each device's alarms, in rising order."""
    alarms = defaultdict(list)
    for event in events:
        if event["type"] == "drift":
            alarms[event["device"]].append(event["index"])
    return {device: sorted(indices) for device, indices in alarms.items()}


def hits(alarms: Sequence[int], drifts: Sequence[int], window: int | None) -> dict[int, int]:
    """The index of each alarm that is a hit, with its delay. Both lists are in rising order."""
    if not len(alarms) or not len(drifts):
        return {}
    starts = np.asarray(drifts)
    first = np.append(alarms, np.inf)[np.searchsorted(alarms, starts)]
    found = first < np.append(starts[1:], np.inf)
    if window is not None:
        found &= first - starts <= window
    return {int(at): int(at - start) for at, start in zip(first[found], starts[found], strict=True)}


def _counts(delays: Sequence[int], alarms: int, drifts: int) -> Counts:
    tp = len(delays)
    return Counts(
        tp=tp,
        fp=alarms - tp,
        fn=drifts - tp,
        precision=ratio(tp, alarms),
        recall=ratio(tp, drifts),
        f1=ratio(2 * tp, alarms + drifts),
        delay=ratio(sum(delays), tp),
    )


def detection(
    alarms: Mapping[str, Sequence[int]], drifts: Mapping[str, Sequence[int]], window: int | None
) -> Detection:
    devices, delays = {}, []
    for device in {**drifts, **alarms}:
        raised, true = alarms.get(device, ()), drifts.get(device, ())
        own = list(hits(raised, true, window).values())
        devices[device] = _counts(own, len(raised), len(true))
        delays += own
    total = _counts(delays, sum(map(len, alarms.values())), sum(map(len, drifts.values())))
    across = {
        name: spread(getattr(counts, name) for counts in devices.values())
        for name in AcrossDevices.model_fields
    }
    return Detection(
        **dict(total), window=window, across_devices=AcrossDevices(**across), devices=devices
    )
