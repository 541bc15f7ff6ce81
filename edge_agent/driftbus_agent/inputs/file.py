"""A file that is read once, from start to end. A named pipe or a serial port has no end."""

import io
import logging
import os
import re
import threading
from pathlib import Path
from typing import BinaryIO

from pydantic import PositiveFloat, field_validator

from driftbus_agent.formats import read_table
from driftbus_agent.formats.position import FileIdentity, Position
from driftbus_agent.inputs._resuming import continues, line_of_mark, origin_of
from driftbus_agent.inputs._senders import sent_rows
from driftbus_agent.inputs._serial import SPEEDS
from driftbus_agent.inputs._tables import Continuity, Rows, TableInput, marked
from driftbus_agent.serving.pipeline import SamplePipeline
from driftbus_shared.config import ConfigPath
from driftbus_shared.errors import UserError
from driftbus_shared.spec import DataSpec

log = logging.getLogger(__name__)

_END = 2**14
_ENOUGH_LINES = 5


class FileInput(TableInput):
    """`rate` is in rows per second. Without it, the file is read as fast as possible.

    Without `baud`, a serial port keeps the speed that it has.
    """

    path: ConfigPath
    rate: PositiveFloat | None = None
    baud: int | None = None

    @field_validator("baud")
    @classmethod
    def _known_speed(cls, baud: int | None) -> int | None:
        if baud is not None and baud not in SPEEDS:
            raise ValueError(f"expected one of {', '.join(map(str, sorted(SPEEDS)))}")
        return baud

    @property
    def pace(self) -> float | None:
        return self.rate

    @property
    def rereads(self) -> bool:
        return self.path.is_file()

    def check(self, data: DataSpec | None = None) -> str:
        if not self._is_port():
            if self.baud:
                raise UserError(f"input.baud: {self.path} is not a serial port")
            return self.check_file(self.path, data)
        if not self.path.exists():
            return f"{self.path} is not plugged in; the agent waits for it"
        return f"{self.path} is a serial port, and is read when the agent runs"

    def _is_port(self) -> bool:
        """One that is not plugged in is known by its name, or by `baud`."""
        if _is_inherited(self.path):
            return False
        if not os.access(self.path, os.F_OK):
            return bool(self.baud) or is_device(self.path)
        if self.path.is_char_device() and not os.access(self.path, os.R_OK):
            raise UserError(f"input.path: cannot read {self.path}: join its group, such as dialout")
        return self.path.is_char_device() and not self.path.samefile(os.devnull)

    def rows(self, pipeline: SamplePipeline, stop: threading.Event) -> Rows:
        name = str(self.path)
        times = Continuity(pipeline)
        if self._is_port() or (self.path.is_fifo() and not _is_inherited(self.path)):
            yield from sent_rows(self, self.path, self.baud, pipeline, stop)
            return
        if not self.path.is_file():
            with self.open(self.path, name, pipeline) as table:
                yield from ((row, None) for row in times.rows(table))
            return
        with self.path.open("rb") as file:
            origin = origin_of(file)
            after, size = self._used(file, pipeline), origin.size - len(_unfinished(file, origin))
            if size < origin.size:
                log.warning("%s: its last line looks unfinished, and waits for a line break", name)
            file.seek(0)
            with self.open(_Start(file, size), name, pipeline, live=False) as table:
                for row, mark in marked(times.rows(table, after)):
                    if row.line > after:
                        yield row, Position(origin, row.line, mark)

    def _used(self, file: BinaryIO, pipeline: SamplePipeline) -> int:
        """The last line that an earlier run has used."""
        if (position := pipeline.position) is None:
            return 0
        if continues(file, position.origin):
            line = position.line
            if position.origin.head == position.origin.size:
                self._check_growth(file, position.origin)
        else:
            line = line_of_mark(position, lambda: read_table(self.path, self, pipeline.columns))
        if line:
            log.info("%s has been read up to line %d; going on from there", self.path, line)
        else:
            log.info("%s is not the file of the last run; reading all of it", self.path)
        return line

    def _check_growth(self, file: BinaryIO, origin: FileIdentity) -> None:
        file.seek(origin.size - 1)
        if re.fullmatch(rb"[^\r\n\0][ -~]", file.read(2)) and not _unfinished(file, origin):
            log.warning("%s: a line has grown since it was read, and is not read again", self.path)


def is_device(path: Path) -> bool:
    """By its name, as it may not be plugged in yet."""
    path = path.resolve()
    return path.is_relative_to("/dev") and not path.is_relative_to("/dev/shm")


def _is_inherited(path: Path) -> bool:
    """A stream that the shell has handed over, as with `<(…)`, does not come back once it ends."""
    return any(map(path.is_relative_to, ("/dev/stdin", "/dev/tty", "/dev/fd", "/proc")))


class _Start(io.BufferedReader):
    """The first `size` bytes of a file. What is written meanwhile is for the next run."""

    def __init__(self, file: BinaryIO, size: int) -> None:
        super().__init__(io.FileIO(file.fileno(), closefd=False))
        self.seek(0)
        self._size = size

    def read1(self, size: int = -1) -> bytes:
        return super().read1(min(size, self._size - self.tell()))


def _unfinished(file: BinaryIO, origin: FileIdentity) -> bytes:
    """The last line, if it has no line break and stops short of the form of all those above.

    Many programs end a file without a line break, so that alone does not show it.
    """
    file.seek(max(0, origin.size - _END))
    end = file.read(min(_END, origin.size))
    *above, last = re.split(rb"[\r\n]+", end)[1:] or [b""]
    if len(above) < _ENOUGH_LINES or re.search(rb"[\0-\10]", end):
        return b""
    mark = max(b",;\t| ", key=above[-1].count)
    if last.count(mark) < min(line.count(mark) for line in above):
        return last
    cell, *cells = (_form(line.rpartition(bytes([mark]))[2]) for line in (last, *above))
    return last if cell not in cells and any(one.startswith(cell) for one in cells) else b""


def _form(cell: bytes) -> bytes:
    """Each decimal counts, but not how large the number is: `120.25` is `0.00`."""
    return re.sub(rb"\d", b"0", re.sub(rb"^-?\d+", b"0", cell.strip()))


INPUT = FileInput
