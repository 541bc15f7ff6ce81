"""Finding the column of times, and putting each device's rows in the order that they happened."""

import contextlib
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from driftbus_agent.formats import Columns, Table, dates
from driftbus_agent.formats.fields import LOOK_AHEAD
from driftbus_agent.formats.names import fold, shown
from driftbus_agent.formats.numbers import UnreadableError, is_blank
from driftbus_agent.formats.times import CLOCK, DAY, EXCEL_DAYS, TimeColumn
from driftbus_lab.logs.recognition import is_time_title, is_unix_time
from driftbus_lab.logs.request import Request
from driftbus_lab.overlap import CALENDAR
from driftbus_shared.model import Array
from driftbus_shared.reading import ValueFormat

_LOOKED_AT = 200
_TIME_TITLE = re.compile(r"time|date|stamp|\b(day|ts|t)\b", re.IGNORECASE)
_UNSORTED = 0.1
"""A log whose time goes back at more than this share of its steps is not in its logger's order."""


def find_time(request: Request) -> tuple[str | None, list[str]]:
    """The one column of dates that all files have, or else a note on why there is none."""
    found, in_digits = zip(*(_date_columns(request, path) for path in request.files), strict=True)
    shared = [name for name in found[0] if all(fold(name) in map(fold, other) for other in found)]
    time = shared[0] if len(shared) == 1 else None
    notes = [
        f"{shown(name)} looks like times, but is read as numbers. Choose with --time or --features"
        for name in dict.fromkeys(itertools.chain(*in_digits))
        if not request.features and fold(name) not in fold(time or "").split("+")
    ]
    if not time and (names := ", ".join(map(shown, dict.fromkeys(itertools.chain(*found))))):
        why = "each hold dates" if shared else "is not in every file"
        notes.insert(0, f"Time: none, as {names} {why}. Choose with --time")
    return time, notes


def with_time_options(request: Request) -> Request:
    """With what the whole files prove, and an agent cannot know from the row that it has."""
    if not request.time or request.options.time_format:
        return request
    settled: dict[str, str] = {}
    if not request.options.date_order:
        orders = set.intersection(*(_date_orders(request, path) for path in request.files))
        settled |= {"date_order": orders.pop()} if len(orders) == 1 else {}
    if all(_counts_seconds(request, path) for path in request.files):
        settled["time_format"] = "s"
    return replace(request, options=request.options.model_copy(update=settled))


def in_order(times: Array, starts: list[int]) -> list[Array]:
    """The rows of each of a device's files, the earliest file first. `starts` has their first rows.

    A logger's own order is kept, as an agent would meet it: its clock may have been set back.
    """
    if np.isnan(times).all():
        return [np.arange(len(times))]
    known = np.maximum.accumulate(np.where(np.isnan(times), 0, np.arange(len(times))))
    times = np.nan_to_num(times[known], nan=times[~np.isnan(times)][0])
    parts = []
    for rows in np.split(np.arange(len(times)), starts[1:]):
        steps = np.diff(times[rows])
        back, forth = np.sum(steps < 0), np.sum(steps > 0)
        if back > forth:
            rows = rows[::-1]
        if back > forth or back > max(2, _UNSORTED * (back + forth)):
            rows = rows[np.argsort(times[rows], kind="stable")]
        parts.append(rows)
    return sorted(parts, key=lambda rows: times[rows[0]])


def merged(rows: Array, files: list[Array]) -> Array:
    """The order of `rows`, which end in their time, without those that repeat an earlier file's.

    `files` is from `in_order`, and each keeps its order. Times that count from each file's start
    say nothing about the other files, so those follow one another.
    """
    order, times = np.concatenate(files), rows[:, -1]
    if len(files) == 1 or np.nanmedian(times) < CALENDAR:
        return order
    reached = []
    for own in (times[file] for file in files):
        known = own[~np.isnan(own)]
        first, last = known[[0, -1]] if len(known) else (np.nanmin(times),) * 2
        # A stamp that is missing, or leaps past the file's end, stays behind the row before it.
        reached.append(np.maximum.accumulate(np.where(own <= last, own, first)))
    source = np.repeat(np.arange(len(files)), [len(file) for file in files])
    as_bytes = rows[order].view(f"V{rows[0].nbytes}").ravel()
    _, earliest, same = np.unique(as_bytes, return_index=True, return_inverse=True)
    kept = (source[earliest[same]] == source) | np.isnan(times[order])
    return np.asarray(order[kept][np.argsort(np.concatenate(reached)[kept], kind="stable")])


def _date_columns(request: Request, path: Path) -> tuple[list[str], list[str]]:
    """The columns that may be the time, and those whose numbers look like times.

    A date beside a time of day is the column `Date+Time`. An export's fixed date is none.
    """
    names = request.other_columns(path, unnamed=True, raw=True)
    with request.open_raw(path, request.probe(names, raw=True)) as table:
        rows = list(itertools.islice(table.cells(), _LOOKED_AT))
    cells = {
        name: [text for row in rows if not is_blank(text := str(row.get(name) or "").strip())]
        for name in names
    }
    clocks = [n for n in names if 2 * sum(map(bool, map(CLOCK.fullmatch, cells[n]))) > len(rows)]
    in_digits = [name for name in names if _spelt_in_digits(name, cells[name])]
    found = [name for name in names if 2 * sum(map(dates.is_date, cells[name])) > len(cells[name])]
    found = found or in_digits or [n for n in names if _counts_days(n, cells[n])]
    found = found or [n for n in names if not request.describes(n) and _counts_unix(n, cells[n])]
    if len(found) > 1:
        found = [name for name in found if len(set(cells[name])) > 1] or found
    if len(found) == 1 and not any(":" in c.removesuffix("00:00:00") for c in cells[found[0]]):
        beside = [name for name in clocks if abs(names.index(name) - names.index(found[0])) == 1]
        found = [f"{found[0]}+{beside[-1]}"] if beside else found
    return found, in_digits


def _spelt_in_digits(title: str, cells: list[str]) -> bool:
    """An odometer or a serial number may spell dates too, so short digits need a title of time."""
    found = [one for cell in cells if (one := dates.COMPACT.fullmatch(cell))]
    long = {one[0] for one in found if one["iso"] or len(one[0].partition(".")[0]) >= 10}
    titled = bool(_TIME_TITLE.search(title) and (long or len(set(cells)) > 1))
    return len(found) > 0.9 * len(cells) and (len(long) > 1 or titled)


def _counts_days(title: str, cells: list[str]) -> bool:
    """As a spreadsheet saves dates whose format was lost. An `uptime` or a `time (s)` is none."""
    days = [int(cell[:5]) for cell in cells if re.fullmatch(r"\d{5}([.,]\d+)?", cell)]
    dated = sum(EXCEL_DAYS[0] <= day < EXCEL_DAYS[1] for day in days) > 0.9 * len(cells)
    return dated and bool(re.fullmatch(r"(date|time|stamp|[ _/])+", fold(title)))


def _counts_unix(title: str, cells: list[str]) -> bool:
    """To the second at least: a spreadsheet's `1.51336E+12` no longer tells the rows apart."""
    whole = (c for c in cells if re.fullmatch(r"(\d{10,}([.,]\d+)?|\d[.,]\d{9,}[eE]\+?\d+)", c))
    unix = sum(is_unix_time(float(cell.replace(",", "."))) for cell in whole)
    return is_time_title(title) and unix > 0.9 * len(cells)


def _open_times(request: Request, path: Path) -> Table:
    return request.open_raw(path, Columns(texts=request.in_header, time=request.time))


def _times(table: Table) -> Iterator[str]:
    cells = (row.get(table.fields.time or "") for row in table.cells())
    return (text for cell in cells if cell is not None and not is_blank(text := str(cell).strip()))


def _counts_seconds(request: Request, path: Path) -> bool:
    """Whether the first time may be a date, and the rows after it show that it is Unix time."""
    with _open_times(request, path) as table:
        cells = list(itertools.islice(_times(table), LOOK_AHEAD))
    if not cells or not (re.fullmatch(r"\d{10}", cells[0]) and dates.COMPACT.fullmatch(cells[0])):
        return False
    for cell in cells:
        table.times.note(cell)
    with contextlib.suppress(UnreadableError):
        return table.times.read(cells[0]) == int(cells[0])
    return False


def _date_orders(request: Request, path: Path) -> set[str]:
    """The orders in which the dates exist, and in which a year does not pass at most midnights."""
    column = TimeColumn(request.options)
    leaps: Counter[str] = Counter()
    changes, last_day, last = 0, "", ""
    with _open_times(request, path) as table:
        for count, cell in enumerate(_times(table)):
            if found := dates.DATE.match(cell[:100]):
                if found["date"] != last_day and dates.shows_order(found):
                    column.note(cell)
                    changes += bool(last_day)
                    leaps.update(_leaping(last, cell, column.orders))
                    last_day = found["date"]
                last = cell
            if len(column.orders) == 1 or (count > _LOOKED_AT and not last_day):
                break
    orders = {order for order in column.orders if 2 * leaps[order] <= changes}
    return {"dmy"} if orders == {"dmy", "mdy"} and "." in last_day else orders


def _leaping(before: str, after: str, orders: set[str]) -> list[str]:
    """The orders that put a year between two rows which another order has in one night."""
    steps = {}
    for order in orders:
        column = TimeColumn(ValueFormat.model_validate({"date_order": order, "timezone": "+00:00"}))
        with contextlib.suppress(UnreadableError):
            if (start := column.read(before)) and (end := column.read(after)):
                steps[order] = abs(end - start)
    overnight = min(steps.values(), default=DAY) < DAY
    return [order for order, step in steps.items() if overnight and step > 364 * DAY]
