"""Reading `predictions.csv`, and agents' logs with the same columns in any order of rows."""

import csv
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from driftbus_lab.plan import NO_CLUSTER, Trace
from driftbus_lab.run_folder.logs import Note, Skipped, lines
from driftbus_lab.scoring.prediction import NOT_LOGGED
from driftbus_shared.errors import UserError
from driftbus_shared.spec import MAX_CLASSES, Task
from driftbus_shared.spreadsheet import restore
from driftbus_shared.topics import NAME_PATTERN

COLUMNS = ("device", "index", "label", "prediction", "cluster")
LATER_COLUMNS = ("time", "lower", "upper")
"""Release 0.1.0 did not write these."""
MAX_GAPS = 20_000_000
"""Indices without a row, over all devices. Each takes as much memory as a row."""

_LATE_START = 10_000
_NAME, _COUNT = re.compile(NAME_PATTERN), re.compile(r"[0-9]{1,16}")


class Logs(NamedTuple):
    """`origins` holds what was taken off the indices of a device whose log starts late."""

    task: Task
    classes: Sequence[str]
    traces: dict[str, Trace]
    origins: dict[str, int]


class _Row(NamedTuple):
    label: str
    prediction: str
    cluster: int
    time: str
    upper: str
    path: Path
    line: int


def has_columns(path: Path) -> bool:
    return set(COLUMNS) <= set(_names(next(lines(path), "").split(",")))


def _names(header: Sequence[str]) -> list[str]:
    return [name.strip().strip('"').lower() for name in header]


def read_logs(
    paths: Sequence[Path],
    note: Note,
    task: Task | None = None,
    classes: Sequence[str] = (),
    *,
    rebase: bool = False,
    predicted: bool = True,
    circular: bool = False,
) -> Logs:
    """With `rebase`, a log that starts far from index 0 is moved there. Unless `predicted`, the
    logs are of a run without a target, whose rows have only their times. If `circular`, the
    target is an angle."""
    skipped = Skipped()
    rows = _collect(paths, skipped, note, predicted)
    labels = {row.label for own in rows.values() for row in own.values()} - {""}
    predictions = {row.prediction for own in rows.values() for row in own.values()}
    task = task or _infer(labels, predictions)
    value: Callable[[str], float] = _number
    if task != "regression":
        classes = classes or sorted(map(restore, labels | predictions))
        if len(classes) > (2 if task == "binary" else MAX_CLASSES):
            raise UserError(f"the logs hold {len(classes):,} classes, too many for a {task} task")
        positions = {name: float(n) for n, name in enumerate(classes)}
        cells = {
            cell: positions.get(restore(cell), math.nan) for cell in {"", *labels, *predictions}
        }
        value = cells.__getitem__

    origins = {d: min(own) for d, own in rows.items() if rebase and min(own) > _LATE_START}
    gaps = {d: max(own) + 1 - origins.get(d, 0) - len(own) for d, own in rows.items()}
    if sum(gaps.values()) > MAX_GAPS:
        device = max(gaps, key=gaps.__getitem__)
        last = rows[device][max(rows[device])]
        raise UserError(
            f"{last.path}, line {last.line}: the index {max(rows[device])} leaves {device} with "
            f"{gaps[device]:,} indices that have no row; the limit for all devices is {MAX_GAPS:,}"
        )
    traces = {d: _trace(own, origins.get(d, 0), value, skipped) for d, own in rows.items()}
    traces = {device: trace._replace(circular=circular) for device, trace in traces.items()}
    skipped.report(note)
    if any(gaps.values()):
        note(f"indices without a row, which are not scored: {sum(gaps.values()):,}")
    return Logs(task, classes, traces, origins)


def _collect(
    paths: Sequence[Path], skipped: Skipped, note: Note, predicted: bool
) -> dict[str, dict[int, _Row]]:
    """Of rows with the same device and index, the last one read counts.

    An agent that crashed goes on from its checkpoint, so the later row is the one that its model
    and the coordinator know of. A very late label repeats its row too. A file in which a device
    starts again from 0 replaces the files before it.
    """
    repeated = 0
    rows: dict[str, dict[int, _Row]] = defaultdict(dict)
    for path in paths:
        found: dict[str, dict[int, _Row]] = defaultdict(dict)
        for device, index, row in _rows(path, skipped, predicted):
            earlier = found[device].get(index)
            repeated += earlier is not None and bool(earlier.label or not row.label)
            found[device][index] = row
        for device, own in found.items():
            if 0 in own and 0 in rows[device]:
                note(f"{device} starts again in {path}, so {rows[device][0].path} is left out")
                rows[device].clear()
            repeated += len(own.keys() & rows[device].keys())
            rows[device] |= own
    if repeated:
        note(f"rows that repeat a device's index, of which the last counts: {repeated:,}")
    return rows


def _rows(path: Path, skipped: Skipped, predicted: bool) -> Iterator[tuple[str, int, _Row]]:
    reader = csv.reader(lines(path))
    try:
        header = next(reader, [])
        names = _names(header)
        if missing := [name for name in COLUMNS if name not in names]:
            raise UserError(f"{path} has no column {missing[0]!r}; it needs {','.join(COLUMNS)}")
        pick = itemgetter(*map(names.index, COLUMNS))
        later = [names.index(name) if name in names else None for name in ("time", "upper")]
        for cells in reader:
            if not any(cells) or cells == header:  # logs that were joined repeat their header
                continue
            if len(cells) != len(header):
                skipped.add(path, reader.line_num, f"{len(cells)} cells, not {len(header)}")
                continue
            device, index, label, prediction, cluster = pick(cells)
            device = restore(device)
            if not _NAME.fullmatch(device):
                skipped.add(path, reader.line_num, "device is not a device's name")
            elif not _COUNT.fullmatch(index) or not _COUNT.fullmatch(cluster or "0"):
                skipped.add(path, reader.line_num, "index and cluster must be whole numbers from 0")
            elif predicted and not prediction:
                skipped.add(path, reader.line_num, "prediction is empty")
            else:
                number = int(cluster) if cluster else NO_CLUSTER
                time, upper = ("" if at is None else cells[at] for at in later)
                yield (
                    device,
                    int(index),
                    _Row(label, prediction, number, time, upper, path, reader.line_num),
                )
    except csv.Error as error:
        raise UserError(f"{path}, line {reader.line_num}: {error}") from None


def _number(cell: str) -> float:
    try:
        number = float(cell)
    except ValueError:
        return math.nan
    return number if math.isfinite(number) else math.nan


def _infer(labels: set[str], predictions: set[str]) -> Task:
    """A classifier predicts classes. Only a regressor predicts fractions that are never labels."""
    if any(number % 1 > 0 for number in map(_number, predictions - labels)):
        return "regression"
    return "binary" if len(labels | predictions) <= 2 else "multiclass"


def _trace(
    rows: dict[int, _Row], origin: int, value: Callable[[str], float], skipped: Skipped
) -> Trace:
    size = max(rows) + 1 - origin
    trace = Trace(np.full(size, np.nan), np.full(size, np.nan), np.full(size, NOT_LOGGED))
    at = np.fromiter(rows, int, len(rows)) - origin
    trace.label[at] = [value(row.label) if row.label else math.nan for row in rows.values()]
    trace.prediction[at] = [value(row.prediction) for row in rows.values()]
    trace.cluster[at] = [row.cluster for row in rows.values()]
    for index in at[np.isnan(trace.label[at]) | np.isnan(trace.prediction[at])].tolist():
        row = rows[index + origin]
        if row.label or (row.prediction and math.isnan(trace.prediction[index])):
            skipped.add(row.path, row.line, "label or prediction does not fit the task")
            trace.label[index], trace.cluster[index] = np.nan, NOT_LOGGED
    time, upper = np.full((2, size), np.nan)
    time[at] = [_number(row.time) if row.time else math.nan for row in rows.values()]
    upper[at] = [_number(row.upper) if row.upper else math.nan for row in rows.values()]
    return trace._replace(
        time=None if np.isnan(time).all() else time,
        width=None if np.isnan(upper).all() else upper - trace.prediction,
    )
