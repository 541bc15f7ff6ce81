"""From the cells of each row to the values of the wanted columns."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from driftbus_agent.formats.grid import Record
from driftbus_agent.formats.names import fold, shown
from driftbus_agent.formats.numbers import AmbiguousError, NumberColumn, UnreadableError
from driftbus_agent.formats.options import Columns, ValueOptions
from driftbus_agent.formats.times import TimeColumn
from driftbus_shared.errors import UserError

LOOK_AHEAD = 1000
"""Rows of a file that are searched for its decimal marks and JSON keys before any is read."""


class AmbiguousTime(UserError):
    """A file's times can be read in two ways."""


class Row(NamedTuple):
    """`values` has a float for a number, stripped text for a text, and None for a blank.

    It leaves out an optional column that the log lacks, and a key that a JSON object lacks. An
    unreadable row has no values, and a `problem` that names its file, line and column.
    """

    file: str
    line: int
    values: dict[str, float | str | None]
    problem: str | None = None


class Missing:
    """A logger's own codes for no value, such as 65535.

    A code matches as text in any column, and by its value in a column of numbers.
    """

    def __init__(self, codes: Sequence[str], decimal: str | None) -> None:
        self._texts = {fold(code) for code in codes}
        self.numbers: set[float | None] = set()
        for code in codes:
            with contextlib.suppress(UnreadableError):
                self.numbers.add(NumberColumn(decimal).read(code))

    def matches_text(self, cell: object) -> bool:
        return bool(self._texts) and fold(str(cell)) in self._texts


class Fields:
    """Converts cells, and remembers each column's unit and decimal mark from row to row."""

    def __init__(self, columns: Columns, options: ValueOptions) -> None:
        options = options.completed(columns.reading)
        marks: set[str] = set()
        self._numbers = {name: NumberColumn(options.decimal, marks) for name in columns.numbers}
        self.time = columns.time
        self.times = TimeColumn(options, columns.time or "")
        self._missing = Missing((*columns.missing, *options.missing), options.decimal)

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
                    yield Row(file, line, self.read(cells))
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

    def read(self, cells: Mapping[str, object]) -> dict[str, float | str | None]:
        """Raises `UnreadableError`, with the column's name in its message."""
        values: dict[str, float | str | None] = {}
        for name, cell in cells.items():
            try:
                if cell is None or self._missing.matches_text(cell):
                    values[name] = None
                elif column := self._numbers.get(name):
                    value = column.read(cell) if isinstance(cell, str) else as_number(cell)
                    values[name] = None if value in self._missing.numbers else value
                elif name == self.time:
                    values[name] = self.times.read(cell)
                else:
                    values[name] = as_text(cell)
            except UnreadableError as error:
                named = type(error)(f"column {name!r}: {error}")
                named.in_time = name == self.time
                raise named from None
        return values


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
