"""A Parquet file as a table."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from driftbus_agent.formats import Columns, ReadOptions, Table
from driftbus_agent.formats.fields import Fields
from driftbus_agent.formats.grid import Cells, under_header
from driftbus_agent.formats.header import Candidate, Header
from driftbus_agent.formats.lines import check_expansion
from driftbus_shared.errors import UserError


def is_parquet(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(4) == b"PAR1"
    except OSError:
        return False


def read_parquet(path: Path, options: ReadOptions, columns: Columns) -> Table:
    """A row's line is its number, counting from 1."""
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(path)
    except (pyarrow.ArrowException, OSError) as error:
        raise _damaged(path, error) from None
    about, titles = file.metadata, file.schema_arrow.names
    unpacked = sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups))
    check_expansion(str(path), path.stat().st_size, max(unpacked, about.num_rows * len(titles)))
    header = Header(Candidate(0, titles), named=True)
    records = under_header(header, _rows(file, path), columns, str(path))
    return Table(str(path), records, Fields(columns, options), close=file.close)


def _rows(file: Any, path: Path) -> Iterator[Cells]:
    import pyarrow

    done = 0
    try:
        for batch in file.iter_batches(4096):
            yield from enumerate(zip(*map(_cells, batch.columns), strict=True), done + 1)
            done += batch.num_rows
    except (pyarrow.ArrowException, OSError) as error:
        raise _damaged(path, error) from None


def _cells(column: Any) -> list[object]:
    import pyarrow

    if pyarrow.types.is_timestamp(column.type):  # Python's times have no nanoseconds
        column = column.cast(pyarrow.timestamp("us", column.type.tz), safe=False)
    cells: list[object] = column.to_pylist()
    return cells


def _damaged(path: Path, error: Exception) -> UserError:
    return UserError(f"{path} is a damaged Parquet file: {error}")
