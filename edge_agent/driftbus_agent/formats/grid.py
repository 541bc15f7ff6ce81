"""Rows of cells under a header, whether they come from delimited text or from a workbook."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from driftbus_agent.formats.header import Header
from driftbus_agent.formats.names import fold, no_such_column
from driftbus_agent.formats.numbers import OFFLINE, SWITCHES, is_blank, take_apart
from driftbus_agent.formats.options import Columns
from driftbus_shared.errors import UserError

log = logging.getLogger(__name__)

Record: TypeAlias = tuple[int, dict[str, object] | str]
"""A line's number, and its wanted cells by name, or else why it cannot be read."""
Cells: TypeAlias = tuple[int, Sequence[object] | str]

_TOTALS = {"total", "totals", "total:", "grand total", "sum"}
_DASHES = {"-", "--", "–", "—"}
_MAX_UNIT_ROWS = 3
_MAX_NOTED = 200
_DATED = re.compile(r"\d[-/.:]\d")


@dataclass
class Records:
    """A source's rows, all the `columns` that it has now, and the `places` of the wanted ones.

    `header` gives the titles that its present rows stand under, if it has any.
    """

    columns: tuple[str, ...]
    rows: Iterator[Record]
    places: dict[str, tuple[int, ...]] = field(default_factory=dict)
    header: Callable[[], tuple[str, ...]] = tuple

    def note(self, names: Iterable[str]) -> None:
        """For a source whose columns show only as they come."""
        if len(self.columns) < _MAX_NOTED:
            self.columns += tuple(name for name in names if name not in self.columns)


def under_header(header: Header, rows: Iterable[Cells], columns: Columns, file: str) -> Records:
    records = Records(header.names, iter(()), _places(header.names, columns, file))
    records.header = lambda: records.columns
    records.rows = _Grid(records, header, columns, file).select(rows)
    return records


def _places(titles: Sequence[str], columns: Columns, file: str) -> dict[str, tuple[int, ...]]:
    places: dict[str, tuple[int, ...]] = {}
    owners: dict[tuple[int, ...], str] = {}
    for name in columns.names:
        if not (place := columns.locate(name, titles, file)):
            if name not in columns.optional:
                raise no_such_column(columns.spellings(name)[0], titles, file)
        elif (twin := owners.setdefault(place, name)) != name:
            raise UserError(f"{file}: {twin!r} and {name!r} are the same column")
        else:
            places[name] = place
    return places


class _Grid:
    """A header may come again, also with other columns, where a logger restarted."""

    def __init__(self, records: Records, header: Header, columns: Columns, file: str) -> None:
        self._records, self._columns, self._file = records, columns, file
        self._named = header.named or bool(header.inherited)
        self._by_title = columns.titled(records.columns, records.places)
        self._lay_out()
        self._unit_rows = _MAX_UNIT_ROWS if header.named else 0

    def select(self, rows: Iterable[Cells]) -> Iterator[Record]:
        for line, cells in rows:
            if isinstance(cells, str):
                yield line, cells
            elif not any(map(_filled, cells)):
                continue
            elif self._surely_data(cells) or not self._belongs_to_header(line, cells):
                self._unit_rows = 0
                yield line, self._problem(cells) or self._wanted(cells)

    def _lay_out(self) -> None:
        titles, places, columns = self._records.columns, self._records.places, self._columns
        self._width, self._unusable, self._unit_rows = len(titles), "", _MAX_UNIT_ROWS
        self._single = [(name, place[0]) for name, place in places.items() if len(place) == 1]
        self._joined = [(name, place) for name, place in places.items() if len(place) > 1]
        self._numbers = [places[n][0] for n in (*columns.numbers, columns.time) if n in places]
        self._texts = [places[name][0] for name in columns.texts if name in places]
        needed = columns.required if columns.probing else places
        self._reach = max((max(places[name]) + 1 for name in needed), default=0)
        self._titled = max([self._reach, *(i + 1 for i, title in enumerate(titles) if title)])
        self._last_is_remark, self._remarks = True, 0

    def _surely_data(self, cells: Sequence[object]) -> bool:
        """A quick way out for nearly every row."""
        if len(cells) != self._width or not self._numbers:
            return False
        cell = cells[self._numbers[0]]
        return isinstance(cell, str) and cell[:1].isdigit() and cell[-1].isdigit()

    def _belongs_to_header(self, line: int, cells: Sequence[object]) -> bool:
        if not self._named or any(map(_is_value, cells)):
            return self._named and tuple(map(_text, cells)) == self._records.columns
        titles = tuple(map(_text, cells))
        old, new = set(map(fold, self._records.columns)) - {""}, set(map(fold, titles)) - {""}
        if 2 * len(old & new) >= min(len(old), len(new)) and len(old & new) >= min(2, len(old)):
            self._change_header(line, titles)
            return True
        if self._unit_rows and len(cells) <= self._width and self._are_units(titles):
            self._unit_rows -= 1
            log.info("%s, line %d is taken for a row of units", self._file, line)
            return True
        return False

    def _change_header(self, line: int, titles: tuple[str, ...]) -> None:
        try:
            places = _places(titles, self._by_title, f"the header on line {line}")
        except UserError as error:
            self._unusable = str(error)
            return
        for name in self._records.places.keys() - places.keys():
            log.warning("%s, line %d: the new header has no column %r", self._file, line, name)
        self._records.columns, self._records.places = titles, places
        self._lay_out()

    def _are_units(self, cells: tuple[str, ...]) -> bool:
        """Words where numbers belong, or dashes. `NA,NA,worn` and `-,-,worn` are samples."""
        cells += ("",) * self._width
        numbers, texts = {cells[i] for i in self._numbers}, {cells[i] for i in self._texts}
        dashed = bool(numbers & _DASHES) and texts <= _DASHES | {""}
        return dashed or not all(is_blank(cell) or cell.lower() in OFFLINE for cell in numbers)

    def _problem(self, cells: Sequence[object]) -> str:
        """Rows may leave out unused last cells, if those are remarks that most rows lack."""
        if self._unusable:
            return self._unusable
        count = len(cells)
        if count < self._titled:
            whole = count >= self._reach and self._last_is_remark and self._remarks <= 1
            self._remarks -= whole
        else:
            whole = count <= self._width or not any(map(_filled, cells[self._width :]))
            if self._last_is_remark and self._reach < self._titled:
                last = cells[self._titled - 1]
                self._remarks += 1 if _filled(last) else -1
                self._last_is_remark = self._remarks < 100 and not _is_value(last)
        if not whole:
            by_number = ". If titles are lacking, set input.skip and input.header = false"
            hint = f"{by_number} (--skip, --no-header), and give the columns by number"
            return f"expected {self._width} cells, found {count}" + hint * (count > self._width)
        if str(cells[0]).strip().lower() in _TOTALS and not (
            0 in self._texts and all(map(_filled, self._wanted(cells).values()))
        ):
            return "a row of totals is not a sample"
        return ""

    def _wanted(self, cells: Sequence[object]) -> dict[str, object]:
        wanted = {name: cells[place] for name, place in self._single if place < len(cells)}
        for name, (day, clock) in self._joined:  # a workbook's date is its midnight
            parts = _text(cells[day]).removesuffix(" 00:00:00"), _text(cells[clock])
            wanted[name] = " ".join(parts) if all(parts) else None
        return wanted


def _text(cell: object) -> str:
    return "" if cell is None else str(cell).strip()


def _is_value(cell: object) -> bool:
    text = _text(cell)
    return bool(take_apart(text) or _DATED.search(text)) or text.lower() in SWITCHES


def _filled(cell: object) -> bool:
    return bool(cell.strip()) if isinstance(cell, str) else cell is not None
