"""The files that one log is spread over, oldest first."""

import contextlib
import glob
import re
from pathlib import Path
from typing import NamedTuple


class Part(NamedTuple):
    path: Path
    inode: int
    size: int
    written: int


class Series:
    """The files that a pattern such as `s-*.csv` matches, in the order of their names. For a plain
    `path`: its rotated files, in the order in which they were last written, and then the file."""

    def __init__(self, path: Path) -> None:
        self.is_pattern = glob.has_magic(path.name) and not path.exists()
        self._path = path

    def is_live(self, part: Part) -> bool:
        return self.is_pattern or part.path == self._path

    def live(self) -> list[Part]:
        """Those that the user has named."""
        return [part for part in self.related() if self.is_live(part)]

    def related(self) -> list[Part]:
        """All that the file being read may have been renamed or copied to."""
        name = self._path.name if self.is_pattern else f"{glob.escape(self._path.stem)}*"
        return sorted(self._found(name), key=lambda part: _natural(part.path.name))

    def is_rotation(self, part: Part) -> bool:
        """Unlike a backup, it holds rows that its successor does not."""
        return self.is_pattern or bool(re.search(r"\d", part.path.name[len(self._path.stem) :]))

    def after(self, inode: int | None, written: int | None) -> list[Part]:
        """Those that hold something, and follow a file. One that is gone is known by its time."""
        related = self.related()
        own = next((part for part in related if part.inode == inode), None)
        parts = (
            related if self.is_pattern else self._rotations(related, own) + self._newest(related)
        )
        if own in parts:
            parts = parts[parts.index(own) + 1 :]
        else:
            parts = [p for p in parts if p == parts[-1] or (written and p.written > written)]
        return [part for part in parts if part.size]

    def _newest(self, related: list[Part]) -> list[Part]:
        return [part for part in related if part.path == self._path]

    def _rotations(self, related: list[Part], own: Part | None) -> list[Part]:
        """`s.csv.2` is a rotation of `s.csv`. `s-2.csv` may be another device's log, and is one
        only if the file that was being read has been renamed likewise."""
        forms = [rf"{re.escape(self._path.name)}[-._]\d[-._\dT]*"]
        if own and self.is_rotation(own):
            forms.append(re.sub(r"\d+", r"\\d+", re.escape(own.path.name.removesuffix(".gz"))))
        rotation = re.compile(rf"(?:{'|'.join(forms)})(?:\.gz)?")
        being_packed = {f"{part.path.name}.gz" for part in related}
        older = [
            p
            for p in related
            if rotation.fullmatch(p.path.name) and p.path.name not in being_packed
        ]
        return sorted(older, key=lambda p: (p.written, _age_order(p.path.name, self._path.name)))

    def _found(self, pattern: str) -> list[Part]:
        parts = []
        for path in self._path.parent.glob(pattern):
            with contextlib.suppress(OSError):
                if path.is_file():
                    found = path.stat()
                    parts.append(Part(path, found.st_ino, found.st_size, found.st_mtime_ns))
        return parts


def _natural(name: str) -> list[tuple[str, int]]:
    return [(text, int(digits or -1)) for text, digits in re.findall(r"(\D*)(\d*)", name)]


def _age_order(name: str, own: str) -> list[int]:
    """Among those written in the same instant: a higher count is older, and a later date newer."""
    numbers = [int(digits) for digits in re.findall(r"\d+", name.replace(own, "", 1))]
    return [-numbers[-1]] if numbers and max(numbers) < 1000 else numbers
