"""What to read from a log, and the options that settle what the log itself leaves open."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from pydantic import field_validator

from driftbus_agent.formats.names import find, is_position
from driftbus_shared.reading import MissingCodes, ReadingSpec, TableFormat, ValueFormat
from driftbus_shared.spec import DataSpec

MAX_LINE = 2**20
"""Characters in one line."""
MAX_COLUMNS = 10_000
MAX_PREAMBLE = 100
"""Lines above the header, unless `skip` passes over them."""
COMMENTS = ("#", "//", "```")
"""A line that starts so, and is not a row, is passed over like a blank one."""


class ValueOptions(ValueFormat):
    """A device's or a replay's own options. Without `inherit`, the fleet's do not fill them in."""

    missing: MissingCodes = ()
    inherit: bool = True

    @field_validator("missing", mode="before")
    @classmethod
    def _values_as_text(cls, value: object) -> object:
        return [str(item) for item in value] if isinstance(value, list | tuple) else value

    def completed(self, fleet: ReadingSpec) -> Self:
        """With the fleet's value for each key that was not given."""
        unset = type(self).model_fields.keys() - self.model_fields_set
        keys = unset & TableFormat.model_fields.keys() if self.inherit else ()
        return self.model_copy(update={key: getattr(fleet, key) for key in keys})


class ReadOptions(ValueOptions, TableFormat):
    """The options of a table, besides those of its values."""


@dataclass(frozen=True)
class Columns:
    """The columns to read, by name or by number from 1. A log may lack those in `optional`.

    `inherited` is the `Table.columns` of the log that this one continues, as after a rotation. They
    apply if this one starts with a row of that many cells instead of a header.

    `titles` has what a log calls a column, if not by its name: the first that it has counts. With
    `probing`, the optional columns are only looked at, and a row is whole without them.

    `missing`, `reading`, `settings` and the `words` of text columns are from the fleet's spec.
    """

    numbers: tuple[str, ...] = ()
    texts: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    inherited: tuple[str, ...] = ()
    time: str | None = None
    titles: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    probing: bool = False
    target: str | None = None
    missing: tuple[str, ...] = ()
    reading: ReadingSpec = field(default_factory=ReadingSpec)
    settings: tuple[str, ...] = ()
    words: Mapping[str, Sequence[str]] = field(default_factory=dict)

    @classmethod
    def of(cls, data: DataSpec, *extra: str, need_target: bool = True) -> Self:
        """The features, target and time of `data`, and optional text columns such as an id."""
        texts = [*data.categories, *extra]
        numbers = [name for name in data.features if name not in data.categories]
        target = [data.target] if data.target else []
        (numbers if data.task == "regression" else texts).extend(target)
        optional = (*extra, *data.optional, *([] if need_target else target))
        return cls(
            tuple(numbers),
            tuple(texts),
            optional,
            time=data.time,
            titles={name: (*others, name) for name, others in data.reading.columns.items()},
            target=data.target or None,
            missing=data.missing,
            reading=data.reading,
            settings=tuple(name for name, kind in data.kinds.items() if kind == "setting"),
            words={name: data.words(name) for name in data.columns if data.words(name)},
        )

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.numbers, *self.texts, *([self.time] if self.time else []))

    @property
    def required(self) -> tuple[str, ...]:
        return tuple(name for name in self.names if name not in self.optional)

    def renamed(self, titles: Mapping[str, str]) -> Self:
        own = {name: (titles[name],) for name in self.names if name in titles}
        return replace(self, titles={**self.titles, **own})

    def spellings(self, name: str) -> tuple[str, ...]:
        return self.titles.get(name, (name,))

    def locate(self, name: str, titles: Sequence[str], where: str) -> tuple[int, ...]:
        """Where `name` is among `titles`, if at all. A time may take two cells: `Date+Time`."""
        for spelling in self.spellings(name):
            if (place := find(spelling, titles, where)) is not None:
                return (place,)
            if name == self.time and spelling.count("+") == 1:
                day, clock = (find(part, titles, where) for part in spelling.split("+"))
                if day is not None and clock is not None:
                    return day, clock
        return ()

    def titled(self, titles: Sequence[str], places: Mapping[str, tuple[int, ...]]) -> Self:
        """With each column that was given by number known by its title, if that is its own."""
        own = {
            name: (titles[place],)
            for name, (place, *_) in places.items()
            if is_position(self.spellings(name)[0]) and titles.count(titles[place]) == 1
        }
        return replace(self, titles={**self.titles, **own})


def option_hint(key: str, value: str) -> str:
    """How to set an option, for a message that may reach a user of either command."""
    return f'--{key.replace("_", "-")} "{value}" (in agent.toml: input.{key})'
