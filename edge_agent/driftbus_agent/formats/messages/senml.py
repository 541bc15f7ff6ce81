"""SenML's JSON packs (RFC 8428). A record is known by its whole name, and by its own part.

One name may have several units, and each is a series: `NAME.UNIT`. A sum's unit is `UNIT.sum`.
"""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from driftbus_agent.formats.messages import Message, Point
from driftbus_agent.formats.numbers import UnreadableError

_VERSION = 10
_RELATIVE = 2**28
"""A time below this counts from now."""
_LABELS = {"bn", "bt", "bv", "bs", "bver", "n", "v", "vs", "vb"}


def recognises(message: Message) -> bool:
    pack = message.json
    return isinstance(pack, list) and any(isinstance(r, dict) and _LABELS & r.keys() for r in pack)


def points(message: Message) -> list[Point]:
    """In the order of time. A base field holds until the next of its kind."""
    if not isinstance(message.json, list):
        raise UnreadableError("expected a SenML pack, which is a JSON array")
    try:
        found = sorted(_resolved(message.json), key=lambda record: record[0])
    except (TypeError, AttributeError, OverflowError):
        raise UnreadableError("a SenML record has a field of the wrong type") from None
    units = Counter(name for name, _ in {(point.series, point.unit) for _, point in found})
    return [
        _with_unit(point, units[point.series] > 1)._replace(time=_absolute(time, message.now))
        for time, point in found
    ]


def _with_unit(point: Point, several: bool) -> Point:
    if not point.unit:
        return point
    cells = {f"{name}.{point.unit}": cell for name, cell in point.cells.items()}
    return point._replace(cells={**point.cells, **cells}, unclear=(*point.cells,) * several)


def _resolved(pack: list[Any]) -> Iterator[tuple[float, Point]]:
    base: dict[str, Any] = {"bn": "", "bt": 0, "bu": "", "bv": 0, "bs": 0, "bver": _VERSION}
    for record in pack:
        base |= {label: value for label, value in record.items() if label in base}
        if base["bver"] > _VERSION or any(label.endswith("_") for label in record):
            raise UnreadableError("the SenML pack needs a later version or an extension")
        unit = str(record.get("u") or base["bu"] or "")
        if "v" in record:
            value = base["bv"] + record["v"]
        elif "vs" in record or "vb" in record:
            value = record.get("vs", record.get("vb"))
        elif "s" in record:
            value, unit = base["bs"] + record["s"], f"{unit}.sum".lstrip(".")
        else:
            continue
        name = base["bn"] + record.get("n", "")
        names = (name, record.get("n", name), re.split("[:/]", name.rstrip(":/"))[-1])
        time = float(base["bt"] + record.get("t", 0))
        yield time, Point(dict.fromkeys(names, value), series=name, unit=unit)


def _absolute(time: float, now: float | None) -> float | None:
    return time if time >= _RELATIVE else now and now + time
