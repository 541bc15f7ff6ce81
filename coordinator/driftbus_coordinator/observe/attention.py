"""What an overview opens with: each condition, its advice, and what the operator said of it.

An item's `level` is `open` if it needs someone, `handled` once it is acknowledged, muted or
judged a fault, and `note` if it is only worth knowing.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from driftbus_coordinator.alerts.conditions import (
    Condition,
    device_conditions,
    recorded_conditions,
)
from driftbus_coordinator.alerts.handling import longest_mute
from driftbus_coordinator.alerts.outbox import describe_routes
from driftbus_coordinator.core.coordinator import Coordinator
from driftbus_coordinator.core.fleet import Fleet
from driftbus_coordinator.core.records import (
    ACKNOWLEDGED,
    ENROLMENTS,
    MUTES,
    QUARANTINED,
    VERDICTS,
    Mute,
)
from driftbus_coordinator.core.state import DeviceRecord
from driftbus_shared import sentences
from driftbus_shared.finding_events import BY_URGENCY

Item = dict[str, Any]
"""One of `attention` in `driftbus status --json`."""

NOTES = ("never_seen", "borrowing", "quarantined", "revoked", "failed")

_LEVELS = ("open", "handled", "note")
_SAID = ("verdict", "note", "muted_until", "mute_note")
_MANY = 4
"""From this many devices on, the same trouble is one line."""


class Group(NamedTuple):
    """One line of an overview: an item, or several alike that `text` sums up."""

    text: str
    items: list[Item]


def items(core: Coordinator) -> Iterator[Item]:
    yield from recorded_items(core)
    for device in list(core.fleet.state.devices.values()):
        yield from device_items(core.fleet, device)


def recorded_items(core: Coordinator) -> Iterator[Item]:
    """Those that do not come from a device's present state."""
    fleet = core.fleet
    for condition in recorded_conditions(fleet):
        yield _item(fleet, condition)
    for route in describe_routes(fleet):
        if route["problem"]:
            condition = Condition.seen("undelivered", None, subject=route["route"])
            yield _item(fleet, condition._replace(text=f"{condition.text}: {route['problem']}"))
    if core.failed.counts:
        yield _item(fleet, Condition.seen("failed", None))
    for name, record in list(fleet.records(ENROLMENTS).items()):
        if fleet.revoked(name):
            yield _item(fleet, Condition.seen("revoked", name, record["time"]))
    for name, remark in list(fleet.records(QUARANTINED).items()):
        condition = Condition.seen("quarantined", name, remark["time"])
        yield _item(fleet, condition) | {"note": remark["note"]}


def device_items(fleet: Fleet, device: DeviceRecord) -> list[Item]:
    found = device_conditions(fleet, device)
    if lender := device.online and device.cluster is None and fleet.resolve(device.borrowed):
        place = sentences.cluster_text(lender.id, fleet.cluster_name(lender.id))
        found.append(Condition.seen("borrowing", device.name, subject=place))
    if device.failed:
        found.append(Condition.seen("failed", device.name))
    return [_item(fleet, condition) for condition in found]


def _item(fleet: Fleet, condition: Condition) -> Item:
    kind, event = condition.kind, condition.event
    acknowledged = fleet.records(ACKNOWLEDGED).get(condition.key)
    judged = fleet.records(VERDICTS).get(condition.key)
    remark = judged if judged and (judged["note"] or not acknowledged) else acknowledged
    muted = longest_mute(fleet.records(MUTES).values(), condition, fleet.now)
    cause, like = (event.get("cause"), event.get("like")) if event else (None, None)
    return {
        "level": "note" if kind in NOTES else "handled" if remark or muted else "open",
        "kind": kind,
        "device": condition.device,
        "subject": condition.subject,
        "finding": event and event["finding"],
        "devices": event and event.get("devices"),
        "since": condition.since,
        "size": event and event.get("size"),
        "text": condition.text,
        "advice": sentences.advice(
            kind, condition.subject, fleet=condition.device is None, cause=cause
        ),
        "like": like and sentences.cluster_text(like, fleet.cluster_name(like)),
        "acknowledged": acknowledged and acknowledged["time"],
        "muted_until": muted and muted["until"],
        "mute_note": muted and muted["note"],
        "verdict": judged and judged["verdict"],
        "note": remark and remark["note"],
    }


def grouped(items: Iterable[Item]) -> list[Group]:
    """The worst first: by kind, then by size, and then by how long it has lasted."""
    alike: dict[tuple[Any, ...], list[Item]] = {}
    for item in sorted(items, key=urgency):
        key = item["level"], item["kind"], item["subject"], item["like"], item["advice"]
        said = bool(item["acknowledged"]), *(item[what] for what in _SAID)
        alike.setdefault((*key, *said, item["device"] is None), []).append(item)
    groups = []
    for (_, kind, subject, like, *_), same in alike.items():
        if len(same) >= _MANY and same[0]["device"]:
            groups.append(Group(sentences.many_text(len(same), kind, subject, like), same))
        else:
            groups += [Group(item["text"], [item]) for item in same]
    return sorted(groups, key=lambda group: urgency(group.items[0]))


def urgency(item: Item) -> tuple[int, int, float, bool, float]:
    kind = _LEVELS.index(item["level"]), BY_URGENCY.index(item["kind"])
    return *kind, -abs(item["size"] or 0), item["device"] is not None, item["since"] or 0


def verdict(items: Sequence[Item], devices: int, unjudged: int, mutes: Iterable[Mute]) -> str:
    """A mute silences alerts, and must not make the fleet look well."""
    lost = any(item["kind"] == "broker_lost" for item in items)
    if any(m["device"] is m["kind"] is m["column"] is None for m in mutes):
        count = sum(item["level"] == "handled" for item in items)
        hidden = f", with {sentences.count_text(count, 'problem')} open" if count else ""
        return f"All alerts are muted{hidden}" + f". {sentences.OUTAGE}" * lost
    if lost:
        return sentences.OUTAGE
    who = {item["device"] for item in items if item["level"] == "open"}
    return sentences.verdict_text(len(who - {None}), devices, None in who, unjudged)
