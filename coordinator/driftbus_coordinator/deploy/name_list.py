"""The devices' names in a CSV file, as a spreadsheet or an asset register exports it."""

import csv
import json
import re
from pathlib import Path

from driftbus_shared.errors import UserError, unknown
from driftbus_shared.topics import NAME_PATTERN, NAME_RULE

_HEADINGS = ("device", "name", "id")


def read_names(path: Path, column: str | None) -> list[str]:
    """From the column headed `column`, or one of `_HEADINGS`. A plain list needs no heading."""
    rows = _rows(path)
    index = _column(path, rows[0][1], column) if rows else None
    lines: dict[str, int] = {}
    for line, cells in rows if index is None else rows[1:]:
        name = "".join(cells[index or 0 :][:1])
        if not re.fullmatch(NAME_PATTERN, name):
            raise UserError(f"{path}, line {line}: {name[:80]!r} is not a name: {NAME_RULE}")
        if (first := lines.setdefault(name, line)) != line:
            raise UserError(f"{path}: lines {first} and {line} both name {name}")
    if not lines:
        raise UserError(f"{path} names no device")
    return list(lines)


def _rows(path: Path) -> list[tuple[int, list[str]]]:
    """Names are ASCII, so it does not matter how the other columns are decoded."""
    data = path.read_bytes()
    text = data.decode(json.detect_encoding(data), "replace")
    delimiter = max(",;\t", key=text.lstrip().partition("\n")[0].count)
    reader = csv.reader(text.splitlines(), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise UserError(f"{path} is not a CSV file: {error}") from None
    return [(line, cells) for line, cells in rows if any(cells)]


def _column(path: Path, first: list[str], column: str | None) -> int | None:
    headings = [cell.casefold() for cell in first]
    for wanted in [column.casefold()] if column else _HEADINGS:
        if wanted in headings:
            return headings.index(wanted)
    if column:
        raise UserError(f"{path}: {unknown('column', column, first)}")
    if any(first[1:]):
        raise UserError(f"{path}: say with --column which holds the names: {', '.join(first)!r}")
    return None
