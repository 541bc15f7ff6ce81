"""Reading a file that is still being written."""

import os
import threading
import zlib
from collections.abc import Callable
from typing import BinaryIO

from driftbus_agent.formats.options import check_expansion
from driftbus_agent.formats.position import FileIdentity

POLL = 0.05
_OVERLAP = 1024


class Cut(Exception):
    """The stream has no proper end, so the unfinished line in the reader must not become a row."""


class Tail:
    """Reads a file, and waits for more until it is `superseded`.

    A `copy` may end in the middle of a line. Once it has `waited`, it has had all that was there.
    """

    def __init__(
        self,
        file: BinaryIO,
        superseded: Callable[[FileIdentity], bool],
        stop: threading.Event,
        copy: bool,
    ) -> None:
        self.finished = self.waited = False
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
                raise Cut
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
        if not data.startswith(self._last):
            raise Cut
        if chunk := data[again:]:
            self._last, size = data[-_OVERLAP:], origin.size + len(chunk)
            crc, written = zlib.crc32(chunk, origin.crc), os.fstat(self._file.fileno()).st_mtime_ns
            self.origin = origin._replace(size=size, head=size, crc=crc, written=written)
        return chunk
