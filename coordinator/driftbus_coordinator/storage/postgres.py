"""The store in PostgreSQL, which several coordinators may share. One at a time leads.

The leader holds an advisory lock on the one connection that it writes through, and never opens
another. The server ends that session when its process dies or falls silent. So the same act frees
the lock for a standby and leaves the old leader with no way to write.

A pooler such as PgBouncer lends a session to another client whenever it is outside a transaction,
and the lock would go with it. So the leader is never outside one: each commit begins the next.
The pooler ends a session whose client leaves in that state, which frees the lock.
"""

import contextlib
import itertools
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus

from driftbus_coordinator.storage.database import Disconnected, Unreachable
from driftbus_shared.errors import DriftbusError, UserError

SILENCE = 10.0
"""Seconds without a word after which either side gives the other up."""

_LOCK = 0x44424653
"""With the schema's id, the advisory lock's key. Each schema can hold a fleet."""
_OLDEST_SERVER = 14
_ROWS_AT_ONCE = 256
_TYPES = {"INTEGER": "BIGINT", "REAL": "DOUBLE PRECISION", "BLOB": "BYTEA"}
_TIMEOUTS = ("idle_session_timeout", "idle_in_transaction_session_timeout", "tcp_user_timeout")
_WHERE = """
SELECT oid::int, format('%s.%s of the PostgreSQL server started at Unix time %s',
    current_database(), nspname, extract(epoch FROM pg_postmaster_start_time()))
FROM pg_namespace WHERE nspname = current_schema()
"""
_SYNC = """
SELECT set_config('synchronous_commit', 'on', false)
WHERE current_setting('synchronous_commit') = 'off'
"""


class Postgres:
    """Each statement travels as one message, with its values bound here.

    Between the messages of a longer exchange, the server's timeouts would not run. If the URL names
    several servers, `writing` passes over the replicas among them.
    """

    failures: tuple[type[Exception], ...] = (psycopg.Error,)
    afresh = "naming an empty database in coordinator.store"
    spans_hosts = True

    def __init__(self, url: str, *, writing: bool = True) -> None:
        given: dict[str, Any] = _parse(url)
        given |= {"target_session_attrs": "read-write"} if writing else {}
        self._keeps_session = self._in_transaction = False
        self.name = _without_password(given)
        self._used = time.monotonic()
        usual: dict[str, Any] = {
            "application_name": "driftbus",
            "connect_timeout": round(SILENCE),
            "tcp_user_timeout": round(1000 * SILENCE),
            "keepalives_idle": 1,
            "keepalives_interval": 1,
        }
        try:
            self._connection = psycopg.connect(
                **usual | given, autocommit=True, cursor_factory=psycopg.ClientCursor
            )
        except psycopg.Error as error:
            raise Unreachable(
                f"coordinator.store: cannot connect to {self.name}: {_words(error)}"
            ) from None
        with contextlib.ExitStack() as unless_usable:
            unless_usable.callback(self.close)
            self._schema_id, self.place = self._find_place()
            unless_usable.pop_all()

    def _find_place(self) -> tuple[int, str]:
        if self._connection.info.server_version < 10_000 * _OLDEST_SERVER:
            raise UserError(f"{self.name} must be PostgreSQL {_OLDEST_SERVER} or later")
        try:
            ((schema_id, place),) = self.execute(_WHERE)
        except psycopg.Error as error:
            raise self.explain(error) from None
        except ValueError:
            raise UserError(f"{self.name} has no schema of its search_path to use") from None
        return schema_id, place

    def take_lock(self, *, expiring: bool) -> bool:
        """With `expiring`, it is lost unless `confirm_lock` is called often."""
        self.execute("BEGIN")
        self._keeps_session = True
        self.execute(_SYNC)
        for timeout in _TIMEOUTS if expiring else ():
            self.execute(f"SET {timeout} = {round(1000 * SILENCE)}")
        ((taken,),) = self.execute("SELECT pg_try_advisory_lock(?, ?)", (_LOCK, self._schema_id))
        return bool(taken)

    def confirm_lock(self) -> None:
        if time.monotonic() - self._used > SILENCE / 20:
            self.execute("SELECT 1")

    def execute(self, statement: str, values: Sequence[Any] = (), /) -> Iterable[Any]:
        started = time.monotonic()
        with self._committing():
            cursor = self._connection.execute(statement.replace("?", "%s"), values or None)
        self._used = started
        return cursor

    def executemany(self, statement: str, rows: Iterable[Sequence[Any]], /) -> None:
        cursor = psycopg.ClientCursor(self._connection)
        bound = (cursor.mogrify(statement.replace("?", "%s"), row) for row in rows)
        with self._committing():
            while batch := ";".join(itertools.islice(bound, _ROWS_AT_ONCE)):
                cursor.execute(batch)

    def transaction(self) -> contextlib.AbstractContextManager[object]:
        outermost = self._keeps_session and not self._in_transaction
        return self._committing() if outermost else self._connection.transaction()

    @contextlib.contextmanager
    def _committing(self) -> Iterator[None]:
        """In a session that is kept, commit at the end, unless a transaction around this will."""
        if self._in_transaction or not self._keeps_session:
            yield
            return
        self._in_transaction = True
        try:
            yield
        except BaseException:
            with contextlib.suppress(psycopg.Error):
                self._connection.execute("ROLLBACK AND CHAIN")
            raise
        else:
            self._connection.execute("COMMIT AND CHAIN")
        finally:
            self._in_transaction = False
            if self._connection.info.transaction_status != TransactionStatus.INTRANS:
                self.close()  # A commit that fails begins no transaction, so the lock is not safe.

    def hold_snapshot(self) -> None:
        self.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")

    def schema_version(self) -> int:
        query = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
        tables = {name for (name,) in self.execute(query)}
        if "driftbus" in tables:
            ((version,),) = self.execute("SELECT version FROM driftbus")
            return int(version)
        if tables:
            raise UserError(
                f"{self.name} has tables, but is not a Driftbus store. Name an empty database, "
                "or an empty schema with ?options=-csearch_path%3DNAME"
            )
        return 0

    def alter(self, statements: Iterable[str], version: int) -> None:
        for statement in statements:
            self.execute(re.sub("|".join(_TYPES), lambda found: _TYPES[found[0]], statement))
        self.execute("DROP TABLE IF EXISTS driftbus")
        self.execute("CREATE TABLE driftbus AS SELECT ? AS version", (version,))

    def explain(self, error: Exception) -> DriftbusError:
        if self._connection.closed:
            return Disconnected(
                f"lost the connection to the store {self.name}, and with it any lead: "
                f"{_words(error)}. Nothing that was published is lost"
            )
        if isinstance(error, psycopg.Error):
            mendable = isinstance(error, psycopg.ProgrammingError | psycopg.DataError)
            kind = UserError if mendable else DriftbusError
            return kind(f"cannot use the store {self.name}: {_words(error)}")
        return UserError(
            f"the store {self.name} is damaged: {error}. Bring back a backup with "
            f"`driftbus restore`, or start afresh by {self.afresh}"
        )

    def close(self) -> None:
        self._connection.close()


def _parse(url: str) -> dict[str, Any]:
    """No part of a wrong URL is repeated, since any part may be the password."""
    with contextlib.suppress(psycopg.Error, UnicodeError):
        given = conninfo_to_dict(url)
        host, port, database = (str(given.get(key, "")) for key in ("host", "port", "dbname"))
        is_url = url.startswith(("postgresql://", "postgres://"))
        if is_url and "@" not in host + database and re.fullmatch("[0-9,]*", port):
            return given
    raise UserError(
        "coordinator.store: expected postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with only "
        "libpq's parameters after a ?. In a password, write @ as %40, / as %2F and % as %25"
    )


def _without_password(given: dict[str, Any]) -> str:
    user = f"{given['user']}@" if "user" in given else ""
    port = f":{given['port']}" if "port" in given else ""
    return f"postgresql://{user}{given.get('host', '')}{port}/{given.get('dbname', '')}"


def _words(error: Exception) -> str:
    """The cause, without the lines that quote a statement or guess."""
    return " ".join(str(error).partition("\n")[0].split())
