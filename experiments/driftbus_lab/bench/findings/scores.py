"""Scoring findings against what is known to have happened in each data set."""

import csv
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np

from driftbus_lab.plan import Plan
from driftbus_shared.finding_events import FindingView

_DAY = 86_400
_LATE = 12
"""Rows after an event's end in which a finding still counts for it."""
_TRAINING_ROWS = 400
_UNAFFECTED = "Houston"
"""Its load did not drop."""


class Events(NamedTuple):
    """Of `total` events, some were `found`, and some of those with a cause that is `named`."""

    total: int
    found: int
    named: int
    others: int


class Rows(NamedTuple):
    f1: float
    false_alarms: float
    missed: float


class Lockdown(NamedTuple):
    regions: int
    found: int
    earlier: int
    on_inputs: int


def outside_outages(folder: Path, findings: Sequence[FindingView]) -> list[FindingView]:
    """pv_india's findings that do not begin within a day of an outage of their device."""
    outages = [
        (row["device"], _seconds(row["start"]), _seconds(row["end"]))
        for row in _truth(folder, "derived_outages")
    ]
    return [
        one
        for one in findings
        if not any(
            device in one.devices and start <= one.first["at"] <= end + _DAY
            for device, start, end in outages
        )
    ]


def asd(folder: Path, findings: Sequence[FindingView]) -> Events:
    """An event is found by a finding that opens during it."""
    events = _truth(folder, "events")
    tested = {event["device"]: int(event["test_starts_at"]) for event in events}
    others = [one for one in findings if one.first["index"] >= tested[one.devices[0]]]
    found = named = 0
    for event in events:
        start, end = int(event["start"]), int(event["end"]) + _LATE
        hits = [
            one
            for one in findings
            if event["device"] in one.devices and start <= one.first["index"] <= end
        ]
        others = [one for one in others if one not in hits]
        if hits:
            found += 1
            earliest = min(hits, key=lambda one: one.first["index"])
            named += earliest.first["column"] in event["sensor"].split()
    return Events(len(events), found, named, len(others))


def skab(folder: Path, plan: Plan, findings: Sequence[FindingView]) -> Rows:
    """Each row after a run's first 400 is an alarm if a finding has been noticed and is open."""
    truths, alarms = [], []
    for event in _truth(folder, "events"):
        index = np.arange(_TRAINING_ROWS, len(plan.streams[event["device"]].y))
        truths.append((index >= int(event["start_row"])) & (index <= int(event["end_row"])))
        alarms.append(np.zeros(len(index), bool))
        for one in findings:
            if event["device"] in one.devices:
                alarms[-1] |= (index >= one.first["index"]) & (
                    one.is_open | (index < one.last["index"])
                )
    truth, alarm = np.concatenate(truths), np.concatenate(alarms)
    f1 = 2 * (truth & alarm).sum() / (truth.sum() + alarm.sum())
    return Rows(f1, alarm[~truth].mean(), 1 - alarm[truth].mean())


def lockdown(folder: Path, plan: Plan, findings: Sequence[FindingView]) -> Lockdown:
    """From 7 days before a region's onset to 21 after. One before that is `earlier` if it
    is on the load or the fleet's."""
    onsets = {event["device"]: _seconds(event["start"]) for event in _truth(folder, "events")}
    before = [
        one for one in findings if one.first["at"] < min(onsets[d] for d in one.devices) - 7 * _DAY
    ]
    earlier = [
        one
        for one in before
        if not one.first["device"] or one.first["column"] == plan.spec.data.target
    ]
    del onsets[_UNAFFECTED]
    found = [
        any(
            region in one.devices
            and one.first["kind"] == "deviates"
            and one.first["column"] == plan.spec.data.target
            and -7 * _DAY <= one.first["at"] - onset <= 21 * _DAY
            for one in findings
        )
        for region, onset in onsets.items()
    ]
    return Lockdown(len(found), sum(found), len(earlier), len(before) - len(earlier))


def _truth(folder: Path, name: str) -> list[dict[str, str]]:
    with (folder / "truth" / f"{name}.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def _seconds(text: str) -> float:
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()
