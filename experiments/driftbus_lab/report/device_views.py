"""Each device's own view: its error, clusters and sensors along one axis, and what happened to it.

Places are percentages of the chart, which the page draws without a script at any width.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from driftbus_lab.report.axis import Axis
from driftbus_lab.report.findings import FindingSpan, finding_spans
from driftbus_lab.report.moves import story
from driftbus_lab.report.ranking import Concern
from driftbus_lab.report.timeline import stays
from driftbus_lab.run_folder.run import Run
from driftbus_lab.scoring.prediction import binned_errors, quality
from driftbus_shared.sentences import UNJUDGED, count_text

_POINTS = 80
_NEWEST = 50
"""Of a device's moves, of its findings, and of its notes."""


class Bar(NamedTuple):
    left: float
    width: float
    text: str
    cluster: int | None = None


class Lane(NamedTuple):
    """A sensor, with a bar for each of its findings."""

    name: str
    state: str
    failing: bool
    bars: Sequence[Bar]


class DeviceView(NamedTuple):
    """`line` is the error as an SVG path, and `top` the error at the chart's upper edge."""

    name: str
    summary: str
    concern: Concern | None
    line: str
    top: str
    ticks: Sequence[tuple[float, str]]
    axis: str
    clusters: Sequence[Bar]
    sensors: Sequence[Lane]
    findings: Sequence[str]
    notes: Sequence[str]
    moves: Sequence[tuple[str, str, str]]


def device_views(run: Run, names: Sequence[str], found: Sequence[Concern]) -> Iterator[DeviceView]:
    whole, concerns = Axis.of(run), {concern.device: concern for concern in found}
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
        yield DeviceView(
            name,
            _summary(run, name),
            concerns.get(name),
            *_error_line(run, name, axis),
            ticks=[(_place(axis, at), text) for at, text in axis.ticks(6).items()],
            axis=axis.title,
            clusters=[
                _bar(axis, axis.at(name, start), axis.at(name, stop), "")._replace(cluster=cluster)
                for start, stop, cluster in stays(trace)
                if cluster >= 0
            ],
            sensors=list(_sensors(run, name, axis, own)),
            findings=[f"{span.text(axis)}." for span in own[-_NEWEST:]],
            notes=notes[name][-_NEWEST:],
            moves=moves[name][-_NEWEST:],
        )


def _summary(run: Run, name: str) -> str:
    scored = quality([run.record.traces[name]], run.scores.task)
    rows = count_text(scored.rows, "row")
    if run.scores.task is None:
        return f"It has monitored {rows}."
    if scored.error is None:
        return f"None of its {rows} has a label, so its predictions cannot be scored."
    return f"Over {rows}, its predictions are {run.wording.erring(scored.error)}."


def _place(axis: Axis, position: float) -> float:
    low, high = axis.span
    return round(100 * min(max((position - low) / (high - low), 0), 1), 2)


def _bar(axis: Axis, start: float, end: float, text: str) -> Bar:
    left = _place(axis, start)
    return Bar(left, round(_place(axis, end) - left, 2), text)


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


def _sensors(run: Run, name: str, axis: Axis, own: Sequence[FindingSpan]) -> Iterator[Lane]:
    """Every column of the spec. A finding without a column is about the input as a whole."""
    columns = [*run.data.get("features", ()), *filter(None, [run.data.get("target")])]
    by_column: dict[str | None, list[FindingSpan]] = {column: [] for column in columns}
    for span in own:
        by_column.setdefault(span.view.last["column"], []).append(span)
    unjudged = (run.record.unjudged or {}).get(name, {})
    for column, found in by_column.items():
        lasting = [
            f"like cluster {e['like']}" if "like" in e else e["kind"].replace("_", " ")
            for e in (s.view.last for s in found if s.view.is_open)
        ]
        state = ", ".join(lasting) or ("fine again" if found else "fine")
        if run.record.unjudged is None and not found:
            state = "no finding"
        elif not lasting and (why := unjudged.get(column or "")):
            state = f"not judged yet: {UNJUDGED[why]}"
        bars = [_bar(axis, s.start, s.end, s.text(axis)) for s in found]
        yield Lane(column or "the input", state, bool(lasting), bars)
