"""The findings of a run, as its events tell them."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from driftbus_lab.fleet import run_fleet
from driftbus_lab.plan import Event, Plan


class Told(NamedTuple):
    """A finding about `devices`, open from row `start` until before `end`, and noticed `at`."""

    devices: tuple[str, ...]
    kind: str
    column: str | None
    start: int
    end: float
    since: int
    at: float | None
    fleet: bool = False


def by_fleet(plan: Plan) -> list[Told]:
    return from_events(run_fleet(plan, "memory").events)


def from_events(events: Iterable[Event]) -> list[Told]:
    told: dict[int, Told] = {}
    for event in events:
        if event["type"] != "finding":
            continue
        number, device = event["finding"], event["device"]
        if event["state"] == "closed":
            told[number] = told[number]._replace(end=event["index"])
            continue
        devices = (device,) if device else tuple(event["devices"])
        rest = event["index"], math.inf, event["since_index"], event["at"], not device
        told[number] = Told(devices, event["kind"], event["column"], *rest)
    return list(told.values())
