"""A table holds plain values, which the page rounds and its CSV file does not."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from driftbus_lab.scoring.spread import Spread
from driftbus_shared.spreadsheet import as_text

TEXT, COUNT, RATE, SHARE, AMOUNT, SAMPLES = "", ",", ".3f", ".2%", "#.4g", ",.1f"


class Column(NamedTuple):
    """`key` heads it in the CSV file, where a `spread` takes two columns: mean and std."""

    key: str
    heading: str
    form: str = TEXT
    spread: bool = False


@dataclass(frozen=True)
class Table:
    """One without rows does not apply to the run. A `folded` one is closed until clicked."""

    name: str
    title: str
    note: str
    columns: Sequence[Column]
    rows: Sequence[Sequence[Any]]
    folded: bool = False

    def write_csv(self, path: Path, *, for_excel: bool = True) -> None:
        """A byte order mark is what makes Excel read the file as UTF-8."""
        header = []
        for column in self.columns:
            header += [f"{column.key}_mean", f"{column.key}_std"] if column.spread else [column.key]
        encoding, newline = ("utf-8-sig", "\r\n") if for_excel else ("utf-8", "\n")
        with path.open("w", encoding=encoding, errors="replace", newline="") as file:
            writer = csv.writer(file, lineterminator=newline)
            for row in (header, *map(self._flat, self.rows)):
                writer.writerow(as_text(cell) if isinstance(cell, str) else cell for cell in row)

    def text(self) -> str:
        """As Markdown, padded to read well in a terminal too."""
        columns = []
        for column, *values in zip(self.columns, *self.rows, strict=True):
            cells = [show(value, column.form) for value in values]
            width = max(map(len, [column.heading, *cells]))
            pad = str.rjust if column.form else str.ljust
            columns.append([pad(cell, width) for cell in (column.heading, "-" * width, *cells)])
        lines = (f"| {' | '.join(row)} |" for row in zip(*columns, strict=True))
        return "\n".join([f"## {self.title}", "", *lines, ""])

    def _flat(self, row: Sequence[Any]) -> list[Any]:
        cells = []
        for column, value in zip(self.columns, row, strict=True):
            if column.spread:
                cells += [value.mean, value.std] if value else [None, None]
            else:
                cells.append(show(value) if isinstance(value, bool) else value)
        return cells


def show(value: Any, form: str = TEXT) -> str:
    if value is None:
        return "–"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, Spread):
        return show(value.mean, form) + f" ± {show(value.std, form)}" * (value.count > 1)
    if form == AMOUNT and 999.5 <= abs(value) < 1e9:
        return f"{value:,.0f}"
    return format(value, form)
