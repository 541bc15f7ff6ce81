"""The options that settle what a log leaves open. None means: find out.

Each is a flag of `replay`, a key of `[data.reading]` for a whole fleet, and a key of `[input]` for
one device.
"""

import codecs
import re
from datetime import timedelta, timezone, tzinfo
from typing import Annotated, Literal

from pydantic import Field, field_validator

from driftbus_shared.config import Frozen
from driftbus_shared.durations import TimeLength

TIME_UNITS = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
"""How many make a second."""

MissingCodes = Annotated[
    tuple[Annotated[str, Field(coerce_numbers_to_str=True)], ...], Field(max_length=100)
]
"""What a logger writes for no value."""


class ValueFormat(Frozen):
    """How values are written, in a table or in a message."""

    decimal: Literal[".", ","] | None = None
    timezone: str | None = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    time_format: str | None = None
    hold: TimeLength | None = None

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, value: str | None) -> str | None:
        if value is not None and zone_named(value) is None:
            raise ValueError("expected a zone such as Europe/Berlin or UTC, or an offset: +01:00")
        return value

    @field_validator("time_format")
    @classmethod
    def _known_format(cls, value: str | None) -> str | None:
        if value not in (None, "excel", *TIME_UNITS) and "%" not in str(value):
            raise ValueError("expected s, ms, us, ns, excel, or a pattern such as %d.%m.%Y %H:%M")
        return value


class TableFormat(ValueFormat):
    """How a table is written, besides its values."""

    delimiter: Literal[",", ";", "\t", "|", " "] | None = None
    encoding: str | None = None
    header: bool | None = None
    skip: int = Field(0, ge=0)
    long: tuple[str, str] | None = None

    @field_validator("delimiter", mode="before")
    @classmethod
    def _spelt_out(cls, value: object) -> object:
        return {"tab": "\t", "\\t": "\t", "space": " "}.get(str(value), value)

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, value: str | None) -> str | None:
        if value is None:
            return None
        try:
            "".encode(value)  # also refuses codecs that are not for text, such as hex
        except (LookupError, ValueError):
            raise ValueError("expected a text encoding, such as utf-8 or cp1251") from None
        return codecs.lookup(value).name


class ReadingSpec(TableFormat):
    """`columns` has, for a column of the spec, the other titles under which a log may hold it."""

    columns: dict[str, tuple[str, ...]] = Field(default_factory=dict)


def zone_named(name: str) -> tzinfo | None:
    """The zone `Europe/Berlin`, or the fixed offset `+01:00`, `UTC+1` or `GMT-0530`."""
    if found := re.fullmatch(r"(?:UTC|GMT)? ?([-+])([01]?\d):?([0-5]\d)?", name):
        offset = timedelta(hours=int(found[2]), minutes=int(found[3] or 0))
        return timezone(-offset if found[1] == "-" else offset)
    import zoneinfo

    try:
        return zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        return None
