"""Scoring findings and notes against what is known to have happened in each data set."""

import csv
import math
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from driftbus_lab.plan import Event, Plan, Stream
from driftbus_shared.durations import parse_duration
from driftbus_shared.finding_events import pair
from driftbus_shared.model import Array

_DAY = 86_400
_LATE = 12
"""Rows after the end of an event of asd in which a report still counts for it."""
_TRAINING_ROWS = 400
_WARNING_CYCLES = 10
_YOUNG_CYCLES = 60


class Report(NamedTuple):
    """A finding or a note, noticed at time `at` and at one of `rows` on each of its devices."""

    rows: Mapping[str, int]
    kind: str
    column: str | None
    since: int
    at: float
    until: float
    is_note: bool

    def within(self, device: str, first: float, last: float) -> bool:
        return device in self.rows and first <= self.rows[device] <= last


def reports(plan: Plan, events: Sequence[Event]) -> list[Report]:
    """A finding holds `until` the row at which it closes, and a note for `health.confirm` rows."""

    def row(event: Mapping[str, Any], device: str) -> int:
        """The index in a finding of the fleet is that of only one of its devices."""
        times = None if event["device"] else plan.streams[device].time
        return int(event["index"] if times is None else np.searchsorted(times, event["at"]))

    def report(event: Mapping[str, Any], devices: Sequence[str], until: float) -> Report:
        rows, note = {device: row(event, device) for device in devices}, event["type"] == "note"
        kind, column, since = event["kind"], event["column"], event["since_index"]
        return Report(rows, kind, column, since, event["at"], until, note)

    confirm = parse_duration(plan.spec.health.confirm).rows
    return [
        report(one.first, one.devices, math.inf if one.is_open else one.last["index"])
        for one in pair(events)
    ] + [report(e, [e["device"]], e["index"] + confirm) for e in events if e["type"] == "note"]


def findings(found: Sequence[Report]) -> list[Report]:
    return [one for one in found if not one.is_note]


def table(stream: Stream) -> Array:
    return np.column_stack([stream.x, stream.y])


def outside_blanks(plan: Plan, found: Sequence[Report]) -> list[Report]:
    """Without those that rightly say that a column of the log is blank."""

    def is_blank(one: Report) -> bool:
        if one.kind not in ("missing", "labels_stopped") or one.column is None:
            return False
        column = plan.spec.data.columns.index(one.column)
        cells = (table(plan.streams[d])[one.since : row + 1, column] for d, row in one.rows.items())
        return any(np.isnan(some).any() for some in cells)

    return [one for one in found if not is_blank(one)]


def outside_outages(folder: Path, found: Sequence[Report]) -> list[Report]:
    """Without those noticed in an outage of their inverter, or in the day after it."""
    outages = [
        (row["device"], _seconds(row["start"]), _seconds(row["end"]) + _DAY)
        for row in truth(folder, "derived_outages")
    ]
    return [
        one
        for one in found
        if not any(device in one.rows and start <= one.at <= end for device, start, end in outages)
    ]


def turbofan(folder: Path, found: Sequence[Report]) -> tuple[int, int, int]:
    """The number of engines, of those warned in time, and of those warned while young."""
    ends = {row["device"]: int(row["fails_at_row"]) for row in truth(folder, "failures")}
    warned = sum(any(one.within(d, 0, ends[d] - _WARNING_CYCLES) for one in found) for d in ends)
    young = sum(any(one.within(d, 0, _YOUNG_CYCLES - 1) for one in found) for d in ends)
    return len(ends), warned, young


def wells(folder: Path, found: Sequence[Report]) -> tuple[int, int, int]:
    """The number of episodes, of those with a finding after the onset, and of findings before it.

    Every log ends in its fault, so a stopped input is no find.
    """
    normal = {row["device"]: int(row["last_normal_row"]) for row in truth(folder, "events")}
    finds = [one for one in found if one.kind != "input_stopped"]
    after = sum(any(one.within(d, normal[d] + 1, math.inf) for one in finds) for d in normal)
    before = sum(any(one.within(d, 0, normal[d]) for d in normal) for one in found)
    return len(normal), after, before


def asd(folder: Path, found: Sequence[Report]) -> tuple[int, int, int, int]:
    """The number of events, of those with a report, of those whose first report has a column
    that the experts blamed, and of other reports in the test part."""
    events = truth(folder, "events")
    tested = {event["device"]: int(event["test_starts_at"]) for event in events}
    others = [one for one in found if any(row >= tested[d] for d, row in one.rows.items())]
    reported = named = 0
    for event in events:
        span = event["device"], int(event["start"]), int(event["end"]) + _LATE
        others = [one for one in others if not one.within(*span)]
        if hits := [one for one in found if one.within(*span)]:
            reported += 1
            first = min(hits, key=lambda one: one.rows[event["device"]])
            named += first.column in event["sensor"].split()
    return len(events), reported, named, len(others)


def skab(folder: Path, plan: Plan, found: Sequence[Report]) -> tuple[float, float, float]:
    """F1, and the shares of false and of missed alarms, after each run's first 400 rows."""
    faults, alarms = [], []
    for event in truth(folder, "events"):
        rows = np.arange(_TRAINING_ROWS, len(plan.streams[event["device"]].y))
        faults.append((rows >= int(event["start_row"])) & (rows <= int(event["end_row"])))
        alarms.append(np.zeros(len(rows), bool))
        for one in found:
            if event["device"] in one.rows:
                alarms[-1] |= (rows >= one.rows[event["device"]]) & (rows < one.until)
    fault, alarm = np.concatenate(faults), np.concatenate(alarms)
    f1 = 2 * (fault & alarm).sum() / (fault.sum() + alarm.sum())
    return f1, alarm[~fault].mean(), 1 - alarm[fault].mean()


def truth(folder: Path, name: str) -> list[dict[str, str]]:
    with (folder / "truth" / f"{name}.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def _seconds(text: str) -> float:
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()
