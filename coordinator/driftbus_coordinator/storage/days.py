"""Each device's and the fleet's error by day. They stay in the database, and are read in part."""

from collections.abc import Iterator, Sequence

from driftbus_coordinator.core.effects import DayError
from driftbus_coordinator.storage import schema
from driftbus_coordinator.storage.database import Database, explaining, marks

KEPT = 366
"""Days that have figures. They are counted, not dated, so that a wrong clock removes none."""
FLEET = ""
"""In place of a device's name."""

_ADD = """
INSERT INTO days VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (day, device, target) DO UPDATE SET
labels = days.labels + excluded.labels, loss = days.loss + excluded.loss,
baseline = days.baseline + excluded.baseline
"""
_DAYS = "SELECT DISTINCT day FROM days WHERE device = '' ORDER BY day"


def add(db: Database, target: str, errors: Sequence[DayError]) -> None:
    """Within a transaction."""
    if errors:
        rows = [(e.day, name, target, *e[2:]) for e in errors for name in (e.device, FLEET)]
        db.executemany(_ADD, rows)
        db.executemany("DELETE FROM days WHERE day = ?", list(db.execute(_DAYS))[:-KEPT])


def totals(
    db: Database, target: str, days: range, device: str | None
) -> dict[str, tuple[int, float, float]]:
    """The labels, and the means of both losses. With no `device`, for each one and the fleet."""
    only = [] if device is None else [device]
    query = (
        "SELECT device, sum(labels), sum(loss), sum(baseline) FROM days WHERE target = ? "
        f"AND day IN ({marks(days)}){' AND device = ?' * len(only)} GROUP BY device"
    )
    with explaining(db):
        rows = db.execute(query, (target, *days, *only))
        return {name: (int(n), loss / int(n), base / int(n)) for name, n, loss, base in rows}


def read(db: Database, *, devices: bool) -> Iterator[tuple[int, str, str, int, float, float]]:
    """The table's rows, oldest first, with one day in memory at a time."""
    query = "SELECT * FROM days WHERE day = ?" + ("" if devices else " AND device = ''")
    if "days" in schema.tables(db):
        for day in list(db.execute(_DAYS)):
            yield from sorted(db.execute(query, day))
