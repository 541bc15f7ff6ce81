"""From the cells of one row to the values of the wanted columns."""

from collections.abc import Mapping

from driftbus_agent.formats.missing import Missing
from driftbus_agent.formats.names import shown
from driftbus_agent.formats.numbers import NumberColumn, UnreadableError
from driftbus_agent.formats.options import Columns, ValueOptions
from driftbus_agent.formats.times import TimeColumn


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

    def note(self, cells: Mapping[str, object]) -> None:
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
