"""Each device's cluster over time, with its alarms and true drifts."""

from collections.abc import Iterator

import numpy as np
from matplotlib.artist import Artist
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from driftbus_lab.plan import NO_CLUSTER, Trace
from driftbus_lab.report import canvas
from driftbus_lab.report.axis import Axis
from driftbus_lab.report.findings import finding_spans
from driftbus_lab.report.table import COUNT, Column, Table
from driftbus_lab.run_folder.run import Run
from driftbus_lab.scoring import reached_drifts
from driftbus_lab.scoring.detection import alarms_of, hits
from driftbus_lab.scoring.prediction import NOT_LOGGED
from driftbus_shared.palette import COLOURS, NEUTRAL, colour, ink

_DIGIT = 0.008
"""The share of the axis that one digit takes."""
_TOP, _BOTTOM = -0.27, 0.42


def stays(trace: Trace) -> Iterator[tuple[int, int, int]]:
    """Each unbroken stay in a cluster or in none, as start, stop and cluster."""
    starts = np.flatnonzero(np.diff(trace.cluster, prepend=NOT_LOGGED - 1)).tolist()
    for start, stop in zip(starts, [*starts[1:], len(trace.cluster)], strict=False):
        if trace.cluster[start] != NOT_LOGGED:
            yield start, stop, int(trace.cluster[start])


def stay_table(run: Run) -> Table:
    rows = [
        [device, start, stop - 1, None if cluster == NO_CLUSTER else cluster]
        for device, trace in run.record.traces.items()
        for start, stop, cluster in stays(trace)
        if run.scores.task
    ]
    columns = [Column("device", "Device"), Column("first", "From", COUNT)]
    columns += [Column("last", "To", COUNT), Column("cluster", "Cluster", "d")]
    return Table("device-clusters", "Each device's cluster over time", "", columns, rows)


def timeline_plot(run: Run) -> Figure | None:
    if not any((trace.cluster >= 0).any() for trace in run.record.traces.values()):
        return None
    devices, remark = canvas.shown_devices(run)
    axis = Axis.of(run).only(*devices)
    low, high = axis.span
    height = 1.1 + 1.15 * canvas.row_height(devices) * len(devices)
    made = canvas.figure(f"Each device's cluster over time{remark}", height)
    axes = made.subplots()
    boxes, clusters = [], []
    for row, name in enumerate(devices):
        for first, after, cluster in stays(run.record.traces[name]):
            start, stop = axis.at(name, first), axis.at(name, after)
            top, bottom = row + _TOP, row + _BOTTOM
            boxes.append([(start, top), (stop, top), (stop, bottom), (start, bottom)])
            clusters.append(cluster)
            if cluster >= 0 and (stop - start) / (high - low) > _DIGIT * (len(str(cluster)) + 0.5):
                axes.text(
                    (start + stop) / 2,
                    (top + bottom) / 2,
                    str(cluster),
                    color=ink(colour(cluster)),
                    fontsize=8,
                    ha="center",
                    va="center_baseline",
                    in_layout=False,
                )
    axes.add_collection(PolyCollection(boxes, facecolors=[colour(c) for c in clusters], lw=0))

    ids = sorted({cluster for cluster in clusters if cluster >= 0})
    entries: list[tuple[Artist, str]] = []
    if len({colour(cluster) for cluster in ids}) == len(ids) <= len(COLOURS):
        entries += [(Patch(color=colour(cluster)), f"Cluster {cluster}") for cluster in ids]
    entries.append((Patch(color=NEUTRAL), "In no cluster"))
    for name, (marker, points) in _marks(run, axis, devices).items():
        if points:
            x, y = np.array(points).T
            style = canvas.symbol(marker)
            if marker == "|":
                axes.vlines(x, y + _TOP, y + _BOTTOM, "white", lw=2.6)
                axes.vlines(x, y + _TOP, y + _BOTTOM, canvas.INK, lw=1.3)
            else:
                axes.plot(
                    x, y + _TOP - 0.08, marker, color=canvas.INK, ms=4.5, mew=1.2, clip_on=False
                )
            entries.append((style, name))
    rows = {name: row for row, name in enumerate(devices)}
    if found := [span for span in finding_spans(run) if span.view.last["device"] in rows]:
        y = [rows[span.view.devices[0]] + _BOTTOM + 0.09 for span in found]
        axes.hlines(y, [s.start for s in found], [s.end for s in found], canvas.RED, lw=2.5)
        entries.append((Line2D([], [], color=canvas.RED, lw=2.5), "Finding"))
    canvas.device_axis(axes, devices)
    axes.set_ylim(len(devices) - 0.4, -0.5)
    axis.draw(axes)
    axes.tick_params(top=len(devices) > 30, labeltop=len(devices) > 30)
    canvas.legend(made, entries)
    return made


def _marks(
    run: Run, axis: Axis, devices: list[str]
) -> dict[str, tuple[str, list[tuple[float, int]]]]:
    """For each kind of mark, its symbol and its pairs of position and row."""
    alarms, found = alarms_of(run.record.events), run.scores.detection
    drifts = reached_drifts(run.record, run.truth) if run.truth else {}
    true, raised, false = [], [], []
    for row, name in enumerate(devices):
        own, starts = alarms.get(name, []), drifts.get(name, [])
        right = hits(own, starts, found.window) if found else own
        true += [(axis.at(name, index), row) for index in starts]
        raised += [(axis.at(name, index), row) for index in own if index in right]
        false += [(axis.at(name, index), row) for index in own if index not in right]
    return {"True drift": ("|", true), "Alarm": ("v", raised), "False alarm": ("x", false)}
