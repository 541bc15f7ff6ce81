"""Standard input. Its answers go to standard output, so the agent works as a filter."""

import os
import threading
from dataclasses import replace
from typing import BinaryIO, ClassVar, cast

from driftbus_agent.inputs._continuity import Continuity
from driftbus_agent.inputs._tables import Rows, TableInput
from driftbus_agent.serving.pipeline import SamplePipeline
from driftbus_shared.spec import DataSpec


class _Stdin:
    """Unbuffered, since a thread that waits inside `sys.stdin` makes the interpreter's exit fail.

    Standard input cannot be read again. So when the spec's columns change, this pretends to end at
    the next line break, and what follows is read as a new table under the old header.
    """

    def __init__(self, pipeline: SamplePipeline) -> None:
        self.ended = False
        self._pipeline = pipeline
        self._columns = pipeline.columns
        self._held = b""
        self._between_lines = False

    def read(self, size: int) -> bytes:
        chunk, self._held = self._held or os.read(0, size), b""
        self.ended = not chunk
        if chunk and self._pipeline.columns is not self._columns:
            if self._between_lines:
                self._columns, self._held = self._pipeline.columns, chunk
                return b""
            line, newline, self._held = chunk.partition(b"\n")
            chunk = line + newline
        self._between_lines = chunk.endswith(b"\n")
        return chunk


class StdinInput(TableInput):
    default_answers: ClassVar[str | None] = "-"

    def check(self, data: DataSpec | None = None) -> str:
        return "standard input is read when the agent runs"

    def rows(self, pipeline: SamplePipeline, stop: threading.Event) -> Rows:
        stream, times = _Stdin(pipeline), Continuity(pipeline)
        header: tuple[str, ...] = ()
        while not stream.ended:
            columns = replace(pipeline.columns, inherited=header)
            table = self.open(cast(BinaryIO, stream), "standard input", pipeline, columns)
            for row in times.rows(table):
                yield row, None
            header = table.records.header()


INPUT = StdinInput
