"""The store's tables, as the steps that lead from an empty database to each schema version."""

import re

from driftbus_coordinator.storage.database import Database
from driftbus_shared.errors import UserError

_STEPS = (
    """
    CREATE TABLE fleet (
        id INTEGER PRIMARY KEY CHECK (id = 1), spec TEXT NOT NULL, epoch INTEGER NOT NULL,
        serial INTEGER NOT NULL, next_cluster INTEGER NOT NULL, next_event INTEGER NOT NULL,
        merged TEXT NOT NULL
    );
    CREATE TABLE clusters (
        id INTEGER PRIMARY KEY, version INTEGER NOT NULL, moments BLOB NOT NULL, loss REAL,
        samples INTEGER NOT NULL, rounds INTEGER NOT NULL, used REAL NOT NULL
    );
    CREATE TABLE versions (
        cluster INTEGER NOT NULL, version INTEGER NOT NULL, time REAL NOT NULL,
        origin TEXT NOT NULL, devices INTEGER NOT NULL, samples INTEGER NOT NULL, loss REAL,
        model BLOB NOT NULL, PRIMARY KEY (cluster, version)
    );
    CREATE TABLE devices (
        name TEXT PRIMARY KEY, boot INTEGER, stream INTEGER, cluster INTEGER,
        moved INTEGER NOT NULL, founded INTEGER NOT NULL, reports TEXT NOT NULL,
        spent INTEGER NOT NULL, online INTEGER NOT NULL, heard REAL NOT NULL
    );
    CREATE TABLE events (id INTEGER PRIMARY KEY, type TEXT NOT NULL, event TEXT NOT NULL)
    """,
    """
    CREATE TABLE records (
        kind TEXT NOT NULL, key TEXT NOT NULL, record TEXT NOT NULL, PRIMARY KEY (kind, key)
    );
    ALTER TABLE devices ADD COLUMN figures TEXT NOT NULL DEFAULT '{}';
    ALTER TABLE events ADD COLUMN time REAL;
    CREATE INDEX events_by_type ON events (type, id)
    """,
    """
    CREATE TABLE days (
        day INTEGER NOT NULL, device TEXT NOT NULL, target TEXT NOT NULL, labels INTEGER NOT NULL,
        loss REAL NOT NULL, baseline REAL NOT NULL, PRIMARY KEY (day, device, target)
    );
    CREATE INDEX days_of_fleet ON days (day) WHERE device = ''
    """,
)
_FILL_EVENTS = "UPDATE events SET time = json_extract(event, '$.time') WHERE json_valid(event)"

VERSION = len(_STEPS)


def tables(db: Database) -> list[str]:
    """Those that its version has."""
    return re.findall(r"CREATE TABLE (\w+)", "".join(_STEPS[: version_of(db)]))


def version_of(db: Database) -> int:
    if (version := db.schema_version()) > VERSION:
        raise UserError(
            f"{db.name} has schema version {version}, and this release reads up to {VERSION}. "
            "Upgrade Driftbus."
        )
    return version


def upgrade(db: Database, to: int = VERSION) -> None:
    """Make the tables, or bring them up to date. Being one transaction, it is never half done."""
    if (found := version_of(db)) >= to:
        return
    with db.transaction():
        db.alter(";".join(_STEPS[found:to]).split(";"), to)
        if found == 1:  # Only SQLite ever had this version.
            db.execute(_FILL_EVENTS)
