"""Plots of the prequential error over time."""

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from driftbus_lab.report import canvas
from driftbus_lab.report.table import AMOUNT, COUNT, Column, Table
from driftbus_lab.run_folder.run import Run
from driftbus_lab.scoring import reached_drifts
from driftbus_lab.scoring.detection import alarms_of
from driftbus_lab.scoring.prediction import Curve, binned_errors, curve
from driftbus_shared.model import Array
from driftbus_shared.palette import COLOURS

_LINES = [colour for colour in COLOURS if colour != "#F0E442"]  # yellow is lost on white
_DASHES = ("-", "--", "-.", ":")


def _curves(run: Run) -> dict[str, Curve]:
    if run.comparison:
        return {contender.name: contender.curve for contender in run.comparison.ranked}
    return {"error": curve(run.record.traces, run.scores.task)}


def _measure(run: Run) -> str:
    return "Mean absolute error" if run.scores.task == "regression" else "Error rate"


def _error_columns(run: Run) -> list[Column]:
    return [Column("index", "From sample", COUNT), Column("error", _measure(run), AMOUNT)]


def error_table(run: Run) -> Table:
    rows = [
        [name, n * line.step, error]
        for name, line in _curves(run).items()
        for n, error in enumerate(line.error)
    ]
    columns = [Column("series", "Series"), *_error_columns(run)]
    return Table("error", "Error over time", "", columns, rows if run.scores.labelled else [])


def error_plot(run: Run) -> Figure | None:
    if not run.scores.labelled:
        return None
    curves, length = _curves(run), canvas.length_of(run)
    step = next(iter(curves.values())).step
    made = canvas.figure(
        f"Error over time, all devices, per {step:,} samples", 4.8 if run.comparison else 4.0
    )
    marks = {"Alarms": alarms_of(run.record.events)}
    if run.truth:
        marks = {"True drifts": reached_drifts(run.record, run.truth), **marks}
    strip, axes = made.subplots(2, sharex=True, height_ratios=[len(marks), 13])
    for row, indices in enumerate(marks.values()):
        strip.vlines(
            [i for own in indices.values() for i in own], row - 0.35, row + 0.35, canvas.INK, lw=0.8
        )
    canvas.device_axis(
        strip, [f"{name}: {sum(map(len, own.values())):,}" for name, own in marks.items()]
    )
    strip.tick_params(bottom=False)
    strip.spines["bottom"].set_visible(False)

    entries: list[tuple[Artist, str]] = []
    series = [np.array(line.error, dtype=float) for line in curves.values()]
    for n, (name, error) in enumerate(zip(curves, series, strict=True)):
        starts = np.arange(len(error)) * step
        (line,) = axes.plot(
            (starts + np.minimum(starts + step, length)) / 2,
            error,
            color=_LINES[n % len(_LINES)],
            linestyle=_DASHES[n % len(_DASHES)],
            linewidth=1.9 if n == 0 else 1.3,
            marker="o",
            markersize=3,
            markevery=_alone(error),
            zorder=3 if n == 0 else 2,
        )
        entries.append((line, canvas.label(name)))
    _error_axis(axes, run, series)
    canvas.sample_axis(axes, length)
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
    axes.set_ylabel(_measure(run))
    axes.grid(axis="y")
    if run.scores.task != "regression":
        axes.yaxis.set_major_formatter(PercentFormatter(1))


def device_error_table(run: Run) -> Table:
    step, sums, counts = binned_errors(run.record.traces, run.scores.task)
    rows = [
        [name, n * step, float(sums[row, n] / counts[row, n])]
        for row, name in enumerate(run.record.traces)
        for n in np.flatnonzero(counts[row]).tolist()
    ]
    columns = [Column("device", "Device"), *_error_columns(run)]
    return Table("device-error", "Error over time, by device", "", columns, rows)


def device_error_plot(run: Run) -> Figure | None:
    devices, remark = canvas.shown_devices(run)
    traces = {name: run.record.traces[name] for name in devices}
    step, sums, counts = binned_errors(traces, run.scores.task)
    if len(devices) < 2 or not counts.any():
        return None
    error = np.ma.masked_invalid(sums / np.where(counts > 0, counts, np.nan))
    height = max(2.2, 1.1 + canvas.row_height(devices) * 0.85 * len(devices))
    made = canvas.figure(f"Error over time, by device{remark}", height)
    axes = made.subplots()
    top = float(np.quantile(error.compressed(), 0.99)) if error.count() else 0.0
    mesh = axes.pcolormesh(
        np.arange(error.shape[1] + 1) * step,
        np.arange(len(devices) + 1) - 0.5,
        error,
        cmap="cividis",
        vmin=0,
        vmax=top or 1,
    )
    made.colorbar(
        mesh,
        label=_measure(run),
        extend="max",
        pad=0.015,
        shrink=min(1, 3.5 / height),
        anchor=(0, 1),
        format=None if run.scores.task == "regression" else PercentFormatter(1),
    )
    canvas.device_axis(axes, devices)
    canvas.sample_axis(axes, max(len(trace.label) for trace in traces.values()))
    return made
