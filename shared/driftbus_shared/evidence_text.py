"""A finding's readings for a terminal or as CSV, the same on the device and on the server."""

import csv
import io
import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

import click
import numpy as np

from driftbus_shared.evidence import Readings
from driftbus_shared.model import Array
from driftbus_shared.sentences import count_text, printable, time_text
from driftbus_shared.spreadsheet import as_text

_PLOT_WIDTH, _PLOT_HEIGHT = 64, 8
_ROWS_BEFORE, _ROWS_SINCE = 6, 12
_WIDTH = 100
"""The rows show as many of the other columns as fit into so many characters."""
_NONE = "-"


def evidence_lines(readings: Readings) -> Iterator[str]:
    """Plots of the finding's column, every column before and since the onset, and some rows."""
    if not len(readings.sample):
        yield "No row came near the onset."
        return
    name = readings.symptom.column
    own = readings.columns.index(name) if name in readings.columns else None
    order = sorted(range(len(readings.columns)), key=lambda at: at != own)
    if own is not None and name not in readings.words:
        read, expected = readings.read[:, own], readings.expected[:, own]
        yield from _plot(readings, f"{name}: # read, o expected", read, expected, "o")
        if np.isfinite(difference := read - expected).any():
            yield from _plot(readings, "read minus expected", difference, np.zeros(len(read)), "-")
    yield from _means(readings, order)
    yield ""
    yield from _rows(readings, own, order)


def write_csv(readings: Readings, path: Path) -> None:
    """Every row, with readings to their last digit. The path `-` is standard output."""
    out = io.StringIO()
    writer, head = csv.writer(out, lineterminator="\r\n"), ["sample", "time", "since_onset"]
    for name in readings.columns:
        head += [f"{name} (read)", *[f"{name} (expected)"] * (name not in readings.words)]
    writer.writerow(map(as_text, head))
    table = readings.sample, readings.time, readings.read, readings.expected
    for sample, time, read, expected in zip(*(part.tolist() for part in table), strict=True):
        cells = [f"{sample:.0f}", _iso(time), str(int(sample >= readings.since))]
        for name, value, instead in zip(readings.columns, read, expected, strict=True):
            if name in readings.words:
                cells.append(as_text(_word(readings, name, value) or ""))
            else:
                cells.append(repr(value) if math.isfinite(value) else "")
                cells.append(f"{instead:.9g}" if math.isfinite(instead) else "")
        writer.writerow(cells)
    with click.open_file(str(path), "wb") as file:
        file.write(out.getvalue().encode())
    if str(path) != "-":
        click.echo(f"Wrote {count_text(len(readings.sample), 'row')} to {path}.")


def aligned(rows: Sequence[Sequence[str]], sides: str) -> Iterator[str]:
    """A table with no library, for a device's light install. `sides` has `<` or `>` a column."""
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = zip(row, sides, widths, strict=True)
        yield "  ".join(f"{cell:{side}{width}}" for cell, side, width in cells).rstrip()


def _plot(readings: Readings, title: str, read: Array, expected: Array, mark: str) -> Iterator[str]:
    """Each character is a stretch of rows. `read` spans its range there, so that noise and jumps
    show, and `mark` is at the mean of `expected`."""
    samples, known = readings.sample, np.concatenate([read, expected])
    if not len(known := known[np.isfinite(known)]):
        return
    low, high = float(known.min()), float(known.max())

    def line_of(value: float) -> int:
        share = (high / 2 - value / 2) / (high / 2 - low / 2 or 1)  # Halves cannot overflow.
        return round(min(max(share, 0), 1) * (_PLOT_HEIGHT - 1))

    parts = np.array_split(np.arange(len(read)), min(len(read), _PLOT_WIDTH))
    grid = np.full((_PLOT_HEIGHT, len(parts)), " ")
    for x, part in enumerate(parts):
        if len(values := read[part][np.isfinite(read[part])]):
            grid[line_of(values.max()) : line_of(values.min()) + 1, x] = "#"
        if math.isfinite(mean := _mean(expected[part])):
            grid[line_of(mean), x] = mark
    labels = [_number(high), *[""] * (_PLOT_HEIGHT - 2), _number(low)]
    margin = max(map(len, labels))
    yield printable(title)
    for label, line in zip(labels, grid.tolist(), strict=True):
        yield f"{label:>{margin}} |{''.join(line)}".rstrip()
    yield f"{'':{margin}} +{'-' * len(parts)}"
    onset = sum(samples[part[-1]] < readings.since for part in parts)
    earlier = " (before these rows)" * bool(samples[0] > readings.since)
    yield f"{'':{margin + 2 + onset}}^ onset{earlier}"
    yield ""


def _means(readings: Readings, order: list[int]) -> Iterator[str]:
    since = readings.sample >= readings.since
    rows = [["column", "read before", "expected", "read since", "expected", "blank since"]]
    for at in order:
        name, read, expected = readings.columns[at], readings.read[:, at], readings.expected[:, at]
        cells, given = [name], np.isfinite(read)
        for span in (~since, since):
            if name in readings.words:
                seen = Counter(read[span & given].tolist()).most_common(1)
                cells += [_cell(readings, name, seen[0][0] if seen else math.nan), _NONE]
            else:  # Means are comparable only over the same rows.
                paired = span & given if (span & given).any() else span
                cells += [_number(_mean(read[paired])), _number(_mean(expected[paired]))]
        rows.append([*cells, f"{1 - given[since].mean():.0%}" if since.any() else _NONE])
    commonest = ". For a category, the commonest" * bool(readings.words)
    yield (
        f"Means of {count_text(int((~since).sum()), 'row')} before the onset and "
        f"{since.sum():,} since{commonest}:"
    )
    yield from aligned(rows, "<>>>>>")


def _rows(readings: Readings, own: int | None, order: list[int]) -> Iterator[str]:
    """Evenly spread, and where the column is read only now and then, among the rows that read it.
    Those at the onset and at the confirmation are among them."""
    samples, usable = readings.sample, np.arange(len(readings.sample))
    if own is not None and readings.symptom.kind not in ("missing", "labels_stopped"):
        given = np.isfinite(readings.read[:, own])
        usable = usable[given] if given.any() else usable
    marks, shown = {}, set()
    for index, mark in ((readings.opened, "opened"), (readings.since, "onset")):
        if samples[0] <= index and len(later := usable[samples[usable] >= index]):
            marks[int(later[0])] = mark
    since = samples[usable] >= readings.since
    for span, most in ((usable[~since], _ROWS_BEFORE), (usable[since], _ROWS_SINCE)):
        shown |= set(span[np.linspace(0, len(span) - 1, min(most, len(span))).astype(int)].tolist())
    picked = sorted({*shown, *marks})
    table = [["", *(marks.get(row, "") for row in picked)]]
    table.append(["sample", *(f"{sample:.0f}" for sample in samples[picked])])
    if np.isfinite(times := readings.time[picked]).any():
        table.append(["time", *(time_text(t) if math.isfinite(t) else _NONE for t in times)])
    for at in order:
        name = readings.columns[at]
        table.append([name, *(_cell(readings, name, v) for v in readings.read[picked, at])])
        if at == own and name not in readings.words:
            table.append(["expected", *map(_number, readings.expected[picked, at])])
    ends = itertools.accumulate(max(map(len, column)) + 2 for column in table)
    fit = max(sum(end <= _WIDTH for end in ends), min(len(table) - len(order) + 1, len(table)))
    more = f", without {count_text(len(table) - fit, 'column')}" * (fit < len(table))
    yield f"{len(picked)} of the {count_text(len(samples), 'row')}{more}. --csv FILE writes all:"
    yield from aligned(list(zip(*table[:fit], strict=True)), "<" + ">" * (fit - 1))


def _mean(values: Array) -> float:
    values = values[np.isfinite(values)]
    return float((values / len(values)).sum()) if len(values) else math.nan


def _word(readings: Readings, name: str, position: float) -> str | None:
    if not math.isfinite(position):
        return None
    return readings.words[name].get(f"{position:.0f}", "(not listed)")


def _cell(readings: Readings, name: str, value: float) -> str:
    return (_word(readings, name, value) or _NONE) if name in readings.words else _number(value)


def _number(value: float) -> str:
    return f"{value:.6g}" if math.isfinite(value) else _NONE


def _iso(time: float) -> str:
    try:
        return datetime.fromtimestamp(time, UTC).isoformat()
    except (OverflowError, ValueError, OSError):
        return repr(time) if math.isfinite(time) else ""
