"""From bytes to numbered lines. Nothing here waits for more input than the next line needs."""

import codecs
import gzip
import json
import logging
import re
import zlib
from collections.abc import Iterator
from typing import BinaryIO, TypeAlias, cast

from driftbus_agent.formats.options import MAX_LINE, option_hint
from driftbus_shared.errors import UserError

log = logging.getLogger(__name__)

Line: TypeAlias = tuple[int, str | None]
"""A line's number and its text, which is None if the line is too long."""

TOO_LONG = f"the line is longer than the limit of {MAX_LINE:,} characters"

_CHUNK = 2**14
_MAX_BLANK = 2**23
_MAX_EXPANSION, _SMALL = 100, 2**21
"""Real logs pack to a fiftieth at best. Below 2 MiB, any ratio is harmless."""
_FOREIGN = {
    b"PK\x03\x04": "a zip archive or a workbook. Unpack it, or save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "an old Excel workbook. Save the sheet as CSV or xlsx",
    b"\xfd7zX": "compressed with xz. Unpack it, or use gzip",
    b"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it, or use gzip",
    b"PAR1": "a Parquet file. Export it as CSV",
}
_LATIN_1 = {0xDC00 + byte: bytes([byte]).decode("cp1252", "replace") for byte in range(128, 256)}
"""The character that Windows means by each byte that "surrogateescape" has passed through."""


def read_lines(stream: BinaryIO, name: str, encoding: str | None) -> Iterator[Line]:
    """Lines end in LF, CRLF or CR. An overlong one is reported at once, and then passed over."""
    number, pending, discarding, after_return = 0, "", False, False
    blank = 0
    for text in _decoded(stream, name, encoding):
        if (blank := blank + len(text) if text.isspace() else 0) > _MAX_BLANK:
            raise UserError(f"{name} has over {_MAX_BLANK:,} blank characters in a row")
        text, after_return = text.removeprefix("\n") if after_return else text, text[-1] == "\r"
        *lines, rest = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
        for line in lines:
            if not discarding:
                number += 1
                yield number, _whole(pending + line, name, number)
            pending, discarding = "", False
        if not discarding:
            pending += re.sub("\0+", "\0", rest)
        if len(pending) > MAX_LINE:
            number, pending, discarding = number + 1, "", True
            yield number, None
    if pending:
        yield number + 1, _whole(pending, name, number + 1)


def _whole(line: str, name: str, number: int) -> str | None:
    """A power cut leaves zero bytes where the file had grown. The next row follows them."""
    if "\0" in line:
        if number == 1 and re.search("[\1-\10]", line):
            raise UserError(f"{name} is not a text file")
        lost, _, line = line.rpartition("\0")
        if lost.strip("\0"):
            log.warning("%s, line %d: zero bytes cut a row short, and it is lost", name, number)
    if len(line) > MAX_LINE:
        return None
    return line.removeprefix("\ufeff")  # any line may have one, where files were concatenated


def _decoded(stream: BinaryIO, name: str, encoding: str | None) -> Iterator[str]:
    packed = plain = _Bytes(stream)
    try:
        if packed.peek(4).startswith(b"\x1f\x8b"):
            plain = _Bytes(gzip.GzipFile(fileobj=cast(BinaryIO, packed), mode="rb"))
        if (start := plain.peek(4)) in _FOREIGN:
            raise UserError(f"{name} is {_FOREIGN[start]}")
        encoding = encoding or json.detect_encoding(start.lstrip(b"\0") and start)
        errors = "surrogateescape" if encoding.startswith("utf-8") else "replace"
        for text in codecs.iterdecode(iter(plain.read, b""), encoding, errors):
            check_expansion(name, packed.count, plain.count)
            yield text.translate(_LATIN_1)
    except UnicodeError as error:
        hint = option_hint("encoding", "NAME")
        raise UserError(f"{name} is not {encoding} text ({error}). Set {hint}") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise UserError(f"{name} is a damaged gzip file: {error}") from None
    except EOFError:
        raise UserError(f"{name} is a gzip file that was cut short") from None


class _Bytes:
    """Counts what is read. Unlike `io.BufferedReader`, it does not wait to fill a large read."""

    def __init__(self, stream: BinaryIO | gzip.GzipFile) -> None:
        read = getattr(stream, "read1", stream.read)
        self._chunks: Iterator[bytes] = iter(lambda: read(_CHUNK), b"")
        self._held, self.count = b"", 0

    def peek(self, size: int) -> bytes:
        while len(self._held) < size and (chunk := next(self._chunks, b"")):
            self._held += chunk
        return self._held[:size]

    def read(self, size: int = _CHUNK) -> bytes:
        self.peek(size if size <= 4 else 1)  # gzip needs its magic number in one piece
        data, self._held = self._held[:size], self._held[size:]
        self.count += len(data)
        return data


def check_expansion(name: str, packed: int, unpacked: int) -> None:
    if unpacked > _SMALL + _MAX_EXPANSION * packed:
        raise UserError(
            f"{name} unpacks to more than {_MAX_EXPANSION} times its size, which is the limit. "
            "If it is a real log, save it as plain CSV"
        )
