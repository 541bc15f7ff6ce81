"""Plots of the prequential error over time."""

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from driftbus_lab.report import canvas
from driftbus_lab.report.axis import Axis
from driftbus_lab.report.table import Column, Table
from driftbus_lab.run_folder.run import Run
from driftbus_lab.scoring import reached_drifts
from driftbus_lab.scoring.detection import alarms_of
from driftbus_lab.scoring.prediction import Curve, TimedCurve, binned_errors, curve, timed_curve
from driftbus_shared.model import Array
from driftbus_shared.palette import COLOURS

Row: TypeAlias = tuple[str, int, float | None]

_LINES = [colour for colour in COLOURS if colour != "#F0E442"]  # yellow is lost on white
_DASHES = ("-", "--", "-.", ":")


def _curves(run: Run) -> dict[str, Curve]:
    if run.comparison:
        return {contender.name: contender.curve for contender in run.comparison.ranked}
    return {"error": curve(run.record.traces, run.scores.task)}


def _timed_curves(run: Run) -> dict[str, TimedCurve]:
    """Empty without data times."""
    if run.comparison:
        return {c.name: c.timed_curve for c in run.comparison.ranked if c.timed_curve}
    line = timed_curve(run.record.traces, run.scores.task)
    return {"error": line} if line else {}


def measure(run: Run) -> str:
    if run.scores.task != "regression":
        return "Error rate"
    unit = run.wording.unit
    return f"Mean absolute error ({canvas.label(unit)})" if unit else "Mean absolute error"


def _tables(name: str, key: str, rows: list[Row], timed: list[Row]) -> list[Table]:
    """One by sample index, and one by data time."""
    first, error = Column(key, ""), Column("error", "")
    return [
        Table(name, "", "", [first, Column("index", ""), error], rows),
        Table(f"{name}-by-time", "", "", [first, Column("time", ""), error], timed),
    ]


def error_tables(run: Run) -> list[Table]:
    def rows(curves: Mapping[str, Curve]) -> list[Row]:
        return [
            (name, _start(line) + n * line.step, error)
            for name, line in curves.items()
            for n, error in enumerate(line.error)
            if run.scores.labelled
        ]

    return _tables("error", "series", rows(_curves(run)), rows(_timed_curves(run)))


def _start(line: Curve) -> int:
    return line.start if isinstance(line, TimedCurve) else 0


def error_plot(run: Run) -> Figure | None:
    if not run.scores.labelled:
        return None
    curves: Mapping[str, Curve] = _timed_curves(run)
    axis = Axis.of(run) if curves else Axis(Axis.of(run).lengths)
    curves = curves or _curves(run)
    first = next(iter(curves.values()))
    made = canvas.figure(
        f"Error over time, all devices, per {axis.length(first.step)}",
        4.8 if run.comparison else 4.0,
    )
    marks = {"Alarms": alarms_of(run.record.events)}
    if run.truth:
        marks = {"True drifts": reached_drifts(run.record, run.truth), **marks}
    strip, axes = made.subplots(2, sharex=True, height_ratios=[len(marks), 13])
    for row, indices in enumerate(marks.values()):
        at = [axis.at(name, i) for name in axis.lengths for i in indices.get(name, ())]
        strip.vlines(at, row - 0.35, row + 0.35, canvas.INK, lw=0.8)
    canvas.device_axis(
        strip, [f"{name}: {sum(map(len, own.values())):,}" for name, own in marks.items()]
    )
    strip.tick_params(bottom=False)
    strip.spines["bottom"].set_visible(False)

    entries: list[tuple[Artist, str]] = []
    series = [np.array(line.error, dtype=float) for line in curves.values()]
    for n, (name, error) in enumerate(zip(curves, series, strict=True)):
        edges = (_start(first) + np.arange(len(error) + 1) * first.step).clip(*axis.span)
        (line,) = axes.plot(
            (edges[:-1] + edges[1:]) / 2,
            error,
            color=_LINES[n % len(_LINES)],
            linestyle=_DASHES[n % len(_DASHES)],
            linewidth=1.9 if n == 0 else 1.3,
            marker="o",
            markersize=3,
            markevery=_alone(error),
            zorder=3 if n == 0 else 2,
        )
        entries.append((line, canvas.label(name) + " (Driftbus)" * (name == run.policy)))
    _error_axis(axes, run, series)
    axis.draw(axes)
    canvas.legend(made, entries if run.comparison else [])
    return made


def _alone(error: Array) -> list[int]:
    """The points that no line would show, as they have no neighbour."""
    known = np.pad(~np.isnan(error), 1)
    return [int(n) for n in np.flatnonzero(known[1:-1] & ~known[:-2] & ~known[2:])]


def _error_axis(axes: Axes, run: Run, series: list[Array]) -> None:
    """One method that diverges must not flatten the others: it leaves the plot at the top."""
    peaks = [np.nanmax(error) for error in series if not np.isnan(error).all()]
    top = min(max(peaks), 1.5 * float(np.median(peaks))) if peaks else 0.0
    axes.set_ylim(0, 1.05 * top or 1)
    axes.set_ylabel(measure(run))
    axes.grid(axis="y")
    if run.scores.task != "regression":
        axes.yaxis.set_major_formatter(PercentFormatter(1))


def device_error_tables(run: Run) -> list[Table]:
    def rows(times: Mapping[str, Array] | None) -> list[Row]:
        start, step, sums, counts = binned_errors(run.record.traces, run.scores.task, times=times)
        return [
            (name, start + n * step, float(sums[row, n] / counts[row, n]))
            for row, name in enumerate(run.record.traces)
            for n in np.flatnonzero(counts[row]).tolist()
        ]

    times = Axis.of(run).times
    return _tables("device-error", "device", rows(None), rows(times) if times else [])


def device_error_plot(run: Run) -> Figure | None:
    devices, remark = canvas.shown_devices(run)
    traces = {name: run.record.traces[name] for name in devices}
    axis = Axis.of(run).only(*devices)
    start, step, sums, counts = binned_errors(traces, run.scores.task, times=axis.times)
    if len(devices) < 2 or not counts.any():
        return None
    error = np.ma.masked_invalid(sums / np.where(counts > 0, counts, np.nan))
    height = max(2.2, 1.1 + canvas.row_height(devices) * 0.85 * len(devices))
    made = canvas.figure(f"Error over time, by device{remark}", height)
    axes = made.subplots()
    # The scale fades into the background, so the worst stands out when a dark page inverts it too.
    axes.set_facecolor("#d5d9de")
    top = float(np.quantile(error.compressed(), 0.99)) if error.count() else 0.0
    mesh = axes.pcolormesh(
        start + np.arange(error.shape[1] + 1) * step,
        np.arange(len(devices) + 1) - 0.5,
        error,
        cmap="Reds",
        vmin=0,
        vmax=top or 1,
    )
    made.colorbar(
        mesh,
        label=measure(run),
        extend="max",
        pad=0.015,
        shrink=min(1, 3.5 / height),
        anchor=(0, 1),
        format=None if run.scores.task == "regression" else PercentFormatter(1),
    )
    canvas.device_axis(axes, devices)
    axis.draw(axes)
    return made
