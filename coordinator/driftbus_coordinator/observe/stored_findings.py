"""The findings in a store, each with its closing, and with what the operator has said of it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Final

from driftbus_coordinator.alerts.conditions import Condition
from driftbus_coordinator.alerts.handling import muted_until
from driftbus_coordinator.core.effects import Event
from driftbus_coordinator.core.records import (
    ACKNOWLEDGED,
    MUTES,
    OPEN_FINDINGS,
    UNDONE_VERDICTS,
    VERDICTS,
    Judgement,
    Table,
)
from driftbus_coordinator.observe.tables import table
from driftbus_coordinator.storage.store import Store
from driftbus_shared.finding_events import explained, pair
from driftbus_shared.sentences import time_text

_MOMENT: Final = ("index", "at", "time")
TABLES: tuple[Table[Any], ...] = (OPEN_FINDINGS, VERDICTS, UNDONE_VERDICTS, ACKNOWLEDGED, MUTES)


def read_findings(store: Store, now: float) -> list[dict[str, Any]]:
    """As `driftbus findings --json` prints them."""
    events = store.events(types=["finding", "explained"])
    return findings_among(events, [store.records(one) for one in TABLES], now)


def findings_among(
    stored: Sequence[Event], records: Sequence[Mapping[str, Any]], now: float
) -> list[dict[str, Any]]:
    """`records` are those of `TABLES`. One that is open, or has a verdict, outlasts its events."""
    still_open, verdicts, undone, acknowledged, mutes = records
    events = [*stored, *still_open.values()]
    kept = {event["finding"] for event in events if event["type"] == "finding"}
    gone = [one["event"] for one in verdicts.values() if one["event"]["finding"] not in kept]
    views = pair([*events, *({**event, "state": "closed"} for event in gone)])
    taken_back = {str(one["event"]["finding"]) for one in undone.values()} - verdicts.keys()
    return [
        {k: v for k, v in explained(view.first, view.last).items() if k not in ("type", "id")}
        | (dict.fromkeys(_MOMENT) if view.first["state"] == "closed" else {})
        | {
            "state": view.last["state"],
            "closed": None if view.is_open else _closing(view.last, taken_back),
            "verdict": _said(verdicts.get(str(view.first["finding"]))),
            "acknowledged": acknowledged.get(str(view.first["finding"])),
            "muted_until": muted_until(mutes.values(), Condition.of(view.first), now)
            if view.is_open
            else None,
        }
        for view in views
    ]


def _closing(event: Mapping[str, Any], taken_back: set[str]) -> dict[str, Any]:
    """It names the verdict that closed it, unless that has been undone."""
    stands = str(event.get("verdict_on", event["finding"])) not in taken_back
    keys = (*_MOMENT, "outcome", *("verdict", "verdict_on") * stands)
    return {key: value for key, value in event.items() if key in keys}


def lines(findings: list[dict[str, Any]]) -> Iterator[str]:
    rows = [
        [
            str(finding["finding"]),
            state_text(finding),
            time_text(finding["since"]),
            time_text(finding["closed"]["at"]) if finding["closed"] else "-",
            finding["device"] or "(fleet)",
            finding["kind"],
            finding["text"],
        ]
        for finding in findings
    ]
    return table(["finding", "state", "since", "until", "device", "kind", "what"], "><<<<<<", rows)


def note_lines(notes: list[dict[str, Any]]) -> Iterator[str]:
    rows = [[time_text(n["since"]), n["device"], n["kind"], n["text"]] for n in notes]
    return table(["since", "device", "kind", "what"], "<<<<", rows)


def _said(record: Judgement | None) -> dict[str, Any] | None:
    return record and {"verdict": record["verdict"], "note": record["note"], "time": record["time"]}


def state_text(finding: Mapping[str, Any]) -> str:
    verdict = (finding["verdict"] or finding["closed"] or {}).get("verdict", "")
    said = {
        verdict: verdict,
        "acknowledged": finding["acknowledged"],
        "muted": finding["muted_until"],
    }
    return ", ".join([finding["state"], *(word for word, value in said.items() if value)])
