"""Rows from a named pipe or a serial port, whose sender may leave and come back at any moment.

What each sender writes is a table of its own. One without a header goes on under the last.
"""

import contextlib
import threading
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO, cast

from driftbus_agent.formats import Row
from driftbus_agent.inputs._pipe import pipe_bytes
from driftbus_agent.inputs._serial import port_bytes
from driftbus_agent.inputs._tables import Continuity, CutShort, Rows, TableInput
from driftbus_agent.serving.pipeline import SamplePipeline
from driftbus_shared.errors import UserError


class Sender:
    """A stream that ends when its sender leaves, or between two lines when the spec changes.

    It hands over a line at most, so a table that is given up takes nothing with it. If the sender
    `may_cut` a row by leaving, a last line without its line break raises `CutShort`.
    """

    def __init__(self, chunks: Iterator[bytes], pipeline: SamplePipeline, may_cut: bool) -> None:
        self._chunks, self._pipeline, self._may_cut = chunks, pipeline, may_cut
        self._lines: deque[bytes] = deque()
        self._between_lines = True
        self.columns = pipeline.columns

    def wait(self) -> bool:
        """Until there is something for another table, or else the input is stopped."""
        if not self._lines:
            self._lines.extend(next(filter(None, self._chunks), b"").splitlines(keepends=True))
        self.columns, self._between_lines = self._pipeline.columns, False
        return bool(self._lines)

    def read(self, size: int) -> bytes:
        if not self._lines:
            self._lines.extend(next(self._chunks, b"").splitlines(keepends=True))
        if self._between_lines and (not self._lines or self._pipeline.columns is not self.columns):
            return b""
        if not self._lines:
            if self._may_cut:
                raise CutShort
            return b""
        line = self._lines.popleft()
        self._between_lines = line.endswith((b"\n", b"\r", b"\0"))  # the last as in UTF-16
        return line


def sent_rows(
    source: TableInput,
    path: Path,
    baud: int | None,
    pipeline: SamplePipeline,
    stop: threading.Event,
) -> Rows:
    """Only a pipe's first header is refused if it is wrong. On a port, it may be noise."""
    name, is_port = str(path), not path.is_fifo()
    lost: list[str] = []
    no_encoding_given = is_port and source.completed(pipeline.columns.reading).encoding is None
    if no_encoding_given:  # or noise could pass for another encoding
        source = source.model_copy(update={"encoding": "utf-8-sig"})
    chunks = (
        port_bytes(path, baud, no_encoding_given, stop, lost.append)
        if is_port
        else pipe_bytes(path, stop)
    )
    sender, times = Sender(chunks, pipeline, may_cut=True), Continuity(pipeline)
    header: tuple[str, ...] = ()
    skips_bad_header = is_port

    def losses() -> Rows:
        while lost:
            yield Row(name, 0, {}, f"{name}: {lost.pop(0)}"), None

    with contextlib.closing(chunks):
        while sender.wait():
            columns, table = replace(sender.columns, inherited=header), None
            try:
                table = source.open(cast(BinaryIO, sender), name, pipeline, columns)
                table.times.current = skips_bad_header = True
                for row in times.rows(table):
                    yield from losses()
                    yield row, None
            except CutShort:
                lost.append("the sender left in the middle of a row")
            except UserError as error:
                if not skips_bad_header:
                    raise
                lost.append(str(error))
            header = table.records.header() if table else header
            yield from losses()
