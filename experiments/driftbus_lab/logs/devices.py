"""Naming devices after files or cells, in a form that is legal in a topic."""

import re
import unicodedata
import zlib
from pathlib import Path

from driftbus_shared.errors import UserError
from driftbus_shared.topics import NAME_PATTERN

MAX_DEVICES = 1000


def stem(path: Path) -> str:
    return Path(path.stem).stem if path.suffix.lower() == ".gz" else path.stem


def legal_name(text: str) -> str:
    """`Truck 7/é` becomes `Truck-7-e`. A name that would lose letters gets a checksum for them."""
    if re.fullmatch(NAME_PATTERN, text):
        return text
    plain = "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    name = re.sub(r"[^A-Za-z0-9_-]+", "-", plain).strip("-")
    if name and len(name) <= 64 and all(c.isascii() for c in plain if c.isalnum()):
        return name
    return f"{name[:55] or 'device'}-{zlib.crc32(plain.encode(errors='replace')):08x}"


class DeviceNames:
    """Gives each source of samples its name, and refuses two that would share one."""

    def __init__(self) -> None:
        self._sources: dict[str, str] = {}
        self.renamed: dict[str, str] = {}

    def claim(self, text: str, source: str) -> str:
        """`source` is how a message should speak of the file or cell that `text` came from."""
        name = legal_name(text)
        if name in self._sources:
            raise UserError(
                f"{self._sources[name]} and {source} would both be the device {name!r}. "
                "Rename one of them"
            )
        if len(self._sources) == MAX_DEVICES:
            raise UserError(f"{source} is one device more than the limit of {MAX_DEVICES:,}")
        self._sources[name] = source
        if name != text:
            self.renamed[text] = name
        return name
