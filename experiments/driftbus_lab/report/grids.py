"""Concept grids: a cell's colour is the device's true concept, and its number the cluster.

After Forsman and Jakobson, "Detection and Adaptation of Staggered Concept Drift in Federated
Online Learning", section 6.4.1.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection, PolyCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.textpath import TextPath
from matplotlib.transforms import Affine2D

from driftbus_lab.report import canvas
from driftbus_lab.report.history import Snapshot, stage_at, stages
from driftbus_lab.report.table import COUNT, Column, Table
from driftbus_lab.run_folder.run import Run
from driftbus_lab.scoring import reached_drifts
from driftbus_shared.model import Array
from driftbus_shared.palette import COLOURS, ink

_ACROSS = 44
_MAX_ROWS = 130
"""Of all the bands that a wide grid is folded into."""
_HATCHES = ("", "///", "...", "xx")


class Grid(NamedTuple):
    """Column n is the sample index `at[n]`. The other arrays are devices × columns.

    `stage` counts the device's drifts so far.
    """

    at: Array
    stage: Array
    concept: Array
    cluster: Array

    def columns(self, kept: Array | Sequence[int] | slice) -> "Grid":
        return Grid(*(array[..., kept] for array in self))


def progression(run: Run, history: Sequence[Snapshot]) -> Grid | None:
    """A column per aggregation, and one at the end, except where nothing has changed.

    A fleet that never aggregates gets a column per drift. A device that has no more samples
    keeps its last cell.
    """
    truth, length = run.truth, canvas.length_of(run)
    if truth is None or not length:
        return None
    times = [snapshot.at for snapshot in history]
    times = times or [0, *(at for own in reached_drifts(run.record, truth).values() for at in own)]
    at = np.unique(np.minimum([*times, length], length - 1))
    rows = []
    for device, trace in run.record.traces.items():
        own = np.minimum(at, len(trace.cluster) - 1)
        stage = stage_at(truth, device, own)
        cluster = np.append(trace.cluster, -1)[own].clip(-1).astype(int)
        rows.append([stage, stages(truth, device)[stage], cluster])
    cells = np.array(rows, dtype=int).swapaxes(0, 1)
    changed = np.diff(cells, prepend=-2).any(axis=(0, 1))
    return Grid(at, *cells).columns(np.flatnonzero(changed))


def summarised(grid: Grid) -> Grid:
    """The first column, and the last of each interval in which no device drifts twice."""
    kept = [0]
    for n in range(1, len(grid.at)):
        if (grid.stage[:, n] - grid.stage[:, kept[-1]]).max() > 1 and kept[-1] != n - 1:
            kept.append(n - 1)
    return grid.columns(sorted({*kept, len(grid.at) - 1}))


def grid_table(run: Run, grid: Grid | None, name: str, title: str) -> Table:
    rows = []
    if grid and run.truth:
        rows = [
            [at, device, run.truth.concepts[concept], None if cluster < 0 else cluster]
            for device, concepts, clusters in zip(
                run.record.traces, grid.concept.tolist(), grid.cluster.tolist(), strict=True
            )
            for at, concept, cluster in zip(grid.at.tolist(), concepts, clusters, strict=True)
        ]
    columns = [Column("index", "Sample", COUNT), Column("device", "Device")]
    columns += [Column("concept", "Concept"), Column("cluster", "Cluster", "d")]
    return Table(name, title, "", columns, rows)


def grid_plot(run: Run, grid: Grid | None, title: str) -> Figure | None:
    if grid is None or run.truth is None:
        return None
    devices, remark = canvas.shown_devices(run)
    total, room = len(grid.at), _ACROSS * min(5, max(1, _MAX_ROWS // len(devices)))
    if total > room:
        grid = grid.columns(np.linspace(0, total - 1, room).round().astype(int))
        remark += f" ({room} of {total} columns; the CSV file has all)"
    bands = -(-len(grid.at) // _ACROSS)
    across = -(-len(grid.at) // bands)
    height = bands * (0.55 + (0.26 if bands == 1 and len(devices) <= 20 else 0.19) * len(devices))
    made = canvas.figure(title + remark, 0.7 + height)
    for band, axes in enumerate(made.subplots(bands, squeeze=False)[:, 0]):
        part = grid.columns(slice(band * across, (band + 1) * across))
        _draw(axes, part.concept[: len(devices)], part.cluster[: len(devices)], across)
        canvas.device_axis(axes, devices)
        turn = 0 if across <= 14 else 90
        axes.set_xticks(
            range(len(part.at)), [f"{at:,}" for at in part.at], rotation=turn, fontsize=8
        )
        axes.set_xlim(-0.5, max(across, 4) - 0.5)
        axes.tick_params(length=0)
        axes.spines["bottom"].set_visible(False)
    axes.set_xlabel("Sample index", x=min(1, across / 4) / 2)
    entries: list[tuple[Artist, str]] = [
        (
            Patch(facecolor=_colour(n), hatch=_hatch(n), edgecolor="white"),
            f"Concept {canvas.label(run.truth.concepts[n])}",
        )
        for n in np.unique(grid.concept).tolist()
    ]
    canvas.legend(made, entries)
    return made


def _colour(concept: int) -> str:
    return COLOURS[concept % len(COLOURS)]


def _hatch(concept: int) -> str:
    """Tells concepts apart once the colours repeat."""
    return _HATCHES[concept // len(COLOURS) % len(_HATCHES)]


def _draw(axes: Axes, concept: Array, cluster: Array, across: int) -> None:
    """Thousands of cells would take seconds as text objects, so equal ones are drawn together."""
    corners = np.array([(-0.5, -0.5), (0.5, -0.5), (0.5, 0.5), (-0.5, 0.5)])
    for n in np.unique(concept).tolist():
        boxes = list(np.argwhere(n == concept.T)[:, None] + corners)
        cells = PolyCollection(boxes, facecolors=_colour(n), edgecolors="white", hatch=_hatch(n))
        axes.add_collection(cells, autolim=False)
    points = Affine2D().scale(1 / 72) + axes.figure.dpi_scale_trans
    for number in np.unique(cluster).tolist():
        text = "–" if number < 0 else str(number)
        outline = TextPath((0, 0), text, size=9 if across <= 25 else 8 if len(text) < 3 else 6.5)
        centre = outline.get_extents().get_points().mean(axis=0)
        where = np.argwhere(number == cluster.T)
        numbers = PathCollection(
            [outline.transformed(Affine2D().translate(*-centre))],
            offsets=where,
            offset_transform=axes.transData,
            transform=points,
            facecolors=[ink(_colour(n)) for n in concept.T[number == cluster.T].tolist()],
            edgecolors="face",
            linewidths=0.2,
            in_layout=False,
            snap=False,
        )
        axes.add_collection(numbers, autolim=False)
