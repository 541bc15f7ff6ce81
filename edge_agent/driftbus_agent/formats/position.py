"""How far a log has been read, in a form that outlasts a restart."""

from typing import NamedTuple


class FileIdentity(NamedTuple):
    """Recognises a file after a restart or a rename: `crc` is that of its first `head` bytes.

    `size` is how long it was known to be, when it was `written`. `columns` serve a successor that
    lacks a header.
    """

    inode: int
    size: int
    head: int
    crc: int
    columns: tuple[str, ...] = ()
    written: int | None = None


class Position(NamedTuple):
    """The last line that was used, and a `mark` by which the rows up to it are recognised."""

    origin: FileIdentity
    line: int
    mark: int | None = None
