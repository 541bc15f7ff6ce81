"""From a record's named values to readings and a label, all as numbers."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from driftbus_agent.formats.fields import Missing, as_number
from driftbus_agent.formats.names import fold
from driftbus_agent.formats.numbers import BLANKS, SWITCHES, NumberColumn, UnreadableError
from driftbus_shared.spec import DataSpec
from driftbus_shared.sums import LARGEST


@dataclass
class Counts:
    """What could not be used: the first three count cells, the others labels."""

    missing: int = 0
    out_of_range: int = 0
    unknown_categories: int = 0
    unlabelled: int = 0
    out_of_range_labels: int = 0
    unknown_labels: int = 0

    @property
    def imputed(self) -> int:
        return self.missing + self.out_of_range + self.unknown_categories


def range_of(data: DataSpec, column: str) -> tuple[float, float]:
    """Of a column's readings as they are used. A counter's are rates."""
    return (0.0, LARGEST) if data.kinds.get(column) == "counter" else sent_range(data, column)


def sent_range(data: DataSpec, column: str) -> tuple[float, float]:
    """What a column can really read. Without a range, that is all that a model can compute with."""
    low, high = data.ranges.get(column, (-LARGEST, LARGEST))
    return max(low, -LARGEST), min(high, LARGEST)


def word_key(value: object) -> str | float:
    """Spellings with one key are one class or category: `Yes` and `yes `, or `1` and `1.0`.

    `1.1` and `1.10` are two, as versions and section numbers are.
    """
    text = fold(str(value))
    dotted = text.replace(",", ".")
    try:
        number = float(dotted)
    except ValueError:
        return text
    return number if number.is_integer() and abs(number) < 2**53 and "_" not in text else dotted


class Vocabulary:
    """Finds a value among the classes, or among the categories of a feature."""

    def __init__(self, words: Sequence[str]) -> None:
        self.size = len(words)
        self._exact = {word: position for position, word in enumerate(words)}
        self._loose = {word_key(word): position for word, position in self._exact.items()}
        for word, number in SWITCHES.items():
            if number in self._loose and self.size == 2:
                self._loose.setdefault(word, self._loose[number])

    def find(self, value: object) -> int | None:
        if value is None:
            return None
        position = self._exact.get(value) if isinstance(value, str) else None
        return self._loose.get(word_key(value)) if position is None else position


class Encoder:
    """Encodes one device's records. Never raises: what it cannot use, it counts.

    A value may be a number, None, or text such as `24,77g/s`. Every finite number is believed,
    unless it lies outside its column's range. A label may come straight from the caller, so
    the fleet's codes for no value and its decimal mark apply here too.
    """

    def __init__(self, data: DataSpec) -> None:
        self.counts = Counts()
        self.on_new_value: Callable[[str, str], None] = lambda column, value: None
        self._data = data
        columns = data.columns
        self._words = {name: Vocabulary(data.words(name)) for name in columns if data.words(name)}
        self._spellings = {name: NumberColumn(data.reading.decimal) for name in columns}
        self._missing = Missing(data.missing, data.reading.decimal)
        self._features = [(name, *sent_range(data, name)) for name in data.features]
        self._lowest, self._highest = sent_range(data, data.target)

    def readings(self, record: Mapping[str, object]) -> list[float]:
        """One for each feature: its value as read, or its category's position, or else NaN.

        A category that the spec does not list has the position after the last.
        """
        readings, counts = [], self.counts
        for name, low, high in self._features:
            cell = record[name] if name in record else _loosely(record, name)
            value = (
                cell if type(cell) is float and name not in self._words else self._read(name, cell)
            )
            if not low <= value <= high:
                if math.isfinite(value):
                    counts.out_of_range += 1
                elif name in self._words and not _is_blank(cell):
                    counts.unknown_categories += 1
                    value = float(self._words[name].size)
                    self.on_new_value(name, str(cell).strip())
                else:
                    counts.missing += self._data.kinds.get(name) != "setting"
                    value = math.nan
            readings.append(value)
        return readings

    def label(self, cell: object) -> float | None:
        """A class's position, or the target's value as read. None if it is neither."""
        target = self._data.target
        cell = None if self._missing.matches_text(cell) else cell
        value = self._read(target, cell)
        if target not in self._words and value in self._missing.numbers:
            value = math.nan
        if math.isnan(value):
            if target in self._words and not _is_blank(cell):
                self.counts.unknown_labels += 1
            else:
                self.counts.unlabelled += 1
            return None
        self.counts.out_of_range_labels += not self.believes(value)
        return value

    def believes(self, label: float) -> bool:
        return self._lowest <= label <= self._highest

    def spell(self, value: float) -> str | float:
        """A prediction in the user's terms: the class as the spec spells it, or the number."""
        return float(value) if self._data.task == "regression" else self._data.classes[int(value)]

    def _read(self, name: str, cell: object) -> float:
        number: float | None
        try:
            if cell is None:
                number = None
            elif name in self._words:
                number = self._words[name].find(cell)
            else:
                number = (
                    self._spellings[name].read(cell) if isinstance(cell, str) else as_number(cell)
                )
        except UnreadableError:
            number = None
        return float(number) if number is not None and math.isfinite(number) else math.nan


def _loosely(row: Mapping[str, object], name: str) -> object:
    wanted = fold(name)
    return next((cell for key, cell in row.items() if fold(str(key)) == wanted), None)


def _is_blank(value: object) -> bool:
    return value is None or str(value).strip().lower() in BLANKS
