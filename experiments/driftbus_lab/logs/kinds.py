"""Finding out which columns hold numbers, and which hold words."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from driftbus_agent.formats.names import fold
from driftbus_agent.formats.numbers import OFFLINE, SWITCHES, is_blank, take_apart
from driftbus_lab.logs.request import Request

_ENOUGH = 1000
"""Filled cells of one column and file, after which its kind is clear."""
_FEW_WORDS, _MANY_NUMBERS = 3, 20
"""So few different words among so many different numbers are error codes, however frequent."""


@dataclass
class Kind:
    """How many of a column's cells are numbers, on or off, and anything else but blank."""

    numbers: int = 0
    switches: int = 0
    words: int = 0
    _different_numbers: set[str] = field(default_factory=set)
    _different_words: set[str] = field(default_factory=set)

    def add(self, text: str) -> None:
        if text in self._different_words:
            self.words += 1
        elif (
            text.removeprefix("-").replace(".", "", 1).isdecimal()  # far quicker, and most are so
            or take_apart(text)
            or text.strip(" +-").lower() in ("inf", "infinity")
        ):
            self.numbers += 1
            self._different_numbers.add(text)
        elif fold(text) in SWITCHES:
            self.switches += 1
        else:
            self.words += 1
            self._different_words.add(text)

    @property
    def is_empty(self) -> bool:
        return not (self.numbers or self.switches or self.words)

    @property
    def has_few_words(self) -> bool:
        return len(self._different_words) <= _FEW_WORDS

    @property
    def mostly_numbers(self) -> bool:
        """Of a target, for which on and off are classes."""
        return self.numbers >= self.words + self.switches or self._is_sensor

    @property
    def reads_as_numbers(self) -> bool:
        """Of a feature. On and off among other words, such as `auto`, are categories."""
        return self.mostly_numbers or self.fit_by_default

    @property
    def fit_by_default(self) -> bool:
        """Whether to use the column unasked. Each of its words costs a cell."""
        values = self.numbers + self.switches
        if self.switches > self.numbers:
            return self.words <= values / 100
        return (values > self.words and self.words <= max(2, values / 4)) or self._is_sensor

    @property
    def _is_sensor(self) -> bool:
        return self.has_few_words and len(self._different_numbers) > _MANY_NUMBERS


def find_kinds(request: Request) -> tuple[dict[str, Kind], dict[str, Path]]:
    """The kind of each column that was named, and without features, of each that all files have.

    Also returns each column that only some of the files have, with the first file that lacks it.
    """
    others = [[] if request.features else request.other_columns(path) for path in request.files]
    held = {path: set(map(fold, names)) for path, names in zip(request.files, others, strict=True)}
    everywhere = set.intersection(*held.values())
    shared = [name for name in others[0] if fold(name) in everywhere]
    if not request.features:
        shared += [name for name in request.optional if fold(name) not in everywhere]
    everywhere |= set(map(fold, request.optional))
    partial = {
        name: next(path for path, own in held.items() if fold(name) not in own)
        for name in dict.fromkeys(name for names in others for name in names)
        if fold(name) not in everywhere
    }

    kinds: dict[str, Kind] = {name: Kind() for name in (*request.named, *shared)}
    # An outage says nothing of the column.
    missing = {fold(word) for word in request.options.missing} | OFFLINE
    for path in request.files:
        seen: Counter[str] = Counter()
        unclear = list(kinds)
        with request.open(path, request.probe(kinds)) as table:
            for cells in table.cells():
                for name in unclear:
                    cell = cells.get(name)
                    if cell is None or is_blank(text := str(cell)) or fold(text) in missing:
                        continue
                    seen[name] += 1
                    kinds[name].add(text)
                if not (unclear := [name for name in unclear if seen[name] < _ENOUGH]):
                    break
    return kinds, partial
