"""From the cells of each row to the values of the wanted columns."""

import contextlib
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from driftbus_agent.formats.dates import is_date
from driftbus_agent.formats.grid import Record
from driftbus_agent.formats.joining import Holding, holding
from driftbus_agent.formats.names import fold, shown
from driftbus_agent.formats.numbers import (
    OFFLINE,
    SWITCHES,
    AmbiguousError,
    NumberColumn,
    UnreadableError,
)
from driftbus_agent.formats.options import Columns, ValueOptions
from driftbus_agent.formats.times import TimeColumn
from driftbus_shared.errors import UserError

LOOK_AHEAD = 1000
"""Rows of a file that are searched for its decimal marks and JSON keys before any is read."""
_SUMMARY = re.compile(r"(total|sum|mean|average|avg|median|min(imum)?|max(imum)?)[:.]?")
_REMEMBERED = 256

Value: TypeAlias = float | str | None


class AmbiguousTime(UserError):
    """A file's times can be read in two ways."""


class Row(NamedTuple):
    """`values` has a float for a number, stripped text for a text, and None for a blank.

    It leaves out an optional column that the log lacks, and a key that a JSON object lacks. An
    unreadable row has no values, and a `problem` that names its file, line and column. A cell
    that cannot be read in a row that can is None, and `lost` says why.
    """

    file: str
    line: int
    values: dict[str, Value]
    problem: str | None = None
    lost: Mapping[str, str] = {}


class Missing:
    """A logger's own codes for no value, such as 65535.

    A code matches as text in any column, and by its value in a column of numbers.
    """

    def __init__(self, codes: Sequence[str], decimal: str | None) -> None:
        self.texts = {fold(code) for code in codes}
        self.numbers: set[float | None] = set()
        for code in codes:
            with contextlib.suppress(UnreadableError):
                self.numbers.add(NumberColumn(decimal).read(code))

    def matches_text(self, cell: object) -> bool:
        return bool(self.texts) and fold(str(cell)) in self.texts


class Fields:
    """Converts cells, and remembers each column's unit and decimal mark from row to row."""

    def __init__(self, columns: Columns, options: ValueOptions) -> None:
        options = options.completed(columns.reading)
        marks: set[str] = set()
        self._numbers = {name: NumberColumn(options.decimal, marks) for name in columns.numbers}
        self.time = columns.time
        self.times = TimeColumn(options, columns.time or "")
        self._missing = Missing((*columns.missing, *options.missing), options.decimal)
        self._words = {name: set(map(fold, words)) for name, words in columns.words.items()}
        self._seen: dict[str, set[Value]] = defaultdict(set)
        """Each column's first few values."""

    @property
    def inferred_decimals(self) -> set[str]:
        """The decimal marks that were taken from other cells, to read one such as `1,234`."""
        return {column.inferred for column in self._numbers.values()} - {""}

    @property
    def units(self) -> dict[str, str]:
        """Of the columns whose cells name one, as `48km/h` does."""
        return {name: column.unit for name, column in self._numbers.items() if column.unit}

    def rows(
        self, records: Iterator[Record], file: str, live: bool, close: Callable[[], None]
    ) -> Iterator[Row]:
        """An ambiguous cell costs a `live` stream its row, and in a file raises `UserError`."""
        try:
            ahead = list(itertools.islice(records, 1 if live else LOOK_AHEAD))
            for _, cells in ahead:
                if not isinstance(cells, str):
                    self._note(cells)
            for line, cells in itertools.chain(ahead, records):
                if isinstance(cells, str):
                    yield Row(file, line, {}, f"{file}, line {line}: {cells}")
                    continue
                try:
                    values, lost = self.read(cells)
                    if isinstance(cells, Holding):
                        values = holding(values, cells.held)
                    yield Row(file, line, values, None, lost)
                except UnreadableError as error:
                    problem = f"{file}, line {line}, {error}"
                    if isinstance(error, AmbiguousError) and not live:
                        raise (AmbiguousTime if error.in_time else UserError)(problem) from None
                    yield Row(file, line, {}, problem)
        finally:
            close()

    def _note(self, cells: Mapping[str, object]) -> None:
        """Learn the decimal marks and the order of day and month from a row before it is read."""
        if self.time:
            self.times.note(cells.get(self.time))
        for name, column in self._numbers.items():
            if isinstance(cell := cells.get(name), str):
                column.note(cell)

    def read(
        self, cells: Mapping[str, object], whole: bool = True
    ) -> tuple[dict[str, Value], dict[str, str]]:
        """The values, and why each lost cell is lost. Unless `whole`, they are part of a row.

        Raises `UnreadableError`, with a column's name in its message, if the row is lost.
        """
        values: dict[str, Value] = {}
        lost: dict[str, str] = {}
        for name, cell in cells.items():
            try:
                values[name] = self._value(name, cell)
            except UnreadableError as error:
                if name == self.time or isinstance(error, AmbiguousError):
                    named = type(error)(f"column {name!r}: {error}")
                    named.in_time = name == self.time
                    raise named from None
                values[name], lost[name] = None, str(error)
        for name, why in lost.items():
            if doubt := self._doubt(name, fold(str(cells[name])), values):
                raise UnreadableError(f"column {name!r}: {why}, and {doubt}")
        if lost and whole and not self._is_sample(cells, values, lost):
            raise UnreadableError("column {!r}: {}".format(*next(iter(lost.items()))))
        for name, value in () if lost else values.items():
            if value is not None and len(seen := self._seen[name]) < _REMEMBERED:
                seen.add(value)
        return values, lost

    def _value(self, name: str, cell: object) -> Value:
        if cell is None or (self._missing.texts and self._missing.matches_text(cell)):
            return None
        if name == self.time:
            return self.times.read(cell)
        if not (column := self._numbers.get(name)):
            text = as_text(cell)
            if text and name in self._words and text.lower() in OFFLINE - self._words[name]:
                raise UnreadableError(f"{shown(text)} is not a reading")
            return text
        value = column.read(cell) if isinstance(cell, str) else as_number(cell)
        worded = value in (0, 1) and isinstance(cell, str) and cell.strip().lower() in SWITCHES
        if worded and len(self._seen[name]) > 2 and not self._seen[name] >= {0, 1}:
            raise UnreadableError(f"{shown(cell)} is not a number like those above")  # nor 0 °C
        return None if value in self._missing.numbers else value

    def _doubt(self, name: str, text: str, values: Mapping[str, Value]) -> str:
        """What an unreadable cell shows to be wrong with the rest of its row."""
        if not text.isprintable() or re.search(r"\d[^ -~]\d", text):
            return "noise may have hit the whole row"
        if text == fold(name) or _SUMMARY.fullmatch(text):
            return "the row looks like a header or a summary"
        misplaced = text not in OFFLINE and any(
            self._is_word(other, text) and not self._is_word(other, value)
            for other, value in values.items()
        )
        if misplaced or (values.get(self.time or "") is None and is_date(text)):
            return "the row's cells look shifted"
        return ""

    def _is_sample(
        self, cells: Mapping[str, object], values: Mapping[str, Value], lost: Mapping[str, str]
    ) -> bool:
        """Any text can be read, so only a known word counts. A time does if sensors are away."""
        if any(
            value is not None if name in self._numbers else self._is_word(name, value)
            for name, value in values.items()
            if name != self.time
        ):
            return True
        return values.get(self.time or "") is not None and all(
            fold(str(cells[name])) in OFFLINE or (len(lost) == 1 and self._seen[name])
            for name in lost
        )

    def _is_word(self, name: str, value: Value) -> bool:
        return isinstance(value, str) and (
            fold(value) in self._words[name] if name in self._words else value in self._seen[name]
        )


def as_number(cell: object) -> float | None:
    """The value of a cell that has a type of its own, as in JSON or a workbook."""
    try:
        value = float(cell)  # type: ignore[arg-type]
    except OverflowError:
        return float("inf")
    except (TypeError, ValueError):
        raise UnreadableError(f"{shown(cell)} is not a number") from None
    return value if value == value else None


def as_text(cell: object) -> str | None:
    if isinstance(cell, list | dict):
        raise UnreadableError(f"{shown(cell)} is not a single value")
    text = str(cell).lower() if isinstance(cell, bool) else str(cell).strip()
    if not text.isascii():
        text = text.encode(errors="replace").decode()  # JSON can spell half a character
    return text or None
