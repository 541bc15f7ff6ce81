"""Opening the logs of a real fleet, which may be compressed, or torn by a crash."""

import gzip
import io
import json
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeAlias

from driftbus_shared.errors import UserError

Note: TypeAlias = Callable[[str], None]
"""Reports to the user something that was left out or assumed."""


def lines(path: Path) -> Iterator[str]:
    """UTF-8, or UTF-16 as PowerShell's `>` writes it."""
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as raw:
            yield from io.TextIOWrapper(raw, json.detect_encoding(raw.peek(4)), "replace", "")
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(
            f"cannot read {path}: {getattr(error, 'strerror', None) or error}"
        ) from None


class Skipped:
    """Counts unreadable lines, and keeps the first as an example."""

    def __init__(self) -> None:
        self.count, self.first = 0, ""

    def add(self, path: Path, line: int, problem: str) -> None:
        self.count += 1
        self.first = self.first or f"{path}, line {line}: {problem}"

    def report(self, note: Note) -> None:
        if self.count:
            note(f"unreadable lines: {self.count:,}. The first is {self.first}")
