"""What the operator has said about a condition: that someone is on it, or to keep quiet a while."""

from collections.abc import Collection

from driftbus_coordinator.alerts.conditions import Condition
from driftbus_coordinator.core.fleet import Fleet
from driftbus_coordinator.core.state import Record
from driftbus_shared.errors import UserError

_FLEET = ""
"""In a mute, the device of what is about the whole fleet. None stands for any."""


def open_finding(fleet: Fleet, number: int) -> Condition:
    if (event := fleet.records("finding").get(str(number))) is None:
        raise UserError(f"no finding {number} is open. `driftbus findings` lists those that are")
    return Condition.of(event)


def acknowledge(fleet: Fleet, finding: Condition, note: str | None, undo: bool) -> None:
    """It lasts until the finding closes."""
    if undo:
        fleet.drop("acknowledged", finding.key)
    else:
        fleet.put("acknowledged", finding.key, {"time": round(fleet.now, 3), "note": note})
    kind = "unacknowledged" if undo else "acknowledged"
    fleet.event(kind, finding=int(finding.key), device=finding.device, note=note)


def scope_of(finding: Condition) -> Record:
    """A finding's mute also covers its return, so that a flapping sensor stays quiet."""
    return {"device": finding.device or _FLEET, "kind": finding.kind, "column": finding.column}


def mute(fleet: Fleet, scope: Record, seconds: float, note: str | None) -> Record:
    record = scope | {"until": round(fleet.now + seconds, 3), "note": note}
    fleet.put("mute", repr(sorted(scope.items())), record)
    fleet.event("muted", **record)
    return record


def unmute(fleet: Fleet, scope: Record) -> list[Record]:
    """End each mute that lies within `scope`."""
    return [_end(fleet, key) for key, m in list(fleet.records("mute").items()) if _covers(scope, m)]


def expire_mutes(fleet: Fleet) -> None:
    for key in [key for key, m in fleet.records("mute").items() if m["until"] <= fleet.now]:
        _end(fleet, key)


def muted_until(mutes: Collection[Record], condition: Condition, now: float) -> float | None:
    if not mutes:
        return None
    scope = scope_of(condition)
    return max((m["until"] for m in mutes if m["until"] > now and _covers(m, scope)), default=None)


def _covers(wide: Record, narrow: Record) -> bool:
    return all(wide[key] in (None, narrow[key]) for key in ("device", "kind", "column"))


def _end(fleet: Fleet, key: str) -> Record:
    record = fleet.records("mute")[key]
    fleet.drop("mute", key)
    fleet.event("unmuted", **record | {"until": round(fleet.now, 3), "note": None})
    return record
