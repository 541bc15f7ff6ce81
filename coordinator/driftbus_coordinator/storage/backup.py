"""Copying the store while it is in use, and putting a copy back."""

import contextlib
import itertools
import secrets
import shutil
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from driftbus_coordinator.core.settings import CoordinatorSettings
from driftbus_coordinator.storage import carried_records, days, engines, lock, schema
from driftbus_coordinator.storage.database import Database, explaining, marks
from driftbus_coordinator.storage.spec_change import stored_spec, to_convert_from
from driftbus_coordinator.storage.sqlite import FILE_NAME, Sqlite
from driftbus_coordinator.storage.store import Store, new_epoch
from driftbus_shared.errors import DriftbusError, UserError
from driftbus_shared.files import sync
from driftbus_shared.spec import FleetSpec

UNKNOWN_IDS = 1000
"""Cluster ids skipped when there is no readable store to say which were handed out."""

_JOURNALS = ("-wal", "-shm", "-journal")
_ADVICE = "Stop it, and any standby, before you restore"


class Counters(NamedTuple):
    """What a store has handed out."""

    epoch: int
    serial: int
    next_cluster: int
    next_event: int


class _Replaced(NamedTuple):
    """What a restore keeps of the store that it replaces."""

    counters: Counters
    records: carried_records.Rows

    @classmethod
    def of(cls, db: Database) -> "_Replaced":
        return cls(counters(db), carried_records.read(db))


class Restored(NamedTuple):
    """`kept` is where the replaced store went, if there was one."""

    clusters: int
    next_cluster: int
    kept: Path | None


def back_up(settings: CoordinatorSettings, target: Path, overwrite: bool = False) -> int:
    """Write one consistent SQLite file, and return how many clusters it holds."""
    own = {(settings.state_dir / f"{FILE_NAME}{ending}").resolve() for ending in ("", *_JOURNALS)}
    if target.resolve() in own:
        raise UserError(f"{target} is the store itself")
    if target.is_dir() or (target.exists() and not overwrite):
        raise UserError(f"{target} exists. Name a new file, or replace a file with --overwrite")
    with engines.existing(settings) as db:
        if not isinstance(db, Sqlite):
            db.hold_snapshot()
        return _copy_out(db, target)


def keep_copy(db: Database, state_dir: Path, stem: str) -> Path:
    """A backup under a new name in the state directory. The caller holds the lock."""
    _copy_out(db, kept := _new_name(state_dir, stem))
    return kept


def restore(source: Path, settings: CoordinatorSettings, spec: FleetSpec) -> Restored:
    """Make the backup the store. Until that is known to work, nothing is changed."""
    if not source.is_file():
        raise UserError(f"there is no file {source}")
    path = settings.state_dir / FILE_NAME
    if settings.store is None:
        with lock.exclusive(settings.state_dir, _ADVICE), _draft(path) as draft:
            done = _prepare(source, draft, spec, _read_replaced(path))
            kept = _set_aside(path)
            _put(draft, path)
        return done._replace(kept=kept)
    with lock.leading(settings, _ADVICE, serving=False) as db, _draft(path) as draft:
        with explaining(db):
            served = schema.version_of(db) and stored_spec(db)
            done = _prepare(source, draft, spec, _Replaced.of(db) if served else None)
        kept = keep_copy(db, settings.state_dir, "replaced") if served else None
        with contextlib.closing(Sqlite(draft)) as prepared:
            _copy_tables(prepared, db)
    return done._replace(kept=kept)


def counters(db: Database) -> Counters:
    (row,) = db.execute("SELECT epoch, serial, next_cluster, next_event FROM fleet")
    return Counters(*row)


def renew(store: Store, replaced: Counters | None, epoch: int, now: float) -> int:
    """Start a new epoch, in which every device must say hello and choose a cluster again.

    Returns the next cluster id, which lies beyond all that the replaced store handed out.

    An event's id is also a finding's number. Only a later state of the backup's own epoch can say
    how many were used. Without one they go on from the time in milliseconds, which outruns any
    fleet, and needs no record of earlier restores.
    """
    own = counters(store.db)
    known = replaced and replaced.epoch == own.epoch and replaced.next_event >= own.next_event
    replaced = replaced or own._replace(next_cluster=own.next_cluster + UNKNOWN_IDS)
    _, serial, next_cluster, event_id = map(max, own, replaced)
    event_id = event_id if known else max(event_id, int(1000 * now))
    event = {"type": "restored", "epoch": epoch, "id": event_id, "time": round(now, 3)}
    with store.writing() as db:
        db.execute(
            "UPDATE fleet SET epoch = ?, serial = ?, next_cluster = ?, next_event = ?",
            (epoch, serial, next_cluster, event_id + 1),
        )
        db.execute("UPDATE devices SET boot = NULL, cluster = NULL, online = 0, heard = ?", (now,))
        store.add_events([event])
    return int(next_cluster)


def _prepare(source: Path, draft: Path, spec: FleetSpec, replaced: _Replaced | None) -> Restored:
    """Its models stay under their own spec, for `serve` to migrate."""
    _copy_in(source, draft)
    with contextlib.closing(Sqlite(draft, name=source)) as db:
        store = Store(db)
        if (stored := store.spec()) is None or stored.fleet != spec.fleet:
            raise UserError(f"{source} is not a backup of the fleet {spec.fleet}")
        clusters = len(store.load(stored, new_epoch()).clusters)
        to_convert_from(db, spec)
        handed_out, records = replaced or (None, None)
        carried_records.carry_over(store, records, time.time())
        return Restored(clusters, renew(store, handed_out, new_epoch(), time.time()), None)


def _copy_out(db: Database, target: Path) -> int:
    with _draft(target) as draft:
        try:
            if isinstance(db, Sqlite):  # This keeps an older schema, for the release that wrote it.
                db.execute("VACUUM INTO ?", (str(draft),))
            with contextlib.closing(Sqlite(draft, name=target)) as copy:
                if not isinstance(db, Sqlite):
                    _copy_tables(db, copy)
                    copy.execute("PRAGMA journal_mode = DELETE")
                ((clusters,),) = copy.execute("SELECT count(*) FROM clusters")
        except db.failures + Sqlite.failures as error:
            raise DriftbusError(f"cannot copy {db.name} to {target}: {error}") from None
        _put(draft, target)
    return int(clusters)


def _copy_tables(source: Database, target: Database) -> None:
    """Replace all that `target` holds, in one transaction. An older schema stays as it is."""
    with Store(target, schema.version_of(source)).writing():
        for table in schema.tables(source):
            target.execute(f"DELETE FROM {table}")
            whole = f"SELECT * FROM {table}"
            rows = iter(
                days.read(source, devices=True) if table == "days" else source.execute(whole)
            )
            if first := next(rows, None):
                insert = f"INSERT INTO {table} VALUES ({marks(first)})"
                target.executemany(insert, itertools.chain([first], rows))


def _copy_in(source: Path, draft: Path) -> None:
    """The source is only read. It may be a store that was set aside, with its journal."""
    for ending in ("", "-wal"):
        if Path(f"{source}{ending}").is_file():
            shutil.copyfile(f"{source}{ending}", f"{draft}{ending}")
    try:
        with contextlib.closing(sqlite3.connect(draft)) as db:
            (verdict,) = db.execute("PRAGMA integrity_check(1)").fetchone()
    except sqlite3.Error as error:
        verdict = str(error)
    if verdict != "ok":
        raise UserError(f"{source} is damaged, or not a backup: {' '.join(verdict.split())}")


def _read_replaced(path: Path) -> _Replaced | None:
    if not path.exists():
        return None
    try:
        with contextlib.closing(Sqlite(path)) as db:
            return _Replaced.of(db)
    except (sqlite3.Error, DriftbusError, ValueError):
        return None


def _set_aside(path: Path) -> Path | None:
    """The store stays in place until the new one is renamed over it, so there always is one."""
    kept = None
    if path.exists():
        kept = _new_name(path.parent, "replaced")
        with _draft(kept) as draft:
            shutil.copyfile(path, draft)
            _put(draft, kept)
    for ending in _JOURNALS:  # SQLite would apply them to the new store.
        journal = Path(f"{path}{ending}")
        if kept and journal.exists():
            journal.replace(f"{kept}{ending}")
        journal.unlink(missing_ok=True)
    return kept


def _new_name(state_dir: Path, stem: str) -> Path:
    return state_dir / f"{stem}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(4)}.sqlite"


@contextlib.contextmanager
def _draft(target: Path) -> Iterator[Path]:
    """A name on the same file system as `target`, gone afterwards together with its journals."""
    try:
        folder = tempfile.TemporaryDirectory(prefix=".draft-", dir=target.parent)
    except OSError as error:
        raise UserError(f"cannot write in {target.absolute().parent}: {error.strerror}") from None
    with folder:
        yield Path(folder.name, FILE_NAME)


def _put(draft: Path, target: Path) -> None:
    draft.chmod(0o600)
    sync(draft)
    draft.replace(target)
    sync(target.parent)
