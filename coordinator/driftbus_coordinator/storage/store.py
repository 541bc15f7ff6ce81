"""The coordinator's state in a database. It is the truth; the broker only holds copies."""

import contextlib
import functools
import json
import secrets
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from pydantic_core import to_jsonable_python

from driftbus_coordinator.core.effects import Effects, Event
from driftbus_coordinator.core.records import FORMER_SPECS, R, Table, table_of
from driftbus_coordinator.core.settings import CoordinatorSettings
from driftbus_coordinator.core.state import FIGURES, Cluster, DeviceRecord, FleetState
from driftbus_coordinator.storage import days, engines, schema, spec_change
from driftbus_coordinator.storage.database import Database, explaining, marks
from driftbus_coordinator.storage.sqlite import FILE_NAME, Sqlite
from driftbus_shared import codec
from driftbus_shared.errors import UserError
from driftbus_shared.member_state import MemberState
from driftbus_shared.model import Model
from driftbus_shared.spec import FleetSpec

__all__ = ["FILE_NAME", "HistoryRow", "Store", "new_epoch", "open_store"]

AGGREGATION_BYTES = 256 * 2**20
"""An `aggregation` event names every member, so these are kept by size as well as by number."""

_to_json = json.JSONEncoder(default=to_jsonable_python).encode
_CLUSTER = "id, version, moments, loss, samples, rounds, used"
"""`moments` is left empty. Release 0.2.0 used it, and older SQLite cannot drop a column."""
_DEVICE = "name, boot, stream, cluster, moved, founded, reports, spent, online, heard, figures"
_THIN_OUT = """
DELETE FROM events WHERE id IN (SELECT id FROM (
    SELECT id, sum(size) OVER (ORDER BY id DESC) AS bytes
    FROM (SELECT id, length(event) AS size FROM events WHERE type = 'aggregation') AS sizes
) AS sums WHERE bytes > ?)
"""


def new_epoch() -> int:
    return 1 + secrets.randbelow(2**32 - 1)


class HistoryRow(NamedTuple):
    """`loss` is what members reported for the version, which they do in the round after it."""

    cluster: int
    version: int
    time: float
    origin: str
    devices: int
    samples: int
    loss: float | None


class Store:
    """A path is an SQLite file, and with None the store lives in memory.

    Opening brings the schema up to `version`. To read a store that may be in use, see `open_store`.
    """

    def __init__(self, db: Database | Path | None, version: int = schema.VERSION) -> None:
        self.db: Database = Sqlite(db) if db is None or isinstance(db, Path) else db
        self._thin_out_in = 0
        self._restored = 0
        """The id of the latest `restored` event."""
        self._target = ""
        with explaining(self.db):
            schema.upgrade(self.db, version)

    def close(self) -> None:
        self.db.close()

    # Reading

    def spec(self) -> FleetSpec | None:
        """The spec that the coordinator last ran with."""
        with explaining(self.db):
            return spec_change.stored_spec(self.db)

    def has_had_clusters(self) -> bool:
        with explaining(self.db):
            return bool(list(self.db.execute("SELECT 1 FROM fleet WHERE next_cluster > 1")))

    def last_time(self) -> float | None:
        """When a coordinator last ran on this store, by the clock that it had then."""
        times = [event["time"] for event in self.events(but=["restored"], last=1)]
        with explaining(self.db):
            heard = [
                time for (time,) in self.db.execute("SELECT heard FROM devices WHERE online = 1")
            ]
        return max(times + heard, default=None)

    def former_specs(self) -> list[FleetSpec]:
        """Those that the models have been converted from."""
        with explaining(self.db):
            return list(map(FleetSpec.model_validate, self.records(FORMER_SPECS).values()))

    def load(self, spec: FleetSpec, new_epoch: int) -> FleetState:
        """The stored state, converted to `spec` if need be. An empty store starts `new_epoch`."""
        with explaining(self.db):
            old, self._target = spec_change.to_convert_from(self.db, spec), spec.data.target
            with self.writing() as db:
                db.execute(
                    "INSERT INTO fleet VALUES (1, ?, ?, 0, 1, 1, '[]') "
                    "ON CONFLICT (id) DO UPDATE SET spec = excluded.spec",
                    (spec.model_dump_json(), new_epoch),
                )
                if old:
                    spec_change.convert(db, old, spec)
                state = self._read_state()
                self._write_records(state, spec_change.remember(state, old, spec))
            self._restored = max((e["id"] for e in self.events(types=["restored"])), default=0)
            return state

    def _read_state(self) -> FleetState:
        db = self.db
        ((epoch, serial, next_cluster, next_event, merged),) = db.execute(
            "SELECT epoch, serial, next_cluster, next_event, merged FROM fleet"
        )
        state = FleetState(epoch, serial, next_cluster, next_event, dict(json.loads(merged)))
        for id, version, _, *rest in sorted(db.execute(f"SELECT {_CLUSTER} FROM clusters")):
            state.clusters[id] = Cluster(id, version, self.model(id, version), *rest)
        for device in map(_device, sorted(db.execute(f"SELECT {_DEVICE} FROM devices"))):
            state.devices[device.name] = device
            if device.cluster is not None:
                state.clusters[device.cluster].members.add(device.name)
        for (kind,) in sorted(db.execute("SELECT DISTINCT kind FROM records")):
            state.records[kind] = self.records(table_of(kind))
        return state

    def history(self, cluster: int | None = None) -> list[HistoryRow]:
        query = f"SELECT {', '.join(HistoryRow._fields)} FROM versions ORDER BY cluster, version"
        with explaining(self.db):
            return [HistoryRow(*row) for row in self.db.execute(query) if cluster in (None, row[0])]

    def find(self, cluster: int, version: int | None = None) -> HistoryRow:
        """A stored version, by default the newest. The error says what there is instead."""
        rows = self.history()
        kept = {row.version: row for row in rows if row.cluster == cluster}
        if not kept:
            self.require_target()
            live = ", ".join(map(str, sorted({row.cluster for row in rows}))) or "none"
            raise UserError(f"there is no cluster {cluster}. Live clusters: {live}")
        if version is not None and version not in kept:
            raise UserError(
                f"cluster {cluster} has no version {version}. Kept: {min(kept)} to {max(kept)}"
            )
        return kept[max(kept) if version is None else version]

    def require_target(self) -> None:
        if (spec := self.spec()) and not spec.data.target:
            raise UserError(
                f"the fleet {spec.fleet} has no data.target: it only monitors, and has no clusters "
                "or models"
            )

    def model(self, cluster: int, version: int) -> Model:
        query = "SELECT model FROM versions WHERE cluster = ? AND version = ?"
        with explaining(self.db):
            ((blob,),) = self.db.execute(query, (cluster, version))
            return codec.from_blob(blob, Model)

    def records(self, table: Table[R]) -> dict[str, R]:
        """In the order of their keys."""
        with explaining(self.db):
            rows = self.db.execute("SELECT key, record FROM records WHERE kind = ?", (table.kind,))
            found = sorted((json.loads(key), text) for key, text in rows)
            return {key: table.from_json(json.loads(text)) for key, text in found}

    def events(
        self,
        after: int = 0,
        *,
        types: Collection[str] = (),
        but: Collection[str] = (),
        since: float | None = None,
        until: float | None = None,
        first: int | None = None,
        last: int | None = None,
    ) -> list[Event]:
        """The events with an id above `after` that pass every filter, oldest first.

        `but` are types to leave out, and `since` and `until` bound an event's `time`. With `first`
        or `last`, only that many of the oldest or newest are returned.
        """
        conditions: dict[str, Collection[object]] = {
            "id > ?": [after],
            f"type IN ({marks(types)})": types,
            f"type NOT IN ({marks(but)})": but,
            "time >= ?": [] if since is None else [since],
            "time <= ?": [] if until is None else [until],
        }
        where = " AND ".join(condition for condition, values in conditions.items() if values)
        order, limit = ("ASC", first) if last is None else ("DESC", last)
        query = f"SELECT id, event FROM events WHERE {where} ORDER BY id {order}"
        values = [value for values in conditions.values() for value in values]
        if limit is not None:
            query, values = f"{query} LIMIT ?", [*values, max(limit, 0)]
        with explaining(self.db):
            return [json.loads(text) for _, text in sorted(self.db.execute(query, values))]

    # Writing

    @contextlib.contextmanager
    def writing(self) -> Iterator[Database]:
        """One transaction."""
        with explaining(self.db, contents=False), self.db.transaction():
            yield self.db

    def commit(self, state: FleetState, effects: Effects, keep: CoordinatorSettings) -> None:
        """Write all that `effects` names in one transaction, and drop what is past retention."""
        merged = json.dumps([*state.merged.items()])
        with self.writing() as db:
            db.execute(
                "UPDATE fleet SET serial = ?, next_cluster = ?, next_event = ?, merged = ?",
                (state.serial, state.next_cluster, state.next_event, merged),
            )
            db.executemany(
                "INSERT INTO versions VALUES (?, ?, ?, ?, ?, ?, NULL, ?)",
                [(*version[:-1], codec.to_blob(version.model)) for version in effects.versions],
            )
            db.executemany(
                "UPDATE versions SET loss = ? WHERE cluster = ? AND version = ?",
                [(loss, cluster, version) for cluster, version, loss in effects.losses],
            )
            for id in effects.clusters:
                self._write_cluster(id, state.clusters.get(id), keep.keep_versions)
            db.executemany(
                _upsert("devices", _DEVICE),
                [_device_row(state.devices[n]) for n in effects.devices if n in state.devices],
            )
            db.executemany(
                "DELETE FROM devices WHERE name = ?",
                [(name,) for name in effects.devices if name not in state.devices],
            )
            days.add(db, self._target, effects.days)
            self._write_records(state, effects.records)
            self._write_events(effects.events, oldest=state.next_event - keep.keep_events)

    def add_events(self, events: list[Event]) -> int:
        """Within a transaction. Returns their size."""
        rows = [(e["id"], e["type"], json.dumps(e), e["time"]) for e in events]
        self.db.executemany("INSERT INTO events VALUES (?, ?, ?, ?)", rows)
        return sum(len(row[2]) for row in rows)

    def _write_events(self, events: list[Event], oldest: int) -> None:
        self._thin_out_in -= self.add_events(events)
        if oldest > self._restored:  # A restore skips ids, so those before it seem older.
            self.db.execute("DELETE FROM events WHERE id < ?", (oldest,))
        if self._thin_out_in < 0:  # This reads them all, so it waits until an eighth more has come.
            self.db.execute(_THIN_OUT, (AGGREGATION_BYTES,))
            self._thin_out_in = AGGREGATION_BYTES // 8

    def _write_records(self, state: FleetState, changed: set[tuple[str, str]]) -> None:
        """A key is stored as JSON too, since a database's text does not take every character."""
        rows = [(kind, json.dumps(key), state.records[kind].get(key)) for kind, key in changed]
        self.db.executemany(
            _upsert("records", "kind, key, record", keys=2),
            [(kind, key, _to_json(record)) for kind, key, record in rows if record is not None],
        )
        self.db.executemany(
            "DELETE FROM records WHERE kind = ? AND key = ?",
            [(kind, key) for kind, key, record in rows if record is None],
        )

    def _write_cluster(self, id: int, cluster: Cluster | None, keep_versions: int) -> None:
        if cluster is None:
            self.db.execute("DELETE FROM clusters WHERE id = ?", (id,))
            self.db.execute("DELETE FROM versions WHERE cluster = ?", (id,))
            return
        c = cluster
        self.db.execute(
            _upsert("clusters", _CLUSTER),
            (id, c.version, b"", c.loss, c.samples, c.rounds, c.used),
        )
        self.db.execute(
            "DELETE FROM versions WHERE cluster = ? AND version <= ?",
            (id, c.version - keep_versions),
        )


@contextlib.contextmanager
def open_store(settings: CoordinatorSettings) -> Iterator[Store]:
    """The store as it is at this moment, to read while the coordinator runs or not."""
    with engines.existing(settings) as db, contextlib.closing(_reading(db)) as store:
        store.db.hold_snapshot()
        yield store


def _reading(db: Database) -> Store:
    """An older schema is left as it is, since an older release may still be serving it."""
    with explaining(db):
        if isinstance(db, Sqlite) and schema.version_of(db) < schema.VERSION:
            with contextlib.closing(db):
                db.backup(copy := Sqlite(None, db.name))
            return Store(copy)
        return Store(db, schema.version_of(db))


@functools.cache
def _upsert(table: str, columns: str, keys: int = 1) -> str:
    names = columns.split(", ")
    updates = ", ".join(f"{name} = excluded.{name}" for name in names[keys:])
    return (
        f"INSERT INTO {table} ({columns}) VALUES ({marks(names)}) "
        f"ON CONFLICT ({', '.join(names[:keys])}) DO UPDATE SET {updates}"
    )


def _device_row(d: DeviceRecord) -> tuple[object, ...]:
    standing = d.cluster, d.moved, d.founded, json.dumps(d.reports)
    figures = json.dumps({name: getattr(d, name) for name in (*FIGURES, "slow")})
    return d.name, d.boot, d.stream, *standing, d.spent, int(d.online), d.heard, figures


def _device(row: tuple[Any, ...]) -> DeviceRecord:
    values = dict(zip(_DEVICE.split(", "), row, strict=True))
    figures = json.loads(values.pop("figures"))
    values |= {"reports": json.loads(values["reports"]), "online": bool(values["online"])}
    figures["arrivals"] = tuple(map(tuple, figures.get("arrivals", ())))
    if figures.get("slow"):
        values["attendance"] = MemberState.SLOW
    return DeviceRecord(**values, **{name: figures[name] for name in FIGURES if name in figures})
