"""What the inputs that read CSV or JSON Lines have in common."""

import asyncio
import contextlib
import functools
import logging
import stat
import threading
import time
import zlib
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, TypeAlias, TypeVar

from driftbus_agent.formats import Columns, ReadOptions, Row, Table, read_table
from driftbus_agent.formats.names import nearest, no_such_column
from driftbus_agent.formats.position import Position
from driftbus_agent.inputs import Input, last_time
from driftbus_agent.serving.answer_stream import AnswerStream
from driftbus_agent.serving.answers import Answer
from driftbus_agent.serving.pipeline import Rejected, SamplePipeline
from driftbus_shared.errors import UserError
from driftbus_shared.spec import DataSpec

log = logging.getLogger(__name__)

_FULL, _LOW = 256, 64
"""The reading thread pauses when it is so many rows ahead, until so few are left."""
_MARKED_ROWS, _BITS_PER_ROW = 16, 3

T = TypeVar("T")
Rows: TypeAlias = Iterator[tuple[Row, Position | None] | None]
"""Each row, with its position if reading can resume there. After a None, the rows are ones that
were written while this run was reading."""


class CutShort(Exception):
    """The stream has no proper end, so the unfinished line in the reader must not become a row."""


class TableInput(Input, ReadOptions):
    def rows(self, pipeline: SamplePipeline, stop: threading.Event) -> Rows:
        """The rows after `pipeline.position`. Runs in a thread of its own, and may block."""
        raise NotImplementedError

    @property
    def pace(self) -> float | None:
        return None

    @property
    def rereads(self) -> bool:
        """Whether its first rows may be ones that an earlier run has had."""
        return False

    async def feed(self, pipeline: SamplePipeline, answers: AnswerStream) -> None:
        pipeline.agent.rewinder.rereading = self.rereads
        pipeline.check_columns = functools.partial(self._require, pipeline.columns, None)
        try:
            while not await self._feed_until_columns_change(pipeline, answers):
                pass
        except UserError:  # A newer spec may fit what this one does not.
            pipeline.check_columns = self.check
            raise

    async def _feed_until_columns_change(
        self, pipeline: SamplePipeline, answers: AnswerStream
    ) -> bool:
        """Whether the input has ended. Rows read ahead under another spec are read again."""
        columns, pace, due = pipeline.columns, self.pace, time.monotonic()
        async with contextlib.aclosing(_in_thread(lambda stop: self.rows(pipeline, stop))) as rows:
            async for item in rows:
                if item is None:
                    pipeline.agent.rewinder.catch_up(pipeline.agent.rows)
                    continue
                row, position = item
                if pace:  # After a stall, catch up by a second at most.
                    now = time.monotonic()
                    await asyncio.sleep(due - now)
                    due = max(due, now - 1.0) + 1 / pace
                await answers.ready()
                if position and pipeline.columns is not columns:
                    return False
                before, pipeline.position = pipeline.position, position or pipeline.position
                _take(pipeline, answers, row)
                if not pipeline.losses.any_used:  # The next run, with its key mended, needs them.
                    pipeline.position = before
        return True

    def open(
        self,
        source: Path | BinaryIO,
        name: str,
        pipeline: SamplePipeline,
        columns: Columns | None = None,
        live: bool = True,
    ) -> Table:
        columns = columns or pipeline.columns
        table = read_table(source, self, columns, name=name, live=live)
        long = self.completed(columns.reading).long
        lacking = columns.target and not (long or _has_target(table, columns))
        if lacking and table.columns != columns.inherited:
            log.info("%s starts without %r: rows without it are not learned", name, columns.target)
        pipeline.absences.titles = lambda: table.columns
        pipeline.check_columns = functools.partial(self._require, columns, table)
        return table

    def check_file(self, path: Path, data: DataSpec | None) -> str:
        try:
            mode = path.stat().st_mode
            if stat.S_ISDIR(mode):
                raise UserError(f"input.path: {path} is a folder")
            if not stat.S_ISREG(mode):  # opening a pipe would wait for its writer
                return f"{path} is a pipe or a device, and is read when the agent runs"
            with path.open("rb") as file:
                empty = not file.read(1)
        except OSError as error:
            raise UserError(f"input.path: cannot read {path}: {error.strerror}") from None
        if data is None or empty:
            return f"{path} is {'empty' if empty else 'readable'}"
        columns = Columns.of(data, need_target=False).renamed(self.columns)
        with read_table(path, self, columns) as table:
            if self.completed(data.reading).long:
                return f"{path} has one reading to a row"
            if not data.target:
                return f"{path} has the columns to monitor"
            if _has_target(table, columns):
                return f"{path} has the features and the target"
        return f"{path} has the features, but no column {data.target!r} to learn from"

    def _require(self, reading: Columns, table: Table | None, data: DataSpec) -> None:
        """Raise unless the open table has whatever `data` needs beyond what is being read."""
        columns = Columns.of(data, need_target=False).renamed(self.columns)
        for name in columns.required:
            if name in reading.required:
                continue
            if table is None:
                raise UserError(f"the input has yet to show whether it has {name!r}")
            if not columns.locate(name, table.columns, table.file):
                raise no_such_column(columns.spellings(name)[0], table.columns, table.file)


def _has_target(table: Table, columns: Columns) -> bool:
    """A log may lack its labels, but a near miss of their name is taken for a misspelling."""
    assert columns.target
    if table.title(columns.target):
        return True
    spare = (title for at, title in enumerate(table.columns) if at not in table.taken)
    if nearest(target := columns.spellings(columns.target)[0], spare, 0.8):
        table.close()
        raise no_such_column(target, table.columns, table.file)
    return False


def _take(pipeline: SamplePipeline, answers: AnswerStream, row: Row) -> None:
    if row.problem:
        pipeline.reject(row.problem)
        return
    pipeline.count_cells(row.values, row.lost, f"{row.file}, line {row.line}" if row.lost else "")
    if pipeline.absences.names:
        pipeline.absences.see(row.values)
    try:
        if isinstance(result := pipeline.take(row.values), Answer):
            answers.write(result)
    except Rejected as error:
        pipeline.reject(f"{row.file}, line {row.line}: {error}")


class Continuity:
    """Carries the last time over a restart, and from one table of an input to the next.

    In the hour that comes twice when summer time ends, only the row before says which is meant.
    """

    def __init__(self, pipeline: SamplePipeline) -> None:
        self._last = last_time(pipeline)

    def rows(self, table: Table, after: int = 0) -> Iterator[Row]:
        """All of the table's rows. Those up to the line `after` have been used before."""
        if not after:
            table.times.resume(*self._last)
        for row in table:
            if row.line == after:
                table.times.resume(*self._last)
            elif row.line > after and table.times.latest[0] is not None:
                self._last = table.times.latest
            yield row


def marked(rows: Iterable[Row]) -> Iterator[tuple[Row, int | None]]:
    """Each row with a hash of the last sixteen, which finds its place whatever stands above them.

    Rows that mostly repeat, as a parked truck's do, could stand anywhere, and get no mark.
    """
    mark = last = changes = 0
    for row in rows:
        crc = zlib.crc32(ascii(row.values).encode())
        mark = (mark << _BITS_PER_ROW ^ crc) % 2 ** (_MARKED_ROWS * _BITS_PER_ROW)
        changes, last = (changes << 1 | (crc != last)) % 2**_MARKED_ROWS, crc
        yield row, mark if 2 * changes.bit_count() > _MARKED_ROWS else None


async def _in_thread(produce: Callable[[threading.Event], Iterable[T]]) -> AsyncGenerator[T, None]:
    """The items of `produce(stop)`, read a bounded way ahead. Its exception is raised here.

    The thread is a daemon, since a read from a silent pipe cannot be interrupted. The two sides
    wake each other only when the queue is empty or has been full, not for every item.
    """
    loop = asyncio.get_running_loop()
    items: deque[T] = deque()
    ended: list[Exception | None] = []
    stop, room, consumer_waits = threading.Event(), threading.Event(), threading.Event()
    arrived = asyncio.Event()

    def wake() -> None:
        if consumer_waits.is_set():
            consumer_waits.clear()
            with contextlib.suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(arrived.set)

    def work() -> None:
        try:
            for item in produce(stop):
                items.append(item)
                wake()
                if len(items) >= _FULL:
                    room.clear()
                    if len(items) > _LOW and not stop.is_set():
                        room.wait()
                if stop.is_set():
                    break
            ended.append(None)
        except Exception as error:
            ended.append(error)
        wake()

    threading.Thread(target=work, name="driftbus-input", daemon=True).start()
    try:
        while not ended or items:
            if items:
                item = items.popleft()
                if len(items) <= _LOW and not room.is_set():
                    room.set()
                yield item
            else:
                arrived.clear()
                consumer_waits.set()
                if not items and not ended:
                    await arrived.wait()
        if ended[0]:
            raise ended[0]
    finally:
        stop.set()
        room.set()
