"""An xlsx sheet as a table. A formula counts as the value that was saved with it."""

import itertools
import warnings
import zipfile
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from driftbus_agent.formats import Columns, ReadOptions, Table
from driftbus_agent.formats.fields import Fields
from driftbus_agent.formats.grid import Records, under_header
from driftbus_agent.formats.header import Candidate, EmptyFile, find_header
from driftbus_agent.formats.lines import check_expansion
from driftbus_agent.formats.names import fold
from driftbus_agent.formats.options import MAX_PREAMBLE
from driftbus_shared.errors import UserError, unknown

_Cells = tuple[int, list[object]]


def is_workbook(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            if file.read(2) != b"PK":
                return False
            return "xl/workbook.xml" in zipfile.ZipFile(file).namelist()
    except (OSError, zipfile.BadZipFile):
        return False


def read_workbook(path: Path, options: ReadOptions, columns: Columns, sheet: str | None) -> Table:
    """Reads `sheet`, or else the one visible sheet that has the columns."""
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        unpacked = sum(member.file_size for member in archive.infolist())
    check_expansion(str(path), path.stat().st_size, 2 * unpacked)  # XML takes longer than CSV
    file = path.open("rb")  # given a path, openpyxl would insist on its extension
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles, which do not matter here
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        name, records = _choose(book.worksheets, str(path), options, columns, sheet)
    except Exception as error:  # openpyxl raises whatever its XML and zip readers do
        file.close()
        raise error if isinstance(error, UserError) else _damaged(str(path), error) from None
    return Table(name, records, Fields(columns, options), close=file.close)


def _choose(
    sheets: list[Any], path: str, options: ReadOptions, columns: Columns, wanted: str | None
) -> tuple[str, Records]:
    chosen = [
        sheet
        for sheet in sheets
        if (fold(sheet.title) == fold(wanted) if wanted else sheet.sheet_state == "visible")
    ]
    if not chosen:
        raise unknown(f"sheet of {path}", wanted or "", (sheet.title for sheet in sheets))
    found, errors = {}, []
    for sheet in chosen:
        name = f"{path}, sheet {sheet.title!r}"
        try:
            found[sheet.title] = name, _records(sheet, name, options, columns)
        except UserError as error:
            errors.append(error)
    if len(found) > 1:
        titles = ", ".join(map(repr, found))
        raise UserError(f"{path} has these columns in the sheets {titles}. Choose with --sheet")
    if not found:
        errors.sort(key=lambda error: isinstance(error, EmptyFile))  # An empty sheet says least.
        raise next((error for error in errors if "Did you mean" in str(error)), errors[0])
    return next(iter(found.values()))


def _records(sheet: Any, name: str, options: ReadOptions, columns: Columns) -> Records:
    rows = itertools.islice(_rows(sheet, name), options.skip, None)
    recent: deque[_Cells] = deque(maxlen=MAX_PREAMBLE + 8)

    def candidates() -> Iterator[list[Candidate]]:
        for line, cells in rows:
            if cells:
                recent.append((line, cells))
                yield [Candidate(line, ["" if cell is None else str(cell) for cell in cells])]

    header = find_header(candidates(), columns, options.header, name)
    unread = [row for row in recent if row[0] >= header.first_row]
    width = len(header.start.cells)
    # A cell's place is certain in a sheet, so a short row is whole, and a note beside it harmless.
    padded = ((n, (cells + [None] * width)[:width]) for n, cells in itertools.chain(unread, rows))
    return under_header(header, padded, columns, name)


def _rows(sheet: Any, name: str) -> Iterator[_Cells]:
    sheet.reset_dimensions()  # some programs state a size that is too small
    try:
        for line, values in enumerate(sheet.iter_rows(values_only=True), 1):
            cells = list(values)
            while cells and cells[-1] is None:
                cells.pop()
            yield line, cells
    except Exception as error:
        raise _damaged(name, error) from None


def _damaged(name: str, error: Exception) -> UserError:
    return UserError(f"{name} is a damaged workbook: {error}")
