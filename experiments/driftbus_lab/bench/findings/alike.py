"""Whether a fault that was diagnosed once is recognised when it comes again on another device.

The truth only plays the operator, who gives the verdict `fault` on the first finding of each fault.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from driftbus_coordinator.core.records import OPEN_FINDINGS
from driftbus_lab.bench.findings.scores import table
from driftbus_lab.fleet.memory import MemoryFleet
from driftbus_lab.plan import Plan, Stream
from driftbus_shared.spec import DataSpec

KINDS = ("up", "down", "gain", "noise", "stuck")
_FAULTS = 6
_ROWS = 2400
_STARTS = 0.3, 0.6
_SIZES = 1.5, 3.0
"""In standard deviations of the device's column. Noise has half, and a gain is 1 plus a third."""


class Cause(NamedTuple):
    """`name` has the kind and the column, and is the operator's note."""

    name: str
    start: int


def with_faults(plan: Plan, seed: int) -> tuple[Plan, dict[str, Cause]]:
    """Each device gets one of a few lasting faults. The target is only one more column."""
    data, random = plan.spec.data, np.random.default_rng(seed)
    possible = [(kind, name) for kind in KINDS for name in data.columns if not data.words(name)]
    drawn = [possible[at] for at in random.permutation(len(possible))[:_FAULTS]]
    streams, causes = {}, {}
    for device, stream in plan.streams.items():
        log, (kind, name) = table(stream)[:_ROWS], drawn[random.integers(len(drawn))]
        start, size = int(random.uniform(*_STARTS) * len(log)), random.uniform(*_SIZES)
        column = log[:, data.columns.index(name)]
        error, after = size * np.nanstd(column), column[start:]
        after[:] = {
            "up": after + error,
            "down": after - error,
            "gain": after * (1 + size / 3),
            "noise": after + random.normal(0, error / 2, len(after)),
            "stuck": np.full(len(after), after[0]),
        }[kind]
        times = None if stream.time is None else stream.time[:_ROWS]
        streams[device] = Stream(log, np.full(len(log), np.nan), times)
        causes[device] = Cause(f"{name} {kind}", start)
    monitored = DataSpec(
        features=data.columns, categories=data.categories, time=data.time, optional=data.optional
    )
    spec = plan.spec.model_copy(update={"data": monitored})
    return replace(plan, spec=spec, streams=streams, seed=seed), causes


def recognised(plan: Plan, causes: Mapping[str, Cause]) -> Counter[str]:
    """Counts what each device's first finding on a column, after its fault began, opened with.

    Once its fault has been diagnosed, it names the `right` finding, a `wrong` one or `none`. Until
    then it is a `first`, and if it names any, also `first and wrong`.
    """
    fleet, waiting, diagnosed = MemoryFleet(plan), dict(causes), dict[str, int]()
    simulation, counts, seen = fleet.simulation, Counter[str](), 0
    core, events = simulation.coordinator.core, simulation.record.events
    while not simulation.finished:
        fleet.step()
        new, seen = events[seen:], len(events)
        for event in (e for e in new if e["type"] == "finding" and e["state"] == "open"):
            cause, number = waiting.get(event["device"]), event["finding"]
            if not (cause and event["column"] and event["index"] >= cause.start):
                continue
            still_open = core.fleet.records(OPEN_FINDINGS).get(str(number))
            named = dict(still_open or event).get("resembles")
            if cause.name in diagnosed:
                right = isinstance(named, dict) and named["finding"] == diagnosed[cause.name]
                counts["right" if right else "wrong" if named else "none"] += 1
            elif still_open:
                counts.update({"first": 1, "first and wrong": bool(named)})
                diagnosed[cause.name] = number
                core.findings.judge(number, "fault", cause.name)
                fleet.flush_coordinator()
            del waiting[event["device"]]
    simulation.close()
    return counts
