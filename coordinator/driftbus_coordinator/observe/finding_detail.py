"""One finding in full, for `driftbus findings N` and for its own address on the live page."""

from collections.abc import Mapping, Sequence
from typing import Any

from driftbus_coordinator.core.effects import Event
from driftbus_coordinator.observe.stored_findings import TABLES, findings_among
from driftbus_coordinator.storage.store import Store
from driftbus_shared.errors import UserError
from driftbus_shared.finding_events import finding_advice, finding_of
from driftbus_shared.verdicts import most_alike

MOST_ALIKE = 8
TYPES = (
    *("finding", "explained", "acknowledged", "unacknowledged"),
    *("verdict", "verdict_forgotten", "evidence_fetched"),
)
_OF_ALIKE = ("finding", "device", "state", "since", "closed", "text", "verdict")


def finding_detail(store: Store, number: int, now: float) -> dict[str, Any]:
    records = [store.records(table) for table in TABLES]
    return detail_among(store.events(types=TYPES), records, number, now)


def detail_among(
    events: Sequence[Event], records: Sequence[Mapping[str, Any]], number: int, now: float
) -> dict[str, Any]:
    """What `findings_among` gives of it, and further:

    - `advice`, which is empty once it is closed;
    - `handled`, if it is open, and acknowledged, muted or judged a fault;
    - `events`, all that are stored about it, oldest first;
    - `alike`, earlier findings like it: first those with a verdict, then the best matches.
    """
    findings = {one["finding"]: one for one in findings_among(events, records, now)}
    if (finding := findings.get(number)) is None:
        raise UserError(
            f"there is no finding {number}. `driftbus findings` lists those that are kept"
        )
    earlier = [(finding_of(one), one) for n, one in reversed(findings.items()) if n < number]
    alike = sorted(most_alike(finding_of(finding), earlier), key=lambda one: not one["verdict"])
    is_open = finding["state"] == "open"
    return finding | {
        "advice": finding_advice(finding) if is_open else "",
        "handled": is_open and any(finding[k] for k in ("acknowledged", "muted_until", "verdict")),
        "events": [event for event in events if event.get("finding") == number],
        "alike": [{key: one[key] for key in _OF_ALIKE} for one in alike[:MOST_ALIKE]],
    }
