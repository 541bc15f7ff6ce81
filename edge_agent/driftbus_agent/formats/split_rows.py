"""Rows with one timestamp that each fill other columns, as a logger with several sources writes."""

from collections.abc import Iterable, Iterator

from driftbus_agent.formats.fields import Row, Value
from driftbus_agent.formats.joining import held_in, holding

_MAX_WAITING = 256


def merged(rows: Iterable[Row], time: str, names: Iterable[str], live: bool) -> Iterator[Row]:
    """Such rows become one, which has the line of the last. `names` are the log's wanted columns.

    A row with blanks waits for the next, but on a `live` stream only once a sample has come split.
    Several wait at once where the rows of several devices take turns.
    """
    known, waits = set(names), not live
    waiting: list[tuple[Row, dict[str, Value]]] = []
    for row in rows:
        known.update(row.values)
        whole = len(row.values) == len(known) and None not in row.values.values()
        if whole and waits and not waiting:  # as nearly every row is
            yield row
            continue
        filled = {k: v for k, v in row.values.items() if v is not None or k in row.lost}
        if waiting and (filled.get(time) != waiting[0][1][time] or len(waiting) == _MAX_WAITING):
            yield from (one for one, _ in waiting if waits)
            waiting = []
        at = next((i for i, (_, own) in enumerate(waiting) if _belong(own, filled, time)), None)
        if at is not None and not waits:
            waiting, waits = [], True
        elif at is not None:
            first, own = waiting.pop(at)
            values, lost = first.values | row.values | own, {**first.lost, **row.lost}
            values = holding(values, {*held_in(first.values), *held_in(row.values)})
            row, filled = row._replace(values=values, lost=lost), own | filled
        if not waits:
            yield row
        if time in filled and (len(filled) < len(known) or waiting or not waits):
            waiting.append((row, filled))
        elif waits:
            yield row
    yield from (one for one, _ in waiting if waits)


def _belong(one: dict[str, Value], other: dict[str, Value], time: str) -> bool:
    """Each has what the other lacks, and they share only equal words, such as a device's name."""
    both = one.keys() & other.keys()
    return len(both) < min(len(one), len(other)) and all(
        name == time or (isinstance(one[name], str) and one[name] == other[name]) for name in both
    )
