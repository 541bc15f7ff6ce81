"""The cluster accuracy plot: each version on unseen data of the concept that it does best on."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patheffects import AbstractPathEffect, withStroke

from driftbus_lab.report import canvas
from driftbus_lab.report.axis import Axis
from driftbus_lab.report.history import Snapshot, placed
from driftbus_lab.report.timeline import stays
from driftbus_lab.run_folder.run import Run
from driftbus_shared.model import Array
from driftbus_shared.palette import colour, luminance

_MARKERS = "os^DvP*X<>ph"
_PER_PANEL, _MAX_PANELS = 6, 6
_MARKERS_ACROSS = 110


def _panels(clusters: Sequence[int]) -> list[list[int]]:
    """As few groups as there can be, of about one size, and none with a colour twice."""
    size = math.ceil(len(clusters) / math.ceil(len(clusters) / _PER_PANEL))
    groups: list[list[int]] = []
    for cluster in clusters:
        fitting = [g for g in groups if len(g) < size and colour(cluster) not in map(colour, g)]
        if fitting:
            fitting[0].append(cluster)
        else:
            groups.append([cluster])
    return groups


def accuracy_plot(run: Run, history: Sequence[Snapshot]) -> Figure | None:
    series = defaultdict(list)
    for snapshot in history:
        if snapshot.score is not None:
            series[snapshot.cluster].append(snapshot)
    if not series:
        return None
    largest = sorted(series, key=lambda cluster: -run.scores.by_cluster[cluster].samples)
    shown = sorted(largest[: _PER_PANEL * _MAX_PANELS])
    groups = _panels(shown)
    measure = "MAE" if run.scores.task == "regression" else "Accuracy"
    title = f"{measure} of each cluster's model on its best concept"
    if len(shown) < len(series):
        title += f" (the {len(shown)} largest clusters of {len(series)})"
    made = canvas.figure(title, 4.4 if len(groups) == 1 else 0.9 + 2.3 * len(groups))
    panels = made.subplots(len(groups), sharex=True, sharey=True, squeeze=False)[:, 0]
    concepts = dict.fromkeys(name for version in run.versions for name in version.scores)
    markers = {name: _MARKERS[n % len(_MARKERS)] for n, name in enumerate(concepts)}
    length = canvas.length_of(run)
    ends = {
        e["cluster"]: at for at, e in placed(run.record.events) if e["type"] in ("merged", "pruned")
    }
    for axes, group in zip(panels, groups, strict=True):
        for cluster in group:
            _draw(axes, run, series[cluster], ends.get(cluster, length - 1), markers)
        axes.legend(
            [Line2D([], [], color=colour(cluster), lw=3) for cluster in group],
            [f"Cluster {cluster}" for cluster in group],
            loc="upper left",
            bbox_to_anchor=(1, 1),
        )
        axes.set_ylabel(measure)
        axes.grid(axis="y")
        Axis({"": length}).draw(axes, named=axes is panels[-1])
    entries: list[tuple[Artist, str]] = [
        (canvas.symbol(marker, canvas.GREY), f"Best on {canvas.label(name)}")
        for name, marker in markers.items()
    ]
    canvas.legend(made, [*entries, (Line2D([], [], color=canvas.GREY, ls=":"), "No members")])
    return made


def score_line(run: Run, cluster: int, x: Array, y: Array, end: int) -> tuple[Array, Array, Array]:
    """The line through a cluster's versions: indices, scores, and whether it had members there.

    An empty cluster does not learn, so the line stays level until the members come back.
    """
    at = np.union1d(x, np.linspace(x[0], max(end, x[-1]), 800))
    inside = np.zeros(len(at), dtype=bool)
    for trace in run.record.traces.values():
        for start, stop, own in stays(trace):
            if own == cluster:
                inside |= (start <= at) & (at < stop)
    moving = np.diff(at, prepend=at[0]) * (inside | np.isin(at, x))
    clock = np.cumsum(moving)
    return at, np.interp(clock, clock[np.searchsorted(at, x)], y), inside


def _draw(
    axes: Axes, run: Run, rows: Sequence[Snapshot], end: int, markers: dict[str, str]
) -> None:
    """The last version lasts until `end`, where the run ends or the cluster goes."""
    cluster = rows[0].cluster
    x, y = np.array([row.at for row in rows]), np.array([row.score for row in rows], dtype=float)
    fine, line, inside = score_line(run, cluster, x, y, end)
    empty = np.convolve(~inside, [1, 1, 1], "full")[1:-1] > 0  # reaches out to the solid parts
    pale = luminance(colour(cluster)) > 0.6
    edge: list[AbstractPathEffect] = (
        [withStroke(linewidth=2.3, foreground=canvas.GREY)] if pale else []
    )
    for where, dashes in ((empty, ":"), (inside, "-")):
        axes.plot(
            fine,
            np.where(where, line, np.nan),
            dashes,
            color=colour(cluster),
            lw=1.5,
            path_effects=edge,
        )

    # Where markers would cover each other, only those that show a new best concept are all kept.
    gap = canvas.length_of(run) / _MARKERS_ACROSS if len(rows) > _MARKERS_ACROSS else 0
    kept = [0]
    for n, row in enumerate(rows[1:], 1):
        if row.best != rows[n - 1].best or row.at - x[kept[-1]] >= gap or n == len(rows) - 1:
            kept.append(n)
    for concept, marker in markers.items():
        if own := [n for n in kept if rows[n].best == concept]:
            axes.scatter(
                x[own],
                y[own],
                30,
                colour(cluster),
                marker=marker,
                edgecolors=canvas.INK,
                linewidths=0.4,
                zorder=3,
                clip_on=False,
            )
