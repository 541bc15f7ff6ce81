"""Each device's own view: its error, clusters and sensors along one axis, and what happened to it.

Places are percentages of the chart, which the page draws without a script at any width.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from driftbus_lab.report.axis import Axis
from driftbus_lab.report.evidence_views import EvidenceView
from driftbus_lab.report.findings import FindingSpan, finding_spans
from driftbus_lab.report.lanes import Bar, Lanes, bar, finding_bars, fleet_lanes
from driftbus_lab.report.moves import story
from driftbus_lab.report.ranking import Concern
from driftbus_lab.report.timeline import stays
from driftbus_lab.run_folder.run import Run
from driftbus_lab.scoring.prediction import binned_errors, quality
from driftbus_shared.sentences import UNJUDGED, count_text

T = TypeVar("T")

_POINTS = 80
_LISTED = 50
"""Of a device's moves, of its notes, and of its findings that have no plots."""


class SensorLane(NamedTuple):
    """A sensor, with a bar for each of its findings."""

    name: str
    state: str
    failing: bool
    bars: Sequence[Bar]


class Listed(NamedTuple, Generic[T]):
    shown: Sequence[T]
    left_out: int


def _newest(items: Sequence[T]) -> Listed[T]:
    return Listed(items[-_LISTED:], max(len(items) - _LISTED, 0))


class DeviceView(NamedTuple):
    """`line` is the error as an SVG path, and `top` the error at the chart's upper edge.

    `silence` is said of a log that has ended early with no finding, and `others` shows that the
    fleet went on. `findings` are those that have no `evidence` here, with their numbers.
    """

    name: str
    summary: str
    silence: Concern | None
    others: Lanes | None
    evidence: Sequence[EvidenceView]
    line: str
    top: str
    ticks: Sequence[tuple[float, str]]
    axis: str
    clusters: Sequence[Bar]
    sensors: Sequence[SensorLane]
    findings: Listed[tuple[int, str]]
    notes: Listed[str]
    moves: Listed[tuple[str, str, str]]


def device_views(
    run: Run, names: Sequence[str], found: Sequence[Concern], evidence: Mapping[int, EvidenceView]
) -> Iterator[DeviceView]:
    whole, silences = Axis.of(run), {c.device: c for c in found if c.finding is None}
    findings, moves = defaultdict(list), defaultdict(list)
    for span in finding_spans(run):
        for device in span.view.devices:
            findings[device].append(span)
    notes = defaultdict(list)
    for note in (event for event in run.record.events if event["type"] == "note"):
        when = whole.text(note["since" if whole.times else "since_index"])
        notes[note["device"]].append(f"{when}: {note['text']}.")
    for move in story(run):
        moves[move.device].append((move.when, move.text, move.figures))
    for name in names:
        axis, trace, own = whole.only(name), run.record.traces[name], findings[name]
        plotted = {s.number: evidence[s.number] for s in own if s.device and s.number in evidence}
        rest = [span for span in own if span.number not in plotted]
        yield DeviceView(
            name,
            _summary(run, name),
            silences.get(name),
            fleet_lanes(whole, [name], own, others=True) if name in silences else None,
            list(plotted.values()),
            *_error_line(run, name, axis),
            ticks=[(axis.place(at), text) for at, text in axis.ticks(6).items()],
            axis=axis.title,
            clusters=[
                bar(axis, axis.at(name, start), axis.at(name, stop))._replace(cluster=cluster)
                for start, stop, cluster in stays(trace)
                if cluster >= 0
            ],
            sensors=list(_sensors(run, name, axis, own, silent=name in silences)),
            findings=Listed(
                [(span.number, span.text(axis)) for span in rest[:_LISTED]], len(rest[_LISTED:])
            ),
            notes=_newest(notes[name]),
            moves=_newest(moves[name]),
        )


def _summary(run: Run, name: str) -> str:
    scored = quality([run.record.traces[name]], run.scores.task)
    rows = count_text(scored.rows, "row")
    if run.scores.task is None:
        return f"It has monitored {rows}."
    if scored.error is None:
        return f"None of its {rows} has a label, so its predictions cannot be scored."
    return f"Over {rows}, its predictions are {run.wording.erring(scored.error)}."


def _error_line(run: Run, name: str, axis: Axis) -> tuple[str, str]:
    traces = {name: run.record.traces[name]}
    binned = binned_errors(traces, run.scores.task, _POINTS, axis.times)
    error = np.array(binned.pooled, dtype=float)
    known = np.isfinite(error)
    if not known.any():
        return "", ""
    top = float(error[known].max()) or 1.0
    edges = binned.start + binned.step * np.arange(len(error) + 1)
    low, high = axis.span
    x = 100 * (edges.clip(low, high) - low) / (high - low)
    steps = (
        f"{'L' if n and known[n - 1] else 'M'}{x[n]:.1f} {100 - 100 * error[n] / top:.0f}"
        f"H{x[n + 1]:.1f}"
        for n in np.flatnonzero(known)
    )
    return "".join(steps), run.wording.error(top)


def _sensors(
    run: Run, name: str, axis: Axis, own: Sequence[FindingSpan], *, silent: bool
) -> Iterator[SensorLane]:
    """Every column of the spec. A finding without a column is about the input as a whole."""
    columns = [*run.data.get("features", ()), *filter(None, [run.data.get("target")])]
    by_column: dict[str | None, list[FindingSpan]] = {column: [] for column in columns}
    for span in own:
        by_column.setdefault(span.view.last["column"], []).append(span)
    if silent:
        by_column.setdefault(None, [])
    unjudged = (run.record.unjudged or {}).get(name, {})
    for column, found in by_column.items():
        lasting = [
            f"like cluster {e['like']}" if "like" in e else e["kind"].replace("_", " ")
            for e in (s.view.last for s in found if s.view.is_open)
        ]
        lasting += ["silent"] * (silent and column is None)
        state = ", ".join(lasting) or ("fine again" if found else "fine")
        if run.record.unjudged is None and not (found or lasting):
            state = "no finding"
        elif not lasting and (why := unjudged.get(column or "")):
            state = f"not judged yet: {UNJUDGED[why]}"
        yield SensorLane(column or "the input", state, bool(lasting), finding_bars(axis, found))
