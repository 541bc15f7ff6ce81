"""A table with one reading to a row, as OBD apps, InfluxDB and Home Assistant export them."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, cast

from driftbus_agent.formats.grid import Record, Records
from driftbus_agent.formats.joining import Joined, Joiner, held_in, holding
from driftbus_agent.formats.json_lines import pick
from driftbus_agent.formats.numbers import AmbiguousError, UnreadableError
from driftbus_agent.formats.options import MAX_COLUMNS, Columns, ReadOptions
from driftbus_agent.formats.times import TimeColumn


class Reading(NamedTuple):
    """`others` are the row's further cells, such as its time as written."""

    line: int
    time: float
    name: str
    cell: object
    others: dict[str, object]


def narrow(columns: Columns, long: tuple[str, str], *others: str) -> Columns:
    """What to read from such a table, to get `columns` from its readings."""
    return replace(columns, numbers=(), texts=(*long, *others), optional=(), probing=False)


def readings(
    records: Records, columns: Columns, long: tuple[str, str], times: TimeColumn
) -> Iterator[Reading | Record]:
    """Without a time column, each row counts as a second."""
    for line, cells in records.rows:
        if isinstance(cells, str):
            yield line, cells
            continue
        name, cell = str(cells.pop(long[0], None) or "").strip(), cells.pop(long[1], None)
        try:
            time = times.read(cells.get(columns.time) or "") if columns.time else line
        except UnreadableError as error:
            if isinstance(error, AmbiguousError):
                yield line, {str(columns.time): cells.get(str(columns.time))}
            else:
                yield line, f"column {columns.time!r}: {error}"
            continue
        if time is None or not name:
            yield line, f"the reading has no {'time' if name else 'name'}"
        else:
            yield Reading(line, time, name, cell, cells)


def joined(
    rows: Iterable[Reading | Record],
    columns: Columns,
    hold: str | None,
    others: Sequence[str] = (),
    live: bool = False,
) -> Iterator[Record]:
    """A sample has the line of its newest reading."""
    names = [name for name in columns.names if name != columns.time and name not in others]
    joiner = Joiner(names, columns.target, columns.settings, hold, live)

    @functools.lru_cache(MAX_COLUMNS)
    def wanted(name: str) -> list[str]:
        found = pick({name: None}, columns)
        return [] if isinstance(found, str) else [one for one in found if one in names]

    for row in rows:
        if not isinstance(row, Reading):
            yield row
        elif cells := dict.fromkeys(wanted(row.name), row.cell):
            yield from map(_record, joiner.add(cells, row.time, row))
    yield from map(_record, joiner.close())


def widened(records: Records, columns: Columns, options: ReadOptions, live: bool) -> Records:
    """The samples of a log that is in the order of time. Each name that comes becomes a column."""
    assert options.long
    rows = readings(records, columns, options.long, TimeColumn(options, columns.time or ""))
    wide = Records((), iter(()), header=records.header)

    def noted() -> Iterator[Reading | Record]:
        for row in rows:
            if isinstance(row, Reading):
                wide.note([row.name])
            yield row

    wide.rows = joined(noted(), columns, options.hold, live=live)
    return wide


def _record(sample: Joined) -> Record:
    newest = cast(Reading, sample.mark)
    return newest.line, holding(sample.cells | newest.others, held_in(sample.cells))
