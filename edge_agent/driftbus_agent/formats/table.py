"""Opening a log: finding its format and its header."""

import itertools
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO, Self

from driftbus_agent.formats import arff, long
from driftbus_agent.formats.delimited import continues_table, read_delimited
from driftbus_agent.formats.fields import LOOK_AHEAD, Fields, Row
from driftbus_agent.formats.grid import Records
from driftbus_agent.formats.json_lines import read_json_lines
from driftbus_agent.formats.lines import Line, read_lines
from driftbus_agent.formats.options import COMMENTS, Columns, ReadOptions
from driftbus_agent.formats.split_rows import merged
from driftbus_shared.errors import UserError

_MAX_COMMENTS = 1000


class Table:
    """The rows of a log, to be iterated once. `columns` lists all that the log has."""

    def __init__(
        self,
        file: str,
        records: Records,
        fields: Fields,
        *,
        live: bool = False,
        close: Callable[[], None] = lambda: None,
    ) -> None:
        self.file, self.close, self.times = file, close, fields.times
        self.records, self.fields, self._live = records, fields, live
        self.times.current = False
        self.times.entitle(self.title(fields.time or ""))

    @property
    def columns(self) -> tuple[str, ...]:
        return self.records.columns

    @property
    def taken(self) -> set[int]:
        """The positions of the wanted columns."""
        return {place for places in self.records.places.values() for place in places}

    def title(self, name: str) -> str:
        """What the log calls a wanted column; "" if it lacks it."""
        return "+".join(self.columns[place] for place in self.records.places.get(name, ()))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Row]:
        rows = self.fields.rows(self.records.rows, self.file, self._live, self.close)
        time = self.fields.time
        return merged(rows, time, self.records.places, self._live) if time else rows

    def cells(self) -> Iterator[dict[str, object]]:
        """Instead of the rows: their cells as written, to find out what each column holds."""
        return (cells for _, cells in self.records.rows if not isinstance(cells, str))


def read_table(
    source: Path | BinaryIO,
    options: ReadOptions,
    columns: Columns,
    *,
    name: str | None = None,
    live: bool = True,
) -> Table:
    """Read up to the header, and raise `UserError` if it lacks a required column.

    A pipe, and by default a stream, is `live`: each row is handed on as soon as its line is whole,
    and an ambiguous number costs only its row, where in a file it is a `UserError`. A stream's
    `read1`, or else `read`, must block until it has something, and give b"" only at the end.
    """
    options = options.completed(columns.reading)
    with ExitStack() as stack:
        if isinstance(source, Path):
            file, live = name or str(source), not source.is_file()
            try:
                stream: BinaryIO = stack.enter_context(source.open("rb"))
            except OSError as error:
                raise UserError(f"cannot read {file}: {error.strerror}") from None
        else:
            file, stream = name or "standard input", source
        lines = _skipped(read_lines(stream, file, options.encoding), options, columns)
        if options.long:
            records = _records(lines, options, long.narrow(columns, options.long), file, live)
            records = long.widened(records, columns, options, live)
        else:
            records = _records(lines, options, columns, file, live)
        fields = Fields(columns, options)
        return Table(file, records, fields, live=live, close=stack.pop_all().close)


def _skipped(lines: Iterator[Line], options: ReadOptions, columns: Columns) -> Iterator[Line]:
    """A log that goes on without a header has no preamble either."""
    first = list(itertools.islice(lines, bool(options.skip and columns.inherited)))
    goes_on = first and continues_table(first[0][1], options, columns)
    return itertools.islice(itertools.chain(first, lines), 0 if goes_on else options.skip, None)


def _records(
    lines: Iterator[Line], options: ReadOptions, columns: Columns, file: str, live: bool
) -> Records:
    start: list[Line] = []
    text = ""
    for line in lines:
        if line[1] is None or line[1].strip():
            start.append(line)
            text = (line[1] or "").strip()
            if not text.startswith((*COMMENTS, arff.COMMENT)) or len(start) > _MAX_COMMENTS:
                break
    lines = itertools.chain(start, lines)
    if text.lower().startswith("@relation"):
        lines = arff.as_csv(lines, file)
    # A log that was cut by size starts in the middle of an object.
    if re.match(r'\{\s*("|\}$)', text) or (
        text.endswith("}") and '":' in text and '""' not in text
    ):
        return read_json_lines(lines, columns, file, 0 if live else LOOK_AHEAD)
    if re.match(r"\{$|\[\s*(\{|$)", text):
        raise UserError(
            f"{file} is one JSON document, but JSON Lines has one object on each line. "
            "For an array, convert it with: jq -c '.[]'"
        )
    return read_delimited(lines, options, columns, file, live)
