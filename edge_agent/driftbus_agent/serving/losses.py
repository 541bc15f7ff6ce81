"""Counting the cells and records that could not be read, and naming the key that would mend it."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping

log = logging.getLogger(__name__)

_NAMED = 10
"""So many rejections are logged one by one. After so many losses and no success, it is an error."""
_WORDS = "If it stands for no value, add it to data.missing (--missing). If the column holds words"
_REMEDIES = {
    "input.": "",
    "is not a number": f"{_WORDS}, list them in data.categories, or a target's in data.classes",
    "column '": "Map the right column in [input.columns], or add the value to data.missing",
    "none of the": "Give the input's own names in [input.columns]",
    "": "Check input.delimiter and input.skip for a table, or input.format for messages",
}
"""By the first of these phrases that a problem has. One that names a key needs no more."""


def with_remedy(problem: str) -> str:
    remedy = next(remedy for phrase, remedy in _REMEDIES.items() if phrase in problem)
    return f"{problem}. {remedy}" if remedy else problem


class LostCells:
    """The unreadable cells of rows that were used, by column."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._first: dict[str, str] = {}
        self._readable: set[str] = set()

    def add(self, values: Mapping[str, object], lost: Mapping[str, str], place: str = "") -> None:
        if not self._readable.issuperset(values):
            self._readable.update(name for name, value in values.items() if value is not None)
        for name, why in lost.items():
            self.counts[name] += 1
            self._first.setdefault(name, f"{place}: {why}" if place else why)

    def merge(self, later: "LostCells") -> None:
        self.counts += later.counts
        self._first = later._first | self._first
        self._readable |= later._readable

    def never_read(self, name: str) -> bool:
        return name not in self._readable

    def text(self, name: str) -> str:
        never = ", and it has had no readable one" if self.never_read(name) else ""
        first = self._first[name]
        first = with_remedy(first) if "is not a number" in first else first
        return f"Unreadable cells of {name!r}: {self.counts[name]:,}{never}. The first: {first}"

    def texts(self) -> Iterator[str]:
        return map(self.text, self.counts)


class Losses:
    """Logs what one run of an agent loses, without flooding the log."""

    def __init__(self) -> None:
        self.cells = LostCells()
        self.any_used = False
        self._rejected = 0
        self._example = ""

    def add_cells(
        self, values: Mapping[str, object], lost: Mapping[str, str], place: str = ""
    ) -> None:
        self.cells.add(values, lost, place)
        for name in lost:
            count = self.cells.counts[name]
            if count == _NAMED and self.cells.never_read(name):
                log.error("%s", self.cells.text(name))
            elif count == 1 or (count > _NAMED and count.bit_count() == 1):
                log.warning("%s", self.cells.text(name))

    def add_record(self, problem: str) -> None:
        """The first few are all logged, and then the 16th, 32nd, 64th…"""
        self._rejected += 1
        count = self._rejected
        if count <= 2:  # The first may be only half a line, and the last a footer.
            self._example = problem
        if count <= _NAMED or count.bit_count() == 1:
            log.warning("rejected (%d so far): %s", count, problem)
        if count == _NAMED and (uselessness := self.uselessness()):
            log.error("%s", uselessness)

    def uselessness(self) -> str:
        """What to say if every record has been rejected, or else nothing."""
        if self.any_used or not self._rejected:
            return ""
        return f"every record was rejected ({self._rejected:,}). {with_remedy(self._example)}"
