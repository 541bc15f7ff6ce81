"""A run's findings, each from where it began to where it ended."""

from typing import NamedTuple

from driftbus_lab.report.axis import Axis
from driftbus_lab.report.table import Column, Table
from driftbus_lab.run_folder.run import Run
from driftbus_shared.finding_events import FindingView, pair


class FindingSpan(NamedTuple):
    """Where a finding lies on the report's axis. One that is open ends where the data does."""

    view: FindingView
    start: float
    end: float

    def text(self, axis: Axis) -> str:
        length = "since" if self.view.is_open else f"for {axis.length(self.end - self.start)} from"
        return f"{self.view.last['text']}, {length} {axis.text(self.start)}"


def finding_spans(run: Run) -> list[FindingSpan]:
    """In the order in which they began."""
    axis = Axis.of(run)
    ends: dict[str | None, float] = {name: axis.only(name).span[1] for name in axis.lengths}
    ends[None] = axis.span[1]
    spans = []
    for view in pair(run.record.events):
        e = view.last
        if (device := e["device"]) in ends:
            start, end = (e["since"], e["at"]) if axis.times else (e["since_index"], e["index"])
            spans.append(FindingSpan(view, start, max(end, ends[device]) if view.is_open else end))
    return sorted(spans, key=lambda span: span.start)


def findings_table(run: Run) -> Table:
    axis = Axis.of(run)
    columns = [
        Column("device", "Device"),
        Column("since", "Since"),
        Column("until", "Until"),
        Column("kind", "Kind"),
        Column("column", "Column"),
        Column("text", "What was found"),
    ]
    rows = [
        [
            view.last["device"] or "the fleet",
            axis.text(start),
            "still open" if view.is_open else axis.text(end),
            *(view.last["kind"], view.last["column"], view.last["text"]),
        ]
        for view, start, end in sorted(finding_spans(run), key=lambda span: not span.view.is_open)
    ]
    return Table("findings", "Each finding", "", columns, rows)
