"""The records that a restore takes over from the store that it replaces.

A restore takes the store back in time, but neither the receivers of alerts, nor what the operator
has found out. So what has been sent and the verdicts are carried over. The coordinator then closes
the alerts that the backup knows nothing of, and the findings that have been judged since.
"""

import json
import logging
from collections.abc import Sequence
from typing import Any

from driftbus_coordinator.core.records import (
    ALERT_GAPS,
    DELIVERED,
    OPEN_ALERTS,
    OPEN_FINDINGS,
    OUTBOX,
    ROUTES,
    UNDONE_VERDICTS,
    VERDICTS,
    AlertGap,
)
from driftbus_coordinator.storage.database import Database, marks
from driftbus_coordinator.storage.store import Store

Rows = Sequence[Sequence[Any]]

log = logging.getLogger(__name__)

_TABLES = (OPEN_ALERTS, ROUTES, ALERT_GAPS, VERDICTS, UNDONE_VERDICTS)
_WHERE = f"WHERE kind IN ({marks(_TABLES)}) OR kind LIKE ? OR kind LIKE ?"
_KINDS = (*(table.kind for table in _TABLES), f"{OUTBOX.kind}/%", f"{DELIVERED.kind}/%")
_INSERT = "INSERT INTO records VALUES (?, ?, ?)"
_IDENTITY = ("finding", "device", "kind", "column", "since_index")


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
            alerts = [
                row for row in replaced if row[0] not in (VERDICTS.kind, UNDONE_VERDICTS.kind)
            ]
            verdicts = _verdicts_of_both(store, replaced)
            db.execute(f"DELETE FROM records {_WHERE}", _KINDS)
            db.executemany(_INSERT, [*alerts, *verdicts])


def _verdicts_of_both(store: Store, replaced: Rows) -> Rows:
    """The replaced store may be newer than the backup, older, or one that was started afresh."""
    rows = [*read(store.db), *replaced]
    undone = {key: text for kind, key, text in rows if kind == UNDONE_VERDICTS.kind}
    opened, standing = store.records(OPEN_FINDINGS), dict[str, Any]()
    for key, record in (
        (key, json.loads(text)) for kind, key, text in rows if kind == VERDICTS.kind
    ):
        event, number = record["event"], record["event"]["finding"]
        known = [e for e in store.events(number - 1, first=1) if e["id"] == number]
        known += [dict(opened.get(str(number), event)), standing.get(key, record)["event"]]
        if any(one.get(field) != event[field] for one in known for field in _IDENTITY):
            log.warning(
                "left out the verdict on finding %d: it is not the backup's finding", number
            )
        elif json.dumps(str(record["id"])) not in undone:
            standing[key] = max(record, standing.get(key, record), key=lambda one: one["order"])
    return [
        *((UNDONE_VERDICTS.kind, key, text) for key, text in undone.items()),
        *((VERDICTS.kind, key, json.dumps(record)) for key, record in standing.items()),
    ]
