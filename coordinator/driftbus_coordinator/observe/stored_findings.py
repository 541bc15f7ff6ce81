"""The findings in a store, each with its closing, and with what the operator has said of it."""

from collections.abc import Collection, Iterator

from driftbus_coordinator.alerts.conditions import Condition
from driftbus_coordinator.alerts.handling import muted_until
from driftbus_coordinator.core.effects import Event
from driftbus_coordinator.core.state import Record
from driftbus_coordinator.observe.tables import table
from driftbus_coordinator.storage.store import Store
from driftbus_shared.sentences import time_text


def paired(events: Collection[Event]) -> list[Record]:
    """One record for each finding, oldest first. A closing event repeats all of the opening one
    but its moment, so it is enough once that has passed out of the store."""
    findings: dict[int, Record] = {}
    for event in events:
        moment = {key: event[key] for key in ("index", "at", "time")}
        told = {key: value for key, value in event.items() if key not in ("type", "id")}
        if event["state"] == "open":
            findings[event["finding"]] = told | {"closed": None}
        else:
            opened = findings.get(event["finding"], told | dict.fromkeys(moment))
            findings[event["finding"]] = opened | {"state": "closed", "closed": moment}
    return [findings[number] for number in sorted(findings)]


def read_findings(store: Store, now: float) -> list[Record]:
    """An open finding is kept for as long as it lasts, whatever becomes of its event."""
    findings = paired([*store.records("finding").values(), *store.events(types=["finding"])])
    acknowledged, mutes = store.records("acknowledged"), store.records("mute").values()
    for finding in findings:
        lasts = finding["state"] == "open"
        finding["acknowledged"] = acknowledged.get(str(finding["finding"]))
        finding["muted_until"] = muted_until(mutes, Condition.of(finding), now) if lasts else None
    return findings


def lines(findings: list[Record]) -> Iterator[str]:
    rows = [
        [
            str(finding["finding"]),
            _state(finding),
            time_text(finding["since"]),
            time_text(finding["closed"]["at"]) if finding["closed"] else "-",
            finding["device"] or "(fleet)",
            finding["kind"],
            finding["text"],
        ]
        for finding in findings
    ]
    return table(["finding", "state", "since", "until", "device", "kind", "what"], "><<<<<<", rows)


def _state(finding: Record) -> str:
    said = {"acknowledged": finding["acknowledged"], "muted": finding["muted_until"]}
    return ", ".join([finding["state"], *(word for word, value in said.items() if value)])
