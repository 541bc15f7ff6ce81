"""A finding as people and their programs get it: its JSON events, and the view of them.

The coordinator publishes, stores and alerts with the event as it is. So a field that is added to
`FindingFields` and to `event_fields` reaches all of these, and `driftbus findings --json`.
"""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple, NotRequired, cast

from typing_extensions import TypedDict  # Before Python 3.12, pydantic can check only this one.

from driftbus_shared.findings import Finding, Kind, Seconds
from driftbus_shared.messages import Count
from driftbus_shared.privacy import coarse
from driftbus_shared.sentences import advice, cluster_text, finding_text
from driftbus_shared.spec import Name

BY_URGENCY = (
    *("broker_lost", "undelivered", "input_stopped", "stuck", "missing", "out_of_range"),
    *("deviates", "entered", "cloned", "offline", "needs_upgrade", "labels_stopped", "behind"),
    *("uncounted", "never_seen", "borrowing", "quarantined", "revoked", "failed"),
)
"""The kinds of finding, among all else that a coordinator sees. The most pressing is first."""


class FindingFields(TypedDict):
    """`index` and `at` say when it was noticed or closed. The fleet's finding has no `device`."""

    device: Name | None
    kind: Kind
    column: str | None
    index: Count
    since_index: Count
    at: Seconds
    since: Seconds
    text: str
    size: NotRequired[float | None]
    """Of a deviation, in standard deviations of its column. It is negative for a lower one."""
    cause: NotRequired[Literal["wear", "unclear", "cluster"]]
    """What lies behind a deviation, if that is not simply its column."""
    like: NotRequired[Count]
    """The cluster that is the cause: the device has moved to it, and behaves like its members."""


class NoteEvent(FindingFields):
    type: Literal["note"]


class ExplainedEvent(FindingFields):
    """An open finding's fields anew, as the cluster that explains it has changed."""

    type: Literal["explained"]
    finding: Count


class FindingEvent(FindingFields):
    """`finding` is its number. The closing event repeats the opening one, at a later moment."""

    type: Literal["finding"]
    finding: Count
    state: Literal["open", "closed"]
    cluster: NotRequired[Count | None]
    devices: NotRequired[list[Name]]
    """Those that showed a finding of the fleet when it opened."""
    id: NotRequired[Count]
    time: NotRequired[float]


def event_fields(
    finding: Finding, device: str | None, like: int | None = None, like_name: str | None = None
) -> FindingFields:
    """Of a finding whose moments have been given times."""
    place = None if like is None else cluster_text(like, like_name)
    fields: FindingFields = {
        "device": device,
        "kind": finding.symptom.kind,
        "column": finding.symptom.column,
        "index": finding.opened.index,
        "since_index": finding.since.index,
        "at": cast(float, finding.opened.time),
        "since": cast(float, finding.since.time),
        "text": finding_text(finding, fleet=device is None, like=place),
    }
    kind, _, trend = finding.symptom
    if kind == "deviates":
        fields["size"] = finding.size and coarse(
            -finding.size if trend == "lower" else finding.size
        )
        if like is not None:
            fields["cause"], fields["like"] = "cluster", like
        elif trend == "drifting" or finding.rival:
            fields["cause"] = "wear" if trend == "drifting" else "unclear"
    return fields


def explained(event: FindingEvent, fields: Mapping[str, Any]) -> FindingEvent:
    """A finding's event with the text and the cause that `fields` have."""
    keys = "text", "cause", "like"
    kept = {key: value for key, value in event.items() if key not in keys}
    return cast(FindingEvent, kept | {key: fields[key] for key in keys if key in fields})


def finding_advice(event: Mapping[str, Any]) -> str:
    """What to do about a finding or another alert."""
    kind, column, cause = event["kind"], event.get("column"), event.get("cause")
    return advice(kind, column, fleet=event["device"] is None, cause=cause)


class FindingView(NamedTuple):
    """The oldest and the newest known event of one finding.

    `first` opened it, unless that event is no longer kept. `last` closed it, unless it is open.
    """

    first: FindingEvent
    last: FindingEvent

    @property
    def is_open(self) -> bool:
        return self.last["state"] == "open"

    @property
    def devices(self) -> list[str]:
        """Those that it is about."""
        device = self.first["device"]
        return [device] if device else self.first.get("devices", [])

    @property
    def rank(self) -> int:
        """The most pressing has the lowest. All that are over share the highest."""
        return BY_URGENCY.index(self.last["kind"]) if self.is_open else len(BY_URGENCY)

    @property
    def advice(self) -> str:
        """What to do about it. Empty once it is over."""
        return finding_advice(self.last) if self.is_open else ""


def pair(events: Iterable[Mapping[str, Any]]) -> list[FindingView]:
    """The findings among events of any type, oldest first."""
    views: dict[int, FindingView] = {}
    for event in events:
        if event["type"] == "finding":
            known, last = views.get(event["finding"]), cast(FindingEvent, event)
            views[last["finding"]] = FindingView(known.first if known else last, last)
        elif event["type"] == "explained" and (known := views.get(event["finding"])):
            views[event["finding"]] = known._replace(last=explained(known.last, event))
    return [views[number] for number in sorted(views)]


def finding_url(page_url: str, number: int) -> str:
    """A finding's own address on the live page."""
    return f"{page_url}#finding={number}"
