"""The records that say what receivers of alerts have been sent.

A restore takes the store back in time, but not the receivers. So these records are carried over
from driftbus_coordinator.core.records import OPEN_ALERTS
from driftbus_coordinator.core.records import ROUTES
from driftbus_coordinator.core.records import ALERT_GAPS
from driftbus_coordinator.core.records import AlertGap
from driftbus_coordinator.core.records import OUTBOX
from driftbus_coordinator.core.records import DELIVERED
from the store that it replaces, and the coordinator then closes what the backup knows nothing of.
"""

import json
from collections.abc import Sequence
from typing import Any

from driftbus_coordinator.core.records import (
    ALERT_GAPS,
    DELIVERED,
    OPEN_ALERTS,
    OUTBOX,
    ROUTES,
    AlertGap,
)
from driftbus_coordinator.storage.database import Database
from driftbus_coordinator.storage.store import Store

Rows = Sequence[Sequence[Any]]

_WHERE = "WHERE kind IN (?, ?, ?) OR kind LIKE ? OR kind LIKE ?"
_KINDS = (OPEN_ALERTS.kind, ROUTES.kind, ALERT_GAPS.kind, f"{OUTBOX.kind}/%", f"{DELIVERED.kind}/%")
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
            record = AlertGap(since=since or 0.0, time=round(now, 3))
            db.execute(_INSERT, (ALERT_GAPS.kind, json.dumps(str(now)), json.dumps(record)))
        else:
            db.execute(f"DELETE FROM records {_WHERE}", _KINDS)
            db.executemany(_INSERT, replaced)
