"""Each finding with what speaks for and against it: read against expected around the onset, the
other columns meanwhile, and the column over the whole log beside what the other devices read."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from driftbus_lab.excerpts import Excerpt, Outline
from driftbus_lab.report.axis import Axis
from driftbus_lab.report.charts import Scale, band, line
from driftbus_lab.report.findings import FindingSpan
from driftbus_lab.report.lanes import Bar, Lanes, fleet_lanes
from driftbus_lab.report.silences import shortest_pause
from driftbus_lab.run_folder.run import Run
from driftbus_shared.model import Array
from driftbus_shared.sentences import count_text

MAX_PLOTTED = 150
"""Findings with plots, the worst first. Each adds about 20 kB to the page."""
_FINE, _COARSE, _THUMBNAIL = 300, 120, 50
"""Buckets along a chart."""
_PAUSES = 12
_NAMED = 6


class Chart(NamedTuple):
    """`paths` are keyed by their style, and `top` and `bottom` label the vertical axis."""

    title: str
    top: str
    bottom: str
    paths: dict[str, str]


class Plots(NamedTuple):
    """Charts over the same rows, from `first` to `last`. `marked` reaches from the onset to the
    confirmation, or in the whole log to the finding's end. `pauses` are in percent too."""

    charts: Sequence[Chart]
    first: str
    last: str
    marked: Bar
    pauses: Sequence[float] = ()


class EvidenceView(NamedTuple):
    """`around` has the finding's own column and `others` the rest, in the rows of `source`."""

    span: FindingSpan
    period: str
    facts: Sequence[str]
    source: str | None = None
    thumbnail: Plots | None = None
    around: Plots | None = None
    others: Plots | None = None
    whole: Plots | None = None
    silence: Lanes | None = None


def evidence_views(run: Run, spans: Sequence[FindingSpan]) -> dict[int, EvidenceView]:
    """By number, in the order of `spans`."""
    axis, excerpts = Axis.of(run), dict[tuple[Any, ...], dict[str, Excerpt]]()
    for one in run.record.evidence:
        if one.device in axis.lengths and len(one.rows):
            key = one.kind, one.column, one.since_index, one.opened_index
            excerpts.setdefault(key, {})[one.device] = one
    views = {}
    for span in spans[:MAX_PLOTTED]:
        e = span.view.first
        fitting = excerpts.get((e["kind"], e["column"], e["since_index"], e["index"]), {})
        excerpt = next((fitting[name] for name in span.view.devices if name in fitting), None)
        view = EvidenceView(span, span.period(axis), [*_of_peers(span)])
        view = _with_readings(run, axis, view, excerpt) if excerpt else _without_readings(view)
        logged = [name for name in span.view.devices if name in axis.lengths][:_NAMED]
        if e["kind"] == "input_stopped" and axis.times and logged:
            lanes = fleet_lanes(axis, logged, [span], others=True)
            view = view._replace(silence=lanes, facts=[*view.facts, *_of_silence(axis, span)])
        views[span.number] = view
    return views


def _of_peers(span: FindingSpan) -> Iterator[str]:
    if not span.device:
        names = span.view.devices
        more = f" and {len(names) - _NAMED:,} more" * (len(names) > _NAMED)
        yield f"It stands for {', '.join(names[:_NAMED])}{more}."
    if (peers := span.view.first.get("peers")) and peers["polled"]:
        yield f"Peers that showed the same meanwhile: {len(peers['showing'])} of {peers['polled']}."


def _of_silence(axis: Axis, span: FindingSpan) -> Iterator[str]:
    if span.device and span.view.is_open and axis.times:
        times = axis.times[span.device]
        longest = axis.length(float(np.diff(times).max(initial=0)))
        yield (
            f"Its longest pause before was {longest}. If its log was only cut off here, while "
            "others were not, nothing is wrong."
        )


def _without_readings(view: EvidenceView) -> EvidenceView:
    """A real fleet's events hold only the deviation's curve, if that."""
    e = view.span.view.first
    if e["kind"] != "input_stopped":
        where = (
            f"On a real device, edge-agent findings shows those around sample {e['since_index']:,}."
        )
        view = view._replace(facts=[*view.facts, f"This folder holds no readings of it. {where}"])
    if not (curve := e.get("curve")) or len(curve["values"]) < 2:
        return view
    values, first, last = np.array(curve["values"], float), curve["first"], curve["last"]
    scale, x = Scale(min(values.min(), -1), max(values.max(), 1)), np.linspace(0, 100, len(values))
    limits = "".join(f"M0 {y:.0f}H1000" for y in scale.y(np.array([-1.0, 1.0])))
    paths = {"zero": limits, "read": line(x, values, scale, _FINE)}
    chart = Chart("Deviation, in times its limit", *scale.labels(), paths)
    marked = _marked(first, last, e["since_index"], e["index"])
    plots = Plots([chart], f"sample {first:,}", f"sample {last:,}", marked)
    return view._replace(thumbnail=plots, around=plots)


def _with_readings(run: Run, axis: Axis, view: EvidenceView, one: Excerpt) -> EvidenceView:
    kept = _one_per_row(one.rows)
    rows, read = one.rows[kept], {name: values[kept] for name, values in one.read.items()}
    first, last = int(rows[0]), int(rows[-1])
    x = 100 * (rows - first) / max(last - first, 1)
    frame = Plots(
        [],
        *_ends(axis, one.device, first, last),
        marked=_marked(first, last, one.since_index, one.opened_index),
        pauses=_pauses(axis, one.device, first, last),
    )
    charts = [
        _chart(run, name, x, _COARSE, read=values)
        for name, values in read.items()
        if name != one.column
    ]
    facts = list(view.facts)
    if (columns := len(run.data.get("features", ())) + bool(run.data.get("target"))) > len(read):
        facts.append(f"Only {len(read)} of the {columns:,} columns are plotted.")
    view = view._replace(facts=facts, source=one.device, others=frame._replace(charts=charts))
    if one.column is None or one.expected is None:
        return view
    own, expected = read[one.column], one.expected[kept]
    facts += _of_rows(run, one, rows, own, expected)
    charts = [_chart(run, one.column, x, _FINE, expected=expected, read=own)]
    if one.kind == "deviates" and (scale := Scale.of(own - expected, np.zeros(1))):
        paths = {"zero": f"M0 {scale.y(np.zeros(1))[0]:.0f}H1000"}
        paths["read"] = line(x, own - expected, scale, _FINE)
        charts.append(Chart("Read minus expected", *scale.labels(), paths))
    small = _chart(run, one.column, x, _THUMBNAIL, expected=expected, read=own)
    return view._replace(
        facts=facts,
        thumbnail=frame._replace(charts=[small], pauses=()),
        around=frame._replace(charts=charts),
        whole=one.outline and _whole(run, axis, view.span, one, one.outline),
    )


def _one_per_row(rows: Array) -> Array:
    """A late label comes with a copy of its own row, under the index at which it arrived. For as
    long as they come, those copies are what the target was judged by."""
    late = np.flatnonzero(np.diff(rows) == 0) + 1
    return np.append(late, np.arange(late.max(initial=-1) + 1, len(rows)))


def _ends(axis: Axis, device: str, first: int, last: int) -> tuple[str, str]:
    return axis.text(axis.at(device, first)), axis.text(axis.at(device, last))


def _marked(first: int, last: int, start: int, end: int) -> Bar:
    left, right = (100 * min(max((at - first) / max(last - first, 1), 0), 1) for at in (start, end))
    return Bar(round(left, 2), round(max(right - left, 0), 2))


def _pauses(axis: Axis, device: str, first: int, last: int) -> list[float]:
    """The longest ones. The charts go by rows, so a jump after a night would look sudden."""
    if not axis.times:
        return []
    times = axis.times[device][first : last + 1]
    gaps, least = np.diff(times), shortest_pause(times)
    longest = [at for at in np.argsort(-gaps)[:_PAUSES].tolist() if gaps[at] > least]
    return [round(100 * (at + 0.5) / (last - first), 2) for at in longest]


def _words(run: Run, column: str) -> Sequence[str]:
    of_target = column == run.data.get("target")
    return run.classes if of_target else list(run.data.get("categories", {}).get(column, ()))


def _title(run: Run, column: str) -> str:
    unit = run.data.get("units", {}).get(column)
    return f"{column} ({unit})" if unit else column


def _chart(run: Run, column: str, x: Array, buckets: int, **series: Array) -> Chart:
    if not (scale := Scale.of(*series.values())):
        return Chart(f"{column}: no reading", "", "", {})
    paths = {style: line(x, values, scale, buckets) for style, values in series.items()}
    return Chart(_title(run, column), *scale.labels(_words(run, column)), paths)


def _of_rows(run: Run, one: Excerpt, rows: Array, read: Array, expected: Array) -> Iterator[str]:
    if one.since_index < rows[0]:
        earlier = count_text(int(rows[0]) - one.since_index, "row")
        yield f"The onset lies {earlier} before the first that the device still held."
    both = np.isfinite(read + expected)
    if one.kind != "deviates" or not (scale := Scale.of(read[both], expected[both])):
        return
    unit = f" {run.data.get('units', {}).get(one.column, '')}".rstrip()
    periods = {
        "before the onset": rows < one.since_index,
        "up to the confirmation": (rows >= one.since_index) & (rows <= one.opened_index),
        "just after it": rows > one.opened_index,
    }
    means = [
        f"{scale.text(read[at].mean())} against {scale.text(expected[at].mean())}{unit} {name}"
        for name, within in periods.items()
        if (at := both & within).any()
    ]
    yield f"Read against expected, on average: {'; '.join(means)}."


def _whole(run: Run, axis: Axis, span: FindingSpan, one: Excerpt, outline: Outline) -> Plots | None:
    column, peers = str(one.column), np.array(outline.peers or (), float)
    if not (scale := Scale.of(outline.low, outline.high, peers)):
        return None
    paths = {"peers": band(peers[:1], peers[1:], scale)} if len(peers) else {}
    paths["band"] = band(outline.low, outline.high, scale)
    last = axis.lengths[one.device] - 1
    end = span.view.last["index"] if not span.view.is_open else last
    return Plots(
        [Chart(_title(run, column), *scale.labels(_words(run, column)), paths)],
        *_ends(axis, one.device, 0, last),
        marked=_marked(0, last, one.since_index, end),
    )
