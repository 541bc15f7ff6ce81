"""Which file a follower reads next.

One rule covers a restart, a rename, a rewrite and logrotate's `copytruncate`: find the file that
was being read, by its content, under whichever name it has now; finish it; then start on the next.
"""

import contextlib
import logging
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, NamedTuple

from driftbus_agent.formats import Table
from driftbus_agent.formats.position import FileIdentity, Position
from driftbus_agent.inputs._resuming import POLL, continues, line_of_mark, opened
from driftbus_agent.inputs._series import Part, Series
from driftbus_shared.errors import UserError

log = logging.getLogger(__name__)

_QUIET, _LONGEST_REWRITE = 1.0, 10.0
"""Seconds. A rewrite is taken to be over once the file stands still, or has long been growing."""
_HEAD = 4096


class Start(NamedTuple):
    """A file to read, its last line that has been used, and whether rows may have been `lost`.

    `head` are its first bytes when it was chosen. It may be truncated before it is read.
    """

    part: Part
    after: int = 0
    lost: bool = False
    head: bytes = b""


class Succession:
    """`read` opens a file as a table, under the header that it may have inherited."""

    def __init__(
        self, path: Path, stop: threading.Event, read: Callable[[Path, tuple[str, ...]], Table]
    ) -> None:
        self.series = Series(path)
        self._path, self._stop, self._read = path, stop, read

    def next(self, position: Position | None, finished: bool) -> tuple[BinaryIO, Start] | None:
        """Waits for a file. If any was renamed while they were looked at, it looks again."""
        if position is None and not self.series.live():
            log.info("waiting for %s to appear", self._path)
        while not self._stop.is_set():
            before = self._listing()
            try:
                if start := self._choose(position, finished):
                    file = opened(start.part.path)
                    head = b"" if file.name.endswith(".gz") else os.pread(file.fileno(), _HEAD, 0)
                    if before == self._listing():
                        return file, start._replace(head=head)
                    file.close()
            except (FileNotFoundError, EOFError):
                pass
            except OSError as error:
                why = error.strerror or error
                raise UserError(f"input.path: cannot read {self._path}: {why}") from None
            self._stop.wait(POLL)
        return None

    def supersedes(self, origin: FileIdentity) -> bool:
        return bool(self.series.after(origin.inode, origin.written))

    def _listing(self) -> list[tuple[Path, int, bool]]:
        """A copy that is being made may still be empty."""
        return [(part.path, part.inode, part.size > 0) for part in self.series.related()]

    def _choose(self, position: Position | None, finished: bool) -> Start | None:
        series = self.series
        if position is None:
            return next(map(Start, series.live()), None)
        origin = position.origin
        found = self._find(origin) or self._await_rewrite(origin)
        if found and not (
            finished and series.after(found.inode, origin.written) and self._whole(found, origin)
        ):
            return Start(found, position.line)
        if not (later := series.after(found.inode if found else None, origin.written)):
            return None
        if found and series.is_rotation(found):
            return Start(later[0])
        if after := self._repeated(later[-1], position):
            return Start(later[-1], after)
        return Start(later[0], lost=not found and not (finished and len(later) == 1))

    def _whole(self, found: Part, origin: FileIdentity) -> bool:
        """Whether all of it has been read. A longer copy may have taken its place since."""
        return found.size == origin.size or found.path.suffix == ".gz"

    def _find(self, origin: FileIdentity) -> Part | None:
        """The same inode if possible, else a copy."""
        related = self.series.related()
        related.sort(
            key=lambda p: (p.inode != origin.inode, not self.series.is_live(p), -p.written)
        )
        return next((part for part in related if _continues(part, origin)), None)

    def _await_rewrite(self, origin: FileIdentity) -> Part | None:
        began = moved = time.monotonic()
        last: list[Part] = []
        while (now := time.monotonic()) < min(moved + _QUIET, began + _LONGEST_REWRITE):
            if (newest := self.series.live()[-1:]) != last:
                last, moved = newest, now
                if found := self._find(origin):
                    return found
            if self._stop.wait(POLL):
                break
        return None

    def _repeated(self, part: Part, position: Position) -> int:
        """The line up to which `part` has rows that were used already."""
        if _continues(part, position.origin):
            return position.line
        return line_of_mark(position, lambda: self._read(part.path, position.origin.columns))


def _continues(part: Part, origin: FileIdentity) -> bool:
    if part.size < origin.size and part.path.suffix != ".gz":
        return False
    with contextlib.suppress(OSError, EOFError), opened(part.path) as file:
        return continues(file, origin)
    return False
