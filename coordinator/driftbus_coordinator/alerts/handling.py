"""What the operator has said about a condition: that someone is on it, or to keep quiet a while."""

from collections.abc import Collection
from typing import Any

from driftbus_coordinator.alerts.conditions import Condition, conditions, outage_since
from driftbus_coordinator.core.fleet import Fleet
from driftbus_coordinator.core.records import (
    ACKNOWLEDGED,
    MUTES,
    OPEN_FINDINGS,
    Mute,
    Remark,
    Scope,
)
from driftbus_shared.errors import UserError


def open_finding(fleet: Fleet, number: int) -> Condition:
    if (event := fleet.records(OPEN_FINDINGS).get(str(number))) is None:
        raise UserError(f"no finding {number} is open. `driftbus findings` lists those that are")
    return Condition.of(event)


def acknowledge(fleet: Fleet, condition: Condition, note: str | None, undo: bool) -> None:
    """It lasts until the condition is over."""
    if undo:
        fleet.drop(ACKNOWLEDGED, condition.key)
    else:
        fleet.put(ACKNOWLEDGED, condition.key, Remark(time=round(fleet.now, 3), note=note))
    fleet.event("unacknowledged" if undo else "acknowledged", **identity(condition), note=note)


def identity(condition: Condition) -> dict[str, Any]:
    number = condition.event and condition.event["finding"]
    return {"finding": number, "device": condition.device, "kind": condition.kind}


def expire_acknowledgements(fleet: Fleet) -> None:
    """Those of what is no finding, and so has no closing event. Nothing is over while unheard."""
    keys = {key for key in fleet.records(ACKNOWLEDGED) if not key.isdigit()}
    if keys and outage_since(fleet) is None:
        for key in keys - {condition.key for condition in conditions(fleet)}:
            fleet.drop(ACKNOWLEDGED, key)


def scope_of(finding: Condition) -> Scope:
    """A finding's mute also covers its return, so that a flapping sensor stays quiet."""
    return {"device": finding.device or "", "kind": finding.kind, "column": finding.column}


def mute(fleet: Fleet, scope: Scope, seconds: float, note: str | None) -> Mute:
    record: Mute = {**scope, "until": round(fleet.now + seconds, 3), "note": note}
    fleet.put(MUTES, repr(sorted(scope.items())), record)
    fleet.event("muted", **record)
    return record


def unmute(fleet: Fleet, scope: Scope) -> list[Mute]:
    """End each mute that lies within `scope`."""
    return [_end(fleet, key) for key, m in list(fleet.records(MUTES).items()) if _covers(scope, m)]


def expire_mutes(fleet: Fleet) -> None:
    for key in [key for key, m in fleet.records(MUTES).items() if m["until"] <= fleet.now]:
        _end(fleet, key)


def longest_mute(mutes: Collection[Mute], condition: Condition, now: float) -> Mute | None:
    if not mutes:
        return None
    scope = scope_of(condition)
    covering = (m for m in mutes if m["until"] > now and _covers(m, scope))
    return max(covering, key=lambda m: m["until"], default=None)


def muted_until(mutes: Collection[Mute], condition: Condition, now: float) -> float | None:
    return record["until"] if (record := longest_mute(mutes, condition, now)) else None


def _covers(wide: Scope, narrow: Scope) -> bool:
    return all(wide[key] in (None, narrow[key]) for key in ("device", "kind", "column"))


def _end(fleet: Fleet, key: str) -> Mute:
    record = fleet.records(MUTES)[key]
    fleet.drop(MUTES, key)
    fleet.event("unmuted", **record | {"until": round(fleet.now, 3), "note": None})
    return record
