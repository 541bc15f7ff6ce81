"""Samples that wait for their labels, in SQLite. It holds their raw inputs.

Rows are written in order of their index, and keys are looked up in memory, by digest. An index on
disk would rewrite a page for each sample, and wear an SD card out. Nothing waits for the disk, so a
power cut may cost this file; a clean stop loses nothing, and a crash only what was not flushed.

A sample stays as it was written. The table `specs` has the columns and the policy that held from
each index on, and a sample of an earlier spec is converted when it is read.
"""

import contextlib
import hashlib
import logging
from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from driftbus_agent.core.agent import Agent
from driftbus_agent.serving.prediction_conversion import PredictionConversion
from driftbus_agent.serving.settings import LabelSettings
from driftbus_agent.serving.waiting import Served
from driftbus_agent.storage.state_dir import set_aside
from driftbus_agent.storage.waiting_sample import pack, unpack
from driftbus_shared import migration
from driftbus_shared.errors import UserError
from driftbus_shared.policies import POLICIES
from driftbus_shared.spec import DataSpec
from driftbus_shared.tally import Tally

if TYPE_CHECKING:
    import sqlite3

log = logging.getLogger(__name__)

FORMAT = 2
MAX_BYTES = 256 * 2**20

_BATCH = 256
_PRAGMAS = "PRAGMA synchronous = OFF; PRAGMA secure_delete = FAST; PRAGMA cache_size = -256;"
_TABLES = (
    "job (job TEXT NOT NULL)",
    "specs (since INTEGER PRIMARY KEY, data TEXT NOT NULL, policy TEXT NOT NULL)",
    "waiting (id INTEGER PRIMARY KEY, key INTEGER NOT NULL, sample BLOB NOT NULL)",
)
"""`job` is the agent's stream: the indices are of that count of samples."""


class WaitingFile:
    """Holds the last `pending + stored` indices, or as many as fit `MAX_BYTES`.

    The file is made when the first sample needs it. With no path, it is in memory. `resumed` is the
    data spec of the checkpoint that the agent started from.
    """

    def __init__(
        self,
        path: Path | None,
        settings: LabelSettings,
        agent: Agent,
        resumed: DataSpec | None = None,
    ) -> None:
        self._path, self._agent = path, agent
        self._limit = settings.pending + settings.stored
        self._failures = Tally(log, "samples that wait for a label are lost")
        self._db: sqlite3.Connection | None = None
        self._keys = self._indices = np.empty(0, np.int64)
        self._labelled = np.empty(0, bool)
        self._added: dict[int, tuple[int, int, bytes]] = {}
        self._removed: set[int] = set()
        self._end, self._largest = 0, 1
        self._specs: dict[int, PredictionConversion] = {}
        """By the index from which each holds, in order."""
        self._adopted = False
        """Whether the file has this format, this stream and `_specs`, and no sample but theirs."""
        self._kept = range(0)
        """The indices of earlier runs that still wait."""
        if path and path.exists():
            with self._guarded():
                self._resume(self._open(), resumed or agent.spec.data)
        data, policy = agent.spec.data, agent.spec.policy.name
        newest = self._specs[max(self._specs)] if self._specs else None
        if newest is None or (newest.old, newest.old_policy) != (data, policy):
            self._specs[agent.rows] = PredictionConversion(data, policy, agent.spec)
        if self._db:
            self._write({})

    @property
    def used(self) -> bool:
        return bool(self._end)

    @property
    def oldest(self) -> int | None:
        held = self._indices[self._indices >= self._first]
        return int(held.min()) if len(held) else None

    @property
    def _first(self) -> int:
        return max(self._end - min(self._limit, MAX_BYTES // self._largest), 0)

    def add(self, served: Served) -> None:
        if not self._knows(served.index):
            key, packed = _digest(served.key), pack(served)
            self._note(served.index, key, len(packed))
            self._added[served.index] = served.index, key, packed
        self._end = self._agent.rows
        if len(self._added) >= _BATCH:
            self.flush()

    def at(self, index: int) -> Served | None:
        if not self._knows(index) or self.labelled(index):
            return None
        with self._guarded():
            query = "SELECT id, key, sample FROM waiting WHERE id = ?"
            if row := self._added.get(index) or self._open().execute(query, (index,)).fetchone():
                conversion = self._specs[max(since for since in self._specs if since <= index)]
                served = unpack(row[2], conversion.old.sources)
                assert served.prediction
                usual = self._agent.membership.live.scaling.mean
                served.prediction = conversion.convert(served.prediction, usual)
                return served
        return None

    def find(self, key: Hashable) -> list[int]:
        """A tuple is a sample's values, which each spec has in an order of its own."""
        if not self._end:
            return []
        keys = {key}
        if isinstance(key, tuple) and len(self._specs) > 1:
            values = dict(zip(self._agent.spec.data.sources, key, strict=True))
            keys = {tuple(map(values.get, one.old.sources)) for one in self._specs.values()}
        found = np.concatenate([self._indices[self._keys == _digest(one)] for one in keys])
        return sorted(found[found >= self._first].tolist())

    def labelled(self, index: int) -> bool:
        return self._knows(index) and bool(self._labelled[index % self._limit])

    def remove(self, index: int) -> None:
        if not self._knows(index):
            return
        self._labelled[index % self._limit] = True
        if self._added.pop(index, None) is None:
            self._removed.add(index)
            if not len(self._removed) % _BATCH:
                self.flush()

    def flush(self) -> None:
        """Samples that cannot be written are forgotten, unless they are added again."""
        added, self._added = self._added, {}
        if (added or self._removed) and not self._write(added):
            for index in filter(self._knows, added):
                self._indices[index % self._limit] = -1
            self._removed = set(filter(self._knows, self._removed))

    def close(self) -> None:
        self.flush()
        if self._db:
            self._db.close()
            self._db = None

    def _knows(self, index: int) -> bool:
        return self._first <= index < self._end and self._indices[index % self._limit] == index

    def _note(self, index: int, key: int, size: int) -> None:
        if not self._end:
            self._keys, self._indices = np.zeros(self._limit, np.int64), np.full(self._limit, -1)
            self._labelled = np.zeros(self._limit, bool)
        slot = index % self._limit
        self._keys[slot], self._indices[slot], self._labelled[slot] = key, index, False
        self._end, self._largest = max(self._end, index + 1), max(self._largest, size)

    def _open(self) -> "sqlite3.Connection":
        import sqlite3  # An agent whose labels come promptly never needs its memory.

        if self._db is None:
            if self._path:
                self._path.touch(0o600)
            self._db = sqlite3.connect(self._path or ":memory:", check_same_thread=False)
            self._db.executescript(_PRAGMAS)
        return self._db

    def _resume(self, db: "sqlite3.Connection", resumed: DataSpec) -> None:
        """It only reads, so that a full disk costs none of them. Indices from the agent's count on
        belong to rows that its input gives again."""
        agent = self._agent
        if (version := db.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
            raise UserError(
                f"{self._path} has format {version}, and this Driftbus reads format {FORMAT}: "
                "upgrade Driftbus, or remove the file"
            )
        if not version:
            return
        for since, data, policy in self._stored_specs(db, version, resumed):
            if since >= agent.rows:
                break
            if migration.obstacles(data, agent.spec):
                self._specs.clear()
            else:
                self._specs[since] = PredictionConversion(data, policy, agent.spec)
        self._kept = range(min(self._specs, default=agent.rows), agent.rows)
        query = "SELECT id, key, length(sample) FROM waiting WHERE id >= ? AND id < ? ORDER BY id"
        for row in db.execute(query, (self._kept.start, self._kept.stop)):
            self._note(*row)
        query = "SELECT count(*) FROM waiting WHERE id < ? OR ?"
        if lost := db.execute(query, (self._kept.start, not self._specs)).fetchone()[0]:
            log.warning("%d samples of an earlier model can no longer be labelled", lost)

    def _stored_specs(
        self, db: "sqlite3.Connection", version: int, resumed: DataSpec
    ) -> list[tuple[int, DataSpec, str]]:
        """Format 1 has one spec, of which `job` has a digest after the stream."""
        spec, stream = self._agent.spec, self._agent.stream
        job = db.execute("SELECT job FROM job").fetchone()
        if version > 1:
            rows = db.execute("SELECT * FROM specs ORDER BY since") if job == (str(stream),) else ()
            return [(since, DataSpec.model_validate_json(data), name) for since, data, name in rows]
        for data in (resumed, spec.data):
            for name in (spec.policy.name, *POLICIES):
                model = data.layout, data.target, data.classes, data.horizon, name
                if job == (f"{stream}-{_digest(model)}",):
                    return [(0, data, name)]
        return []

    def _write(self, added: dict[int, tuple[int, int, bytes]]) -> bool:
        """All in one transaction. Says whether it worked."""
        with self._guarded():
            with self._open() as db:
                db.execute("BEGIN")
                if not self._adopted:
                    self._adopt(db)
                db.executemany("DELETE FROM waiting WHERE id = ?", [(id,) for id in self._removed])
                db.executemany("REPLACE INTO waiting VALUES (?, ?, ?)", added.values())
                db.execute("DELETE FROM waiting WHERE id < ?", (self._first,))
            self._adopted, self._removed = True, set()
            return True
        return False

    def _adopt(self, db: "sqlite3.Connection") -> None:
        for table in _TABLES:
            db.execute(f"CREATE TABLE IF NOT EXISTS {table}")
        db.execute(f"PRAGMA user_version = {FORMAT}")
        kept = self._kept.start, self._kept.stop
        db.execute("DELETE FROM waiting WHERE id < ? OR id >= ?", kept)
        db.execute("DELETE FROM job")
        db.execute("INSERT INTO job VALUES (?)", (str(self._agent.stream),))
        db.execute("DELETE FROM specs")
        for since, one in self._specs.items():
            row = since, one.old.model_dump_json(), one.old_policy
            db.execute("INSERT INTO specs VALUES (?, ?, ?)", row)

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        """A full disk costs the samples at hand, and a damaged file is set aside."""
        import sqlite3

        try:
            yield
        except (sqlite3.OperationalError, OSError) as error:
            self._failures.add("cannot write", f"{self._path}: {error}")
        except (sqlite3.DatabaseError, ValueError, TypeError) as error:
            if self._db:
                self._db.close()
            self._db, self._end, self._adopted = None, 0, False
            self._indices.fill(-1)
            if self._path:
                set_aside(self._path, f"is damaged ({error})")


def count_in(path: Path, stream: int) -> int:
    """How many samples `stream` has had at least, going by those that wait in the file."""
    if not path.exists():
        return 0
    import sqlite3

    query = "SELECT max(id) + 1 FROM waiting WHERE (SELECT job || '-' FROM job) LIKE ?"
    # `WaitingFile` says what is wrong with a file that cannot be read.
    with contextlib.suppress(sqlite3.Error), contextlib.closing(sqlite3.connect(path)) as db:
        return db.execute(query, (f"{stream}-%",)).fetchone()[0] or 0
    return 0


def _digest(key: object) -> int:
    digest = hashlib.blake2b(ascii(key).encode(), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)
