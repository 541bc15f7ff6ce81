"""Finding again where a file was left, so that each of its rows is handled once.

A file goes on from the last one if it starts with all the bytes that were read of that. If it does
not, as when old rows were dropped or a title has changed, it may still hold the last rows read.
"""

import contextlib
import gzip
import os
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, cast

from driftbus_agent.formats import Table
from driftbus_agent.formats.position import FileIdentity, Position
from driftbus_agent.inputs._tables import marked
from driftbus_shared.errors import UserError

POLL = 0.05
"""Seconds between two looks at a file or a pipe that has nothing new."""
_CHUNK = 2**20


def opened(path: Path) -> BinaryIO:
    """A rotated file is the same one, even once logrotate has packed it."""
    return cast(BinaryIO, gzip.open(path)) if path.suffix == ".gz" else path.open("rb")


def origin_of(file: BinaryIO) -> FileIdentity:
    size, crc = _checksum(file, os.fstat(file.fileno()).st_size)
    return FileIdentity(os.fstat(file.fileno()).st_ino, size, size, crc)


def continues(file: BinaryIO, origin: FileIdentity) -> bool:
    """Whether `file` is the one that `origin` describes, or that one grown longer."""
    if _checksum(file, origin.head) != (origin.head, origin.crc):
        return False
    file.seek(origin.size - 1 if origin.size else 0)
    return not origin.size or bool(file.read(1))


def line_of_mark(position: Position, read: Callable[[], Table]) -> int:
    """The line at which a changed file has the rows that were read last, or else 0."""
    if position.mark is None:
        return 0
    with contextlib.suppress(UserError), read() as table:
        return next((row.line for row, mark in marked(table) if mark == position.mark), 0)
    return 0


def _checksum(file: BinaryIO, most: int) -> tuple[int, int]:
    file.seek(0)
    size = crc = 0
    while chunk := file.read(min(_CHUNK, most - size)):
        size, crc = size + len(chunk), zlib.crc32(chunk, crc)
    return size, crc
