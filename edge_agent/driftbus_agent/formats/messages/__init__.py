"""What gateways send over MQTT and HTTP. Each module here is one `format` of an `[input]` table.

A module has `recognises(message)`, and `points(message)`, which may raise `UnreadableError`. In
place of one point of many it may give a sentence on why that one cannot be read.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from driftbus_agent.formats.json_lines import parse
from driftbus_agent.formats.numbers import UnreadableError
from driftbus_shared.plugins import Choices

FORMATS = Choices("format", __name__, "driftbus.formats")
_RECOGNISED = ("telegraf", "tasmota", "senml", "influx", "bare", "json")


@dataclass
class Message:
    """`topic` is empty over HTTP. `now` is the device's clock, if that is set."""

    payload: bytes
    topic: str = ""
    now: float | None = None

    @cached_property
    def text(self) -> str:
        return self.payload.decode("utf-8-sig", "replace").strip()

    @cached_property
    def json(self) -> object:
        """None if it is not JSON."""
        try:
            return parse(self.payload)
        except UnreadableError:
            return None


class Point(NamedTuple):
    """Values of one moment, each under every name that may ask for it.

    `time` is as written. `series` tells apart two sources that use the same names. A `record` is
    meant as a sample, where other points are readings that wait to be joined.

    A reading with a `unit` is also known as `NAME.UNIT`. `unclear` are those of its names that the
    message uses for other units as well.
    """

    cells: Mapping[str, object]
    time: object = None
    series: str = ""
    record: bool = False
    unit: str | None = None
    unclear: tuple[str, ...] = ()


def points_in(message: Message, name: str) -> Iterable[Point | str]:
    if name == "auto":
        name = next(n for n in _RECOGNISED if FORMATS.load(n).recognises(message))
    points: Iterable[Point | str] = FORMATS.part(name, "points")(message)
    return points


def measured(
    name: str, tags: Mapping[str, object], fields: Mapping[str, object], time: object
) -> Point:
    """InfluxDB's kind of point. A field is `FIELD`, `NAME.FIELD` and `NAME.TAG_VALUE.FIELD`.

    One that is called `value` is also known without that word.
    """
    cells = {key: tag for key, tag in tags.items() if key.lower() != "id"}  # no sample's id
    for prefix in (*(f"{name}.{tag}" for tag in list(tags.values())[:32]), name):
        cells |= {f"{prefix}.{key}": cell for key, cell in fields.items()}
        if "value" in fields:
            cells[prefix] = fields["value"]
    series = ",".join([name, *(f"{key}={tag}" for key, tag in sorted(tags.items()))])
    return Point(cells | dict(fields), time, series)
