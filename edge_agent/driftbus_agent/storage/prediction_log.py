"""The optional CSV of predictions and their labels, with the columns of a run's predictions.csv."""

import contextlib
import csv
import io
import logging
import os
from collections import deque
from collections.abc import Iterable
from pathlib import Path

from driftbus_agent.serving.waiting import Served
from driftbus_agent.storage.state_dir import set_aside
from driftbus_shared import files
from driftbus_shared.config import Frozen
from driftbus_shared.errors import UserError
from driftbus_shared.spreadsheet import as_spelt
from driftbus_shared.tally import Tally

log = logging.getLogger(__name__)

HEADER = b"device,index,label,prediction,cluster,time,lower,upper\n"
_FIRST_HEADER = b"device,index,label,prediction,cluster\n"
"""That of release 0.1.0."""
_MAX_UNWRITTEN = 2**20


class LogMark(Frozen):
    """The log's `size` at a checkpoint, and the rows that were still to be written."""

    path: str
    inode: int
    size: int
    unwritten: bytes = b""


class PredictionLog:
    """A row is written once its label has come or its sample leaves memory, and in order.

    A label that comes later still repeats the row.

    After a crash the agent counts on from its checkpoint, so the log is cut back to that point.
    A log that belongs to another count of samples is set aside.
    """

    def __init__(self, path: Path, device: str, mark: LogMark | None) -> None:
        self._path = path
        self._device = as_spelt(device)
        self._held: deque[Served] = deque()
        self._unwritten = bytearray()
        self._failures = Tally(log, f"cannot write {path}")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            found = path.stat() if path.exists() else None
            if found and not path.is_file():
                raise UserError(f"output.log: {path} is not a regular file")
            if mark and mark.path == str(path):
                if found and found.st_ino == mark.inode and found.st_size > mark.size:
                    os.truncate(path, mark.size)
                self._unwritten += mark.unwritten
                self._retire_first_format()
            elif found and found.st_size and not set_aside(path, "is from an earlier run"):
                raise UserError(f"output.log: {path} is from an earlier run; move it away")
            path.touch()
        except (PermissionError, NotADirectoryError, FileExistsError) as error:
            raise UserError(f"output.log: cannot write {path}: {error.strerror}") from None
        except OSError as error:
            self._failures.add("rows held back", str(error.strerror))

    def add(self, served: Served) -> None:
        self._held.append(served)
        if served.index % 256 == 0:
            self._release()
            if len(self._unwritten) > 65_536:
                self.flush()

    def flush(self) -> None:
        """Append the settled rows. The file is opened each time, so it may be rotated."""
        self._release()
        if not self._unwritten:
            return
        try:
            with self._path.open("ab", buffering=0) as file:
                size = file.seek(0, os.SEEK_END)
                rest = memoryview((b"" if size else HEADER) + self._unwritten)
                try:
                    while rest:
                        rest = rest[file.write(rest) :]
                except OSError:
                    file.truncate(size)  # leave no half row
                    raise
        except OSError as error:
            if len(self._unwritten) < _MAX_UNWRITTEN:
                self._failures.add("rows held back", str(error.strerror))
                return
            self._failures.add("rows dropped", str(error.strerror))
        self._unwritten.clear()

    def close(self) -> None:
        """Write every row, also those that still wait for a label."""
        self._unwritten += self._rows(self._held)
        self._held.clear()
        self.flush()

    def mark(self) -> LogMark:
        self.flush()
        inode = size = 0
        with contextlib.suppress(OSError):
            found = self._path.stat()
            inode, size = found.st_ino, found.st_size
        unwritten = bytes(self._unwritten) + self._rows(self._held)
        return LogMark(path=str(self._path), inode=inode, size=size, unwritten=unwritten)

    def sync(self) -> None:
        """Make what a mark describes durable. Safe to call from another thread."""
        with contextlib.suppress(OSError):
            files.sync(self._path)

    def _retire_first_format(self) -> None:
        """A log with fewer columns gets its last rows, and is rotated."""
        with self._path.open("a+b") as file:
            file.seek(0)
            if file.readline() == _FIRST_HEADER:
                file.write(self._unwritten)
                self._unwritten.clear()
                set_aside(self._path, "lacks the columns time, lower and upper")

    def _release(self) -> None:
        settled = []
        while self._held and self._held[0].prediction is None:
            settled.append(self._held.popleft())
        self._unwritten += self._rows(settled)

    def _rows(self, rows: Iterable[Served]) -> bytes:
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(
            (
                self._device,
                row.index,
                _cell(row.label),
                _cell(row.predicted),
                row.cluster,
                row.time,
                *_bounds(row),
            )
            for row in rows
        )
        return text.getvalue().encode()


def _bounds(row: Served) -> tuple[float | None, float | None]:
    if row.width is None or isinstance(row.predicted, str):
        return None, None
    return row.predicted - row.width, row.predicted + row.width


def _cell(value: str | float | None) -> str | float | None:
    return as_spelt(value) if isinstance(value, str) else value
