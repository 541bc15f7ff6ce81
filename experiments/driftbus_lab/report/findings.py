"""A run's findings, each from where it began to where it ended, the worst first."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from driftbus_lab.plan import Event
from driftbus_lab.report.axis import Axis
from driftbus_lab.report.table import COUNT, Column, Table
from driftbus_lab.run_folder.run import Run
from driftbus_shared.finding_events import BY_URGENCY, FindingView, pair

_SCOPE = "device", "kind", "column"


class FindingSpan(NamedTuple):
    """Where a finding lies on the report's axis. One that is open ends where the data does.

    `handled` says how a real fleet's operator has dealt with it, if they have.
    """

    view: FindingView
    start: float
    end: float
    handled: str = ""

    @property
    def number(self) -> int:
        return self.view.last["finding"]

    @property
    def device(self) -> str | None:
        return self.view.last["device"]

    @property
    def pressing(self) -> bool:
        return self.view.is_open and not self.handled

    @property
    def state(self) -> str:
        return (self.handled or "open") if self.view.is_open else "over"

    @property
    def severity(self) -> tuple[int, bool, float, float]:
        """The worst is lowest: by kind as on the live page, then the largest, then the longest.
        A deviation that a cluster explains follows those that nothing does."""
        e = self.view.last
        size = abs(e.get("size") or 0)
        return BY_URGENCY.index(e["kind"]), "like" in e, -size, self.start - self.end

    def period(self, axis: Axis) -> str:
        if self.view.is_open:
            return open_period(axis, self.start, self.end)
        return f"From {axis.text(self.start)}, and over after {axis.length(self.end - self.start)}."

    def text(self, axis: Axis) -> str:
        return f"{self.view.last['text']}. {self.period(axis)}"


def open_period(axis: Axis, start: float, end: float) -> str:
    return f"Since {axis.text(start)}, for {axis.length(end - start)} so far."


def finding_spans(run: Run) -> list[FindingSpan]:
    """Those that are open and unhandled, then the handled, then those that are over."""
    axis, events = Axis.of(run), run.record.events
    known = {None, *axis.lengths}
    views = [view for view in pair(events) if view.last["device"] in known]
    ends = {name: axis.only(name).span[1] for name in axis.lengths}
    remarks, mutes, spans = _remarks(events), _mutes(events), []
    for view in views:
        e, last = view.last, axis.span[1]
        start, end = (e["since"], e["at"]) if axis.times else (e["since_index"], e["index"])
        if view.is_open:  # A silence lasts for as long as any device's log does.
            end = last if e["kind"] == "input_stopped" else ends.get(e["device"] or "", last)
        elif end < start and (logged := [name for name in view.devices if name in ends]):
            end = axis.at(logged[0], e["index"])  # The coordinator closed it, by its own clock.
        muted = next((_said("muted", mute) for mute in mutes if _covers(mute, e)), "")
        spans.append(FindingSpan(view, start, max(start, end), remarks.get(e["finding"]) or muted))
    return sorted(spans, key=lambda span: (not span.view.is_open, not span.pressing, span.severity))


def _remarks(events: Iterable[Event]) -> dict[int, str]:
    """The verdict on each finding, or else its acknowledgement."""
    acknowledged, judged = {}, {}
    for e in events:
        if e["type"] in ("acknowledged", "unacknowledged"):
            acknowledged[e["finding"]] = _said(e["type"], e) * (e["type"] == "acknowledged")
        elif e["type"] == "verdict":
            judged[e["finding"]] = "" if e.get("undone") else _said(f"judged {e['verdict']}", e)
    return acknowledged | {number: text for number, text in judged.items() if text}


def _mutes(events: Iterable[Event]) -> list[Event]:
    """Those in force at the end. One that runs out has an `unmuted` event too."""
    newest = {tuple(map(e.get, _SCOPE)): e for e in events if e["type"] in ("muted", "unmuted")}
    return [event for event in newest.values() if event["type"] == "muted"]


def _covers(mute: Event, finding: Mapping[str, Any]) -> bool:
    """A mute's empty device is the fleet as a whole."""
    return all(mute.get(key) in (None, finding[key] or "") for key in _SCOPE)


def _said(word: str, event: Event) -> str:
    return f"{word}: {event['note']}" if event.get("note") else word


def findings_table(run: Run) -> Table:
    axis = Axis.of(run)
    columns = [
        Column("device", "Device"),
        Column("since", "Since"),
        Column("until", "Until"),
        Column("kind", "Kind"),
        Column("column", "Column"),
        Column("finding", "Number", COUNT),
        Column("state", "State"),
        Column("text", "What was found"),
    ]
    rows = [
        [
            span.device or "the fleet",
            axis.text(span.start),
            "still open" if span.view.is_open else axis.text(span.end),
            *(span.view.last["kind"], span.view.last["column"], span.number, span.state),
            span.view.last["text"],
        ]
        for span in finding_spans(run)
    ]
    return Table("findings", "All findings as a table", axis.zone_note, columns, rows, folded=True)
