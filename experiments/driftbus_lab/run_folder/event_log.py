"""Reading events: JSON lines, each perhaps after its topic as `mosquitto_sub -v` prints it."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import BaseModel, RootModel, ValidationError

from driftbus_lab.plan import Event
from driftbus_lab.run_folder.logs import Note, Skipped, lines
from driftbus_shared.config import Frozen, explain
from driftbus_shared.errors import UserError, unknown
from driftbus_shared.finding_events import ExplainedEvent, FindingEvent, NoteEvent
from driftbus_shared.messages import Count, Reason, Span
from driftbus_shared.spec import Name

_TOPIC = re.compile(r"driftbus/([^/ ]+)/(events/)?\S* ")


class _Event(Frozen):
    """The fields that scoring and the report rely on. An event may have others."""

    type: str
    id: Count | None = None


class _Move(_Event):
    device: Name | None = None
    index: Count | None = None
    cluster: Count | None = None
    reason: Reason | None = None


class _Alarm(_Move):
    device: Name
    index: Count


class _OfCluster(_Move):
    cluster: Count


class _Merge(_OfCluster):
    into: Count


class _Contribution(Span):
    device: Name


class _Aggregation(_Event):
    cluster: Count
    version: Count
    contributions: tuple[_Contribution, ...]
    members: tuple[Name, ...] = ()


class _Remark(_Event):
    finding: Count
    note: str | None = None


class _Verdict(_Remark):
    verdict: str


class _Mute(_Event):
    device: str | None = None
    kind: str | None = None
    column: str | None = None
    note: str | None = None


_SHAPES: dict[str, type[BaseModel]] = {
    "drift": _Alarm,
    "stable": _Alarm,
    "joined": _OfCluster,
    "founded": _OfCluster,
    "pruned": _OfCluster,
    "rolled_back": _OfCluster,
    "merged": _Merge,
    "aggregation": _Aggregation,
    "finding": RootModel[FindingEvent],
    "note": RootModel[NoteEvent],
    "explained": RootModel[ExplainedEvent],
    "acknowledged": _Remark,
    "unacknowledged": _Remark,
    "verdict": _Verdict,
    "muted": _Mute,
    "unmuted": _Mute,
}


def read_events(path: Path, note: Note, fleet: str | None = None) -> list[Event]:
    """In the file's order. MQTT may deliver an event twice; it is kept once."""
    skipped = Skipped()
    fleets: dict[str, dict[str, Event]] = defaultdict(dict)
    for number, line in enumerate(lines(path), 1):
        topic = _TOPIC.match(line)
        text = line[topic.end() if topic else 0 :].strip()
        if not text or (topic and not topic[2]):
            continue
        event = _parse(text)
        if isinstance(event, str):
            skipped.add(path, number, event)
        else:
            fleets[topic[1] if topic else ""].setdefault(
                text if "id" in event else str(number), event
            )
    if skipped.count and not fleets:
        raise UserError(f"there is no event in {skipped.first}")
    skipped.report(note)
    names = sorted(name for name in fleets if name)
    if fleet and names and fleet not in names:
        raise unknown(f"fleet in {path}:", fleet, names)
    if not fleet and len(names) > 1:
        raise UserError(f"{path} holds the fleets {', '.join(names)}. Choose one with --fleet")
    chosen = (own for name, own in fleets.items() if not fleet or name in ("", fleet))
    return [event for own in chosen for event in own.values()]


def _parse(text: str) -> Event | str:
    """The event, or why the line is none."""
    try:
        event: Any = json.loads(text)
    except (ValueError, RecursionError):
        return "it is not JSON"
    if not isinstance(event, dict) or not isinstance(event.get("type"), str):
        return "it has no type"
    try:
        _SHAPES.get(event["type"], _Event).model_validate_json(text, strict=True)
    except ValidationError as error:
        return explain(error)
    return event


def missing_events(events: Iterable[Event]) -> int:
    """How many ids are absent between the lowest and the highest."""
    ids = {event["id"] for event in events if event.get("id") is not None}
    return max(ids) - min(ids) + 1 - len(ids) if ids else 0


def live_clusters(events: Iterable[Event], seen: Iterable[int]) -> list[int]:
    """Those that were `seen` or that an event names, less the merged and the pruned."""
    named, gone = set(seen), set[int]()
    for event in events:
        if event["type"] in _SHAPES and event.get("cluster") is not None:
            (gone if event["type"] in ("merged", "pruned") else named).add(event["cluster"])
    return sorted(named - gone)
