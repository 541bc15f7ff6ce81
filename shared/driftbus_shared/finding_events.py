"""A finding as people and their programs get it: its JSON events, and the view of them.

The coordinator publishes, stores and alerts with the event as it is. So a field that is added to
`FindingFields` and to `event_fields` reaches all of these, and `driftbus findings --json`.
"""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple, NotRequired, cast

from typing_extensions import TypedDict  # Before Python 3.12, pydantic can check only this one.

from driftbus_shared.findings import Finding, Kind, Moment, Relative, Seconds, Symptom, Trend
from driftbus_shared.messages import Count
from driftbus_shared.privacy import coarse
from driftbus_shared.sentences import advice, cluster_text, finding_text, resemblance_text
from driftbus_shared.spec import Name
from driftbus_shared.verdicts import Word

BY_URGENCY = (
    *("broker_lost", "undelivered", "rows_rejected", "input_stopped", "stuck", "missing"),
    *("out_of_range", "deviates", "entered", "cloned", "offline", "needs_upgrade"),
    *("labels_stopped", "behind", "uncounted", "never_seen", "borrowing", "quarantined"),
    *("revoked", "failed"),
)
"""The kinds of finding, among all else that a coordinator sees. The most pressing is first."""


class CurveFields(TypedDict):
    """As `findings.Curve`."""

    first: Count
    last: Count
    values: list[Relative]


class Peers(TypedDict):
    """How many peers with input were asked when it was reported, and which showed the same."""

    polled: Count
    showing: list[Name]


class Resemblance(TypedDict):
    """A finding that the operator has judged a fault, with the note that was given."""

    finding: Count
    device: Name | None
    note: str | None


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
    degrees: NotRequired[float]
    """The same for an angle."""
    cause: NotRequired[Literal["wear", "unclear", "cluster"]]
    """What lies behind a deviation, if that is not simply its column."""
    like: NotRequired[Count]
    """The cluster that is the cause: the device has moved to it, and behaves like its members."""
    trend: NotRequired[Trend]
    rival: NotRequired[str]
    curve: NotRequired[CurveFields]
    pattern: NotRequired[dict[str, list[Relative]]]
    resembles: NotRequired[Resemblance]


class NoteEvent(FindingFields):
    type: Literal["note"]


class ExplainedEvent(FindingFields):
    """An open finding's fields anew, as what explains it or what it resembles has changed."""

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
    peers: NotRequired[Peers]
    verdict: NotRequired[Word]
    """What closed it, if that was a verdict."""
    verdict_on: NotRequired[Count]
    """The finding on which that verdict was given, if it is another."""
    outcome: NotRequired[str]
    """Why it closed, if its cause may last."""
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
    details = finding.model_dump(mode="json", include={"rival", "curve", "pattern"})
    details |= {"trend": trend}
    fields = cast(FindingFields, fields | {key: value for key, value in details.items() if value})
    if kind == "deviates":
        sign = -1 if trend == "lower" else 1
        fields["size"] = finding.size and coarse(sign * finding.size)
        if finding.degrees:
            fields["degrees"] = coarse(sign * finding.degrees)
        if like is not None:
            fields["cause"], fields["like"] = "cluster", like
        elif trend == "drifting" or finding.rival:
            fields["cause"] = "wear" if trend == "drifting" else "unclear"
    return fields


def resembling(event: Mapping[str, Any], resembles: Resemblance | None) -> FindingFields:
    """An event's `FindingFields`, with this in the place of what it has resembled so far."""
    fields = {key: value for key, value in event.items() if key in FindingFields.__annotations__}
    if before := fields.pop("resembles", None):
        fields["text"] = fields["text"].removesuffix(f"; {resemblance_text(before)}")
    if resembles:
        text = f"{fields['text']}; {resemblance_text(resembles)}"
        fields |= {"text": text, "resembles": resembles}
    return cast(FindingFields, fields)


def finding_of(event: Mapping[str, Any]) -> Finding:
    """As much of the finding behind an event as it takes to compare it with others."""
    return Finding(
        symptom=Symptom(event["kind"], event["column"], event.get("trend")),
        since=Moment(index=event["since_index"]),
        opened=Moment(index=event["index"] or event["since_index"]),
        rival=event.get("rival"),
        pattern=event.get("pattern"),
    )


def explained(event: FindingEvent, fields: Mapping[str, Any]) -> FindingEvent:
    """A finding's event with the text and the cause that `fields` have."""
    keys = "text", "cause", "like", "resembles"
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
