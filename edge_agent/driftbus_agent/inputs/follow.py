"""A file that another program keeps appending to, and may rotate, truncate or rewrite."""

import contextlib
import logging
import os
import threading
import zlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO, cast

from driftbus_agent.formats import Columns, Table, read_table
from driftbus_agent.formats.lines import check_expansion
from driftbus_agent.formats.position import FileIdentity, Position
from driftbus_agent.inputs._resuming import POLL
from driftbus_agent.inputs._series import Series
from driftbus_agent.inputs._succession import Succession
from driftbus_agent.inputs._tables import Continuity, CutShort, Rows, TableInput, marked
from driftbus_agent.serving.pipeline import SamplePipeline
from driftbus_shared.config import ConfigPath
from driftbus_shared.errors import UserError
from driftbus_shared.spec import DataSpec

log = logging.getLogger(__name__)

_OVERLAP = 1024


class FollowInput(TableInput):
    """The name in `path` may be a pattern, such as `s-*.csv`."""

    path: ConfigPath

    @property
    def rereads(self) -> bool:
        return True

    def check(self, data: DataSpec | None = None) -> str:
        try:
            path = next((part.path for part in Series(self.path).live()[-1:]), self.path)
            if not path.exists():
                return f"{path} does not exist yet; the agent waits for it"
        except OSError as error:
            raise UserError(f"input.path: cannot read {self.path}: {error.strerror}") from None
        if not path.is_file() and not path.is_dir():
            raise UserError(f'input.path: {path} is a pipe or a device; use kind = "file"')
        return self.check_file(path, data)

    def rows(self, pipeline: SamplePipeline, stop: threading.Event) -> Rows:
        def read(path: Path, header: tuple[str, ...]) -> Table:
            return read_table(path, self, replace(pipeline.columns, inherited=header))

        files = Succession(self.path, stop, read)
        times = Continuity(pipeline)
        position, finished = pipeline.position, False
        header = position.origin.columns if position else ()
        caught_up = False
        while found := files.next(position, finished):
            file, (part, after, lost, head) = found
            if position and lost:
                log.warning(
                    "%s was truncated or replaced; any rows that it had after line %d are lost",
                    *(self.path, position.line),
                )
            log.info("following %s from line %d", part.path, after + 1)
            if position and after:
                header = position.origin.columns
            old = not files.series.is_live(part)
            copy = old and bool(position and after and position.origin.inode != part.inode)
            tail, table = _Tail(file, head, files.supersedes, stop, copy), None
            columns = replace(pipeline.columns, inherited=header)
            line, mark = position[1:] if position and after else (0, None)
            with file, contextlib.suppress(CutShort):
                table = self._open_tail(
                    tail, part.path, pipeline, _as_of(columns) if old else columns
                )
                header = table.records.header()
                for row, newest in marked(times.rows(table, after)):
                    if row.line > after:
                        if not caught_up and (caught_up := tail.waited):
                            yield None
                        line, mark = row.line, newest
                        position = Position(tail.origin._replace(columns=header), line, mark)
                        yield row, position
            if not caught_up and (caught_up := tail.waited):
                yield None
            if finished := tail.finished and tail.origin.size > 0:
                position = Position(tail.origin._replace(columns=header), line, mark)
            if table:
                header = table.records.header()

    def _open_tail(
        self, tail: "_Tail", path: Path, pipeline: SamplePipeline, columns: Columns
    ) -> Table:
        stream = cast(BinaryIO, tail)
        try:
            return self.open(stream, str(path), pipeline, columns)
        except UserError as error:
            if not columns.inherited:
                raise
            tail.rewind()  # A file that was truncated under its writer may start with half a row.
            try:
                table = self.model_copy(update={"skip": 1}).open(
                    stream, str(path), pipeline, columns
                )
            except UserError:
                raise error from None
            log.warning("%s, line 1: not a whole row", path)
            return table


class _Tail:
    """Reads a file that starts with `head`, and waits for more until it is `superseded`.

    A `copy` may end in the middle of a line. Once it has `waited`, it has had all that was there.
    """

    def __init__(
        self,
        file: BinaryIO,
        head: bytes,
        superseded: Callable[[FileIdentity], bool],
        stop: threading.Event,
        copy: bool,
    ) -> None:
        self.finished = self.waited = False
        self._head = head
        self._file, self._superseded, self._stop, self._copy = file, superseded, stop, copy
        self.rewind()

    def read(self, size: int) -> bytes:
        while True:
            if chunk := self._next(size):
                return chunk
            superseded = self._superseded(self.origin)
            if superseded and (chunk := self._next(size)):  # a last line may have slipped in
                return chunk
            self.finished = superseded
            if superseded and self.origin.size and not self._copy:
                return b""
            if superseded or self._stop.wait(POLL):
                raise CutShort
            self.waited = True

    def rewind(self) -> None:
        self.origin = FileIdentity(os.fstat(self._file.fileno()).st_ino, 0, 0, 0)
        self._last = b""
        self._file.seek(0)

    def _next(self, size: int) -> bytes:
        """Reads the last bytes again, as a truncated file may have grown past the offset since."""
        origin, again = self.origin, len(self._last)
        if self._file.name.endswith(".gz"):
            data = self._last + self._file.read(size)
            check_expansion(self._file.name, os.fstat(self._file.fileno()).st_size, origin.size)
        else:
            data = os.pread(self._file.fileno(), again + size, origin.size - again)
        if not data.startswith(self._last or self._head[:size]):
            raise CutShort
        if chunk := data[again:]:
            self._last, size = data[-_OVERLAP:], origin.size + len(chunk)
            crc, written = zlib.crc32(chunk, origin.crc), os.fstat(self._file.fileno()).st_mtime_ns
            self.origin = origin._replace(size=size, head=size, crc=crc, written=written)
        return chunk


def _as_of(columns: Columns) -> Columns:
    """A rotated file may be from before the spec had some of its columns."""
    header = columns.inherited
    newer = [name for name in columns.required if header and not columns.locate(name, header, "")]
    return replace(columns, optional=(*columns.optional, *newer))


INPUT = FollowInput
