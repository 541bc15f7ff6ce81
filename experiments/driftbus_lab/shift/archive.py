"""The files of a folder or a tar archive, as names and bytes.

An archive is streamed and nothing is unpacked, so no member's name or link can reach the disk.
"""

import lzma
import os
import tarfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from driftbus_shared.errors import UserError

MAX_BYTES = 64 * 2**20
"""Twice the size of a CIFAR-10 batch."""


class File(NamedTuple):
    """`content` is None for what cannot or may not be read: a link, a device, a huge file."""

    name: PurePosixPath
    content: bytes | None


def files(source: Path, wanted: Callable[[PurePosixPath], bool]) -> Iterator[File]:
    if not source.exists():
        raise UserError(f"{source} does not exist")
    return _in_folder(source, wanted) if source.is_dir() else _in_archive(source, wanted)


def _in_folder(root: Path, wanted: Callable[[PurePosixPath], bool]) -> Iterator[File]:
    seen = set()
    for folder, subfolders, names in os.walk(root, followlinks=True):
        if (real := Path(folder).resolve()) in seen:  # a link back to a folder above
            subfolders.clear()
            continue
        seen.add(real)
        subfolders.sort()
        for path in (Path(folder, name) for name in names):
            if wanted(name := PurePosixPath(path.relative_to(root).as_posix())):
                yield File(name, _read(path))


def _read(path: Path) -> bytes | None:
    try:
        return path.read_bytes() if path.is_file() and path.stat().st_size <= MAX_BYTES else None
    except OSError:
        return None


def _in_archive(path: Path, wanted: Callable[[PurePosixPath], bool]) -> Iterator[File]:
    try:
        with tarfile.open(path) as archive:
            for member in archive:
                if member.isdir() or not wanted(name := PurePosixPath(member.name)):
                    continue
                plain = member.isfile() and member.size <= MAX_BYTES
                stream = archive.extractfile(member) if plain else None
                yield File(name, stream.read() if stream else None)
            _check_end(archive)
    except PermissionError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    except (tarfile.TarError, EOFError, lzma.LZMAError, zlib.error, OSError) as error:
        cause = str(error).partition("\n")[0].rstrip(":")
        raise UserError(f"{path} is damaged, or is not a tar archive: {cause}") from None


def _check_end(archive: tarfile.TarFile) -> None:
    """tarfile takes a cut or a bad header for the end, and stops short of the checksum."""
    stream = archive.fileobj
    if stream.tell() != archive.offset + tarfile.BLOCKSIZE:
        raise tarfile.ReadError("it ends too early")
    while block := stream.read(2**20):
        if block.strip(b"\0"):
            raise tarfile.ReadError("a member's header is unreadable")
