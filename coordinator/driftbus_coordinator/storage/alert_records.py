"""The records that say what receivers of alerts have been sent.

A restore takes the store back in time, but not the receivers. So these records are carried over
from the store that it replaces, and the coordinator then closes what the backup knows nothing of.
"""

import json
from collections.abc import Sequence
from typing import Any

from driftbus_coordinator.storage.database import Database
from driftbus_coordinator.storage.store import Store

TOLD = "told"
"""The open alerts, by the key of their condition."""
ROUTE = "route"
OUTBOX = "outbox/"
DELIVERED = "delivered/"
"""This kind and `OUTBOX` go on with a route's id."""
UNKNOWN = "unknown alerts"
"""From `since` until `time`, alerts may have opened that the store has no record of."""

Rows = Sequence[Sequence[Any]]

_WHERE = "WHERE kind IN (?, ?, ?) OR kind LIKE ? OR kind LIKE ?"
_KINDS = (TOLD, ROUTE, UNKNOWN, f"{OUTBOX}%", f"{DELIVERED}%")
_INSERT = "INSERT INTO records VALUES (?, ?, ?)"


def read(db: Database) -> Rows:
    if db.schema_version() < 2:  # Release 0.1.0 had no records, and no alerts.
        return []
    return list(db.execute(f"SELECT kind, key, record FROM records {_WHERE}", _KINDS))


def carry_over(store: Store, replaced: Rows | None, now: float) -> None:
    """Put the `replaced` store's rows into a backup's `store`. None says that they are lost."""
    with store.writing() as db:
        if replaced is None:
            ((since,),) = db.execute("SELECT max(time) FROM events")
            record = {"since": since or 0.0, "time": round(now, 3)}
            db.execute(_INSERT, (UNKNOWN, json.dumps(str(now)), json.dumps(record)))
        else:
            db.execute(f"DELETE FROM records {_WHERE}", _KINDS)
            db.executemany(_INSERT, replaced)
