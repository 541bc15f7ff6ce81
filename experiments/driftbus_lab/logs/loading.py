"""Reading the samples of each device, and reporting what was rejected or imputed."""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import accumulate
from pathlib import Path

import numpy as np

from driftbus_agent.features.encoder import Counts
from driftbus_agent.formats.fields import AmbiguousTime
from driftbus_agent.formats.names import fold, shown
from driftbus_agent.serving.losses import LostCells
from driftbus_lab.forking import map_on
from driftbus_lab.logs import remarks
from driftbus_lab.logs.devices import DeviceNames, stem
from driftbus_lab.logs.one_file import MAX_PROBLEMS, read_file
from driftbus_lab.logs.parquet import is_parquet
from driftbus_lab.logs.recognition import clocks, recognise, row_numbers
from driftbus_lab.logs.request import Request
from driftbus_lab.logs.survey import check, survey
from driftbus_lab.logs.timing import find_time, in_order, merged, with_time_options
from driftbus_lab.logs.titles import Titles
from driftbus_lab.plan import Stream
from driftbus_shared.durations import parse_duration
from driftbus_shared.errors import UserError
from driftbus_shared.model import Array
from driftbus_shared.spec import LONGEST_UNIT, DataSpec

_SHOWN = 5
_COUNTED = {
    "missing": "Imputed, feature values missing",
    "out_of_range": "Imputed, feature values out of range",
    "unlabelled": "Predicted but not learned, rows without a label",
    "out_of_range_labels": "Neither learned nor scored, labels out of range",
    "unknown_labels": "Predicted but not learned, labels outside the classes",
}
_COUNTED_WITHOUT_TARGET = {"missing": "Readings missing", "out_of_range": "Readings out of range"}


@dataclass
class Logs:
    """`problems` has a message for each of the first `MAX_PROBLEMS` rejected rows."""

    data: DataSpec
    left_out: list[str] = field(default_factory=list)
    lacking: dict[str, Path] = field(default_factory=dict)
    """A file that lacks it, for each column that is left out for that reason."""
    row_numbers: list[str] = field(default_factory=list)
    clocks: list[str] = field(default_factory=list)
    streams: dict[str, Stream] = field(default_factory=dict)
    renamed: dict[str, str] = field(default_factory=dict)
    counts: Counts = field(default_factory=Counts)
    rejected: int = 0
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """How the times were read, and what the user may want to set."""

    @property
    def rows(self) -> int:
        return sum(len(stream.y) for stream in self.streams.values())

    @property
    def not_numbers(self) -> list[str]:
        return [name for name in self.left_out if name not in self.lacking]

    def describe(self) -> Iterator[str]:
        """Lines that let the user check how the files were understood."""
        data = self.data
        classes = f", classes {_listing(data.classes)}" if data.classes else ""
        if data.target:
            yield f"Task: {data.task}, target {data.target!r}{classes}"
        else:
            yield "Task: monitoring only. --target names a column to predict as well"
        yield f"{'Features' if data.target else 'Columns'}: {_listing(data.features)}"
        for name, words in data.categories.items():
            yield f"Categories of {name!r}: {_listing(words)}"
        if self.not_numbers:
            yield f"Left out, not numbers: {_listing(self.not_numbers)}"
        if self.lacking:
            name, path = next(iter(self.lacking.items()))
            yield (
                f"Left out, not in every file: {_listing(list(self.lacking))}. {str(path)!r} lacks "
                f"{shown(name)}. To use columns of numbers where they are, name them in --optional"
            )
        if self.row_numbers:
            names = _listing(self.row_numbers)
            yield f"Left out unless named in --features, row numbers or ids: {names}"
        if self.clocks:
            hint = "" if data.time else ". To use one as the rows' time, name it in --time"
            yield f"Left out unless named in --features, times: {_listing(self.clocks)}{hint}"
        yield f"Rows: {self.rows:,}. Devices: {len(self.streams):,}"
        yield from self.notes
        for text, name in list(self.renamed.items())[:_SHOWN]:
            yield f"  {shown(text)} is the device {name}"
        if len(self.renamed) > _SHOWN:
            yield f"  and {len(self.renamed) - _SHOWN:,} more, listed in the report's configuration"
        counted = _COUNTED if data.target else _COUNTED_WITHOUT_TARGET
        for key, count in asdict(self.counts).items():
            if count and key in counted:
                yield f"{counted[key]}: {count:,}"
        if self.rejected:
            yield f"Rejected rows: {self.rejected:,}"
            yield from (f"  {problem}" for problem in self.problems[:_SHOWN])


def load_logs(request: Request, cores: int = 1) -> Logs:
    check(request)
    empty = [path for path in request.files if request.has_no_rows(path)]
    names = _listing([str(path) for path in empty], show=repr)
    if len(empty) == len(request.files):
        raise UserError(f"no file has any rows: {names}")
    files = tuple(path for path in request.files if path not in empty)
    logs = _load_with_times(replace(request, files=files), cores)
    logs.notes[:0] = [f"Skipped, files without rows: {names}"] * bool(empty)
    return logs


def _load_with_times(request: Request, cores: int) -> Logs:
    """Times that were not asked for are left aside if ambiguous, but never become a feature."""
    if any(path.is_file() and is_parquet(path) for path in request.files):
        cores = 1  # pyarrow has threads, which do not survive a fork.
    if request.time is not None:
        return _load(with_time_options(request), cores)
    time, notes = find_time(request)
    try:
        logs = _load(with_time_options(replace(request, time=time)), cores)
    except AmbiguousTime as error:
        if request.horizon and parse_duration(request.horizon).seconds:
            raise
        logs, notes = _load(request, cores), [f"Time: none, as it is ambiguous. {error}"]
        if time in (*logs.data.features, *logs.row_numbers, *logs.clocks):
            raise
    logs.notes[:0] = notes
    return logs


def _load(request: Request, cores: int) -> Logs:
    """Where a setting is recognised, the rows are read again, as it now fills its own gaps."""
    data, left_out, lacking = survey(request)
    logs = _read(request, data, cores)
    numbering, timing = logs.row_numbers, logs.clocks
    if unused := numbering + timing:
        features = tuple(name for name in data.features if name not in unused)
        if not features and not request.horizon:
            what = "time" if timing else "rows"
            raise UserError(
                f"the only columns of numbers just count the {what}: {_listing(unused)}. "
                "Name the features with --features"
            )
        data = data.model_copy(update={"features": features})
        logs = _read(request, data, cores)
    given = set(map(fold, request.kinds))
    found = {n: one for n, one in recognise(logs.data, logs.streams) if fold(n) not in given}
    kinds = {"kinds": data.kinds | {name: one.kind for name, one in found.items()}}
    settings = any(one.kind == "setting" for one in found.values())
    if settings and (request.options.long or logs.counts.missing):
        logs = _read(request, data.model_copy(update=kinds), cores)
    logs.data = logs.data.model_copy(update=kinds)
    logs.notes += remarks.on_kinds(logs.data, logs.streams, found)
    logs.notes += remarks.on_odd_levels(logs.data, logs.streams)
    logs.row_numbers, logs.clocks = numbering, timing
    logs.left_out, logs.lacking = left_out, lacking
    if not request.device_column:
        logs.notes += remarks.on_mixed_devices(logs.streams, logs.not_numbers)
    return logs


def _unmeasured(
    request: Request, data: DataSpec, tables: list[Array]
) -> tuple[list[str], list[str]]:
    """The row numbers and the clocks that no flag names. They may start anew in each file."""
    if request.features:
        return [], []
    mapped = set(map(fold, request.columns))
    restarts = len(request.files) - 1 if request.device_column else 0
    timing = [n for n in clocks(data, tables, restarts) if not request.describes(n)]
    counts = (n for n in row_numbers(data, tables, restarts) if not request.describes(n))
    return [n for n in counts if n not in timing and fold(n) not in mapped], timing


def _read(request: Request, data: DataSpec, cores: int) -> Logs:
    names, column = DeviceNames(), request.device_column
    by_file = {} if column else {p: names.claim(stem(p), str(p)) for p in request.files}
    logs, lost, titles = Logs(data), LostCells(), Titles(request)
    by_cell: dict[object, str] = {}
    tables: dict[str, list[Array]] = defaultdict(list)
    units: dict[str, set[str]] = defaultdict(set)
    files = map_on(cores, functools.partial(read_file, request, data), request.files)
    for path, file in zip(request.files, files, strict=True):
        titles.check(file.titles, str(path))
        for cell, table in file.tables.items():
            if column and cell not in by_cell:
                by_cell[cell] = names.claim(str(cell), f"{shown(cell)} ({file.places[cell]})")
            name = by_cell[cell] if column else by_file[path]
            tables[name].append(np.frombuffer(table).reshape(-1, len(data.features) + 2))
        logs.rejected += file.rejected
        logs.problems += file.problems[: MAX_PROBLEMS - len(logs.problems)]
        lost.merge(file.lost)
        for name, unit in file.units.items():
            units[name].add(unit[:LONGEST_UNIT])

    decimals = {mark for file in files for mark in file.decimals}
    if len(decimals) == 1:  # A device reads rows as they come, and cannot look ahead for the mark.
        reading = logs.data.reading.model_copy(update={"decimal": decimals.pop()})
        logs.data = logs.data.model_copy(update={"reading": reading})
    agreed = {
        name: own.pop()
        for name, own in units.items()
        if len(own) == 1 and not logs.data.words(name)
    }
    logs.data = logs.data.model_copy(update={"units": agreed})
    resorted = repeated = 0
    end_to_end: list[Array] = []  # Merging would hide that each file numbers its rows.
    for name, parts in tables.items():
        rows, starts = np.concatenate(parts), [0, *accumulate(map(len, parts[:-1]))]
        ordered = in_order(rows[:, -1], starts)
        order, joined = merged(rows, ordered), np.concatenate(ordered)
        resorted += bool((np.diff(order) < 0).any())
        repeated += len(rows) - len(order)
        time = rows[order, -1] if data.time else None
        logs.streams[name] = Stream(rows[order, :-2], rows[order, -2], time)
        end_to_end.append(logs.streams[name].x if len(parts) == 1 else rows[joined, :-2])
    logs.row_numbers, logs.clocks = _unmeasured(request, logs.data, end_to_end)
    logs.counts = Counts(**sum((file.counts for file in files), Counter()))
    logs.renamed, zone_assumed = names.renamed, any(file.zone_assumed for file in files)
    logs.notes += remarks.on_times(logs.data, logs.streams, zone_assumed, resorted)
    if repeated:
        logs.notes.append(f"Dropped, rows with the time and values of another file's: {repeated:,}")
    logs.notes += lost.texts()
    logs.notes += remarks.on_wild_values(logs.data, logs.streams)
    if request.target and all(np.isnan(stream.y).all() for stream in logs.streams.values()):
        among = f" among the classes {_listing(request.classes)}" if request.classes else ""
        raise UserError(f"column {request.target!r} holds no usable label{among}")
    return logs


def _listing(names: Sequence[str], limit: int = 40, show: Callable[[str], str] = shown) -> str:
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(map(show, names[:limit])) + more
