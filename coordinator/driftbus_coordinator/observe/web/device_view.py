"""What the page says of one device: its findings and notes, its sensors, and its error."""

from typing import Any, Final

from driftbus_coordinator.core.effects import Event
from driftbus_coordinator.core.fleet import Fleet
from driftbus_coordinator.core.records import ENROLMENTS, OPEN_FINDINGS
from driftbus_coordinator.core.state import DeviceRecord
from driftbus_coordinator.observe import status
from driftbus_coordinator.observe.web.history import History
from driftbus_shared.finding_events import FindingView, pair
from driftbus_shared.findings import MAX_UNJUDGED
from driftbus_shared.sentences import UNJUDGED, Wording, cluster_text

_SENSORS = 200
_SHOWN: Final = ("finding", "device", "since", "at", "text", "verdict")
_STATES = {"out_of_range": "out of range", "labels_stopped": "no longer comes"}


def describe(name: str, fleet: Fleet, history: History, start: float) -> dict[str, Any] | None:
    """What is open on it stands in the overview. One that was only enrolled is not `seen`."""
    if (device := fleet.state.devices.get(name)) is None:
        if (enrolment := fleet.records(ENROLMENTS).get(name)) is None:
            return None
        summary = "It was silent for so long that its record was dropped."
        return {"seen": False, "summary": summary if enrolment.get("forgotten") else ""}
    line = history.timelines.devices.get(name)
    lasting = [view for view in pair(fleet.records(OPEN_FINDINGS).values()) if name in view.devices]
    return {
        "seen": True,
        "summary": _summary(device, fleet),
        "last_contact": device.heard,
        "closed": [
            closed_line(event)
            for event in reversed(line.closed_findings if line else ())
            if event["time"] >= start
        ],
        "notes": [
            {"since": note["since"], "text": note["text"]}
            for note in reversed(line.notes if line else ())
            if note["time"] >= start
        ],
        "sensors": _sensors(device, fleet, lasting),
        "errors": history.errors.since(name, start),
    }


def closed_line(event: Event) -> dict[str, Any]:
    return {key: event.get(key) for key in _SHOWN}


def _summary(device: DeviceRecord, fleet: Fleet) -> str:
    if not fleet.spec.data.target:
        return f"It has monitored {device.rows:,} rows."
    served = fleet.resolve(device.cluster) or fleet.resolve(device.borrowed)
    model = cluster_text(served.id, fleet.cluster_name(served.id)) if served else "its own"
    text = f"It predicts with the model of {model}" if served else "It predicts with its own model"
    if device.loss is None:
        return f"{text}. It has too few labels to tell how well."
    return f"{text}, and is {Wording.of(fleet.spec.data).erring(device.loss)}."


def _sensors(
    device: DeviceRecord, fleet: Fleet, lasting: list[FindingView]
) -> list[dict[str, Any]]:
    """Nothing is known of the sensors of a device that cannot report."""
    data, kinds = fleet.spec.data, {view.last["column"]: view.last["kind"] for view in lasting}
    silent = ("offline", "unknown", "revoked", "needs_upgrade")
    heard = status.condition_of(device, fleet) not in silent
    unjudged = status.unjudged_columns(fleet, device.name)
    known = heard and None not in kinds and len(unjudged) < MAX_UNJUDGED
    usual = "as expected" if known else "unknown"
    columns = sorted(data.columns, key=lambda name: name not in kinds)[:_SENSORS]
    states = {name: _STATES.get(kind, kind) for name, kind in kinds.items()}
    if device.loss is None:
        states.setdefault(data.target, "too few labels")
    for name, why in unjudged.items() if heard else ():
        states.setdefault(name, f"not judged yet: {UNJUDGED[why]}")
    for event in (view.last for view in lasting if "like" in view.last):
        states[event["column"]] = f"like cluster {event['like']}"
    numbers = {view.last["column"]: view.last["finding"] for view in lasting}
    return [{"name": n, "state": states.get(n, usual), "finding": numbers.get(n)} for n in columns]
