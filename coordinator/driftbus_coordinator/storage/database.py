"""What the store needs of a database. Statements are SQL that all of them speak, with `?`."""

from collections.abc import Iterable, Iterator, Sequence, Sized
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Protocol

from driftbus_shared.codec import BadMessage
from driftbus_shared.errors import DriftbusError, UserError

_BAD_CONTENTS = (BadMessage, ValueError, LookupError, TypeError)


class Unreachable(UserError):
    """The database is not there, or does not let this user in."""


class Disconnected(DriftbusError):
    """The database has ended the session, and whatever lock it held."""


class Database(Protocol):
    name: str
    """What messages call it. It holds no password."""
    place: str
    """Distinguishes it from any other store on this host, or with `spans_hosts` anywhere."""
    spans_hosts: bool
    afresh: str
    """How to start with an empty store, in words that follow "by"."""
    failures: tuple[type[Exception], ...]
    """What its driver raises."""

    def execute(self, statement: str, values: Sequence[Any] = ..., /) -> Iterable[Any]: ...

    def executemany(self, statement: str, rows: Iterable[Sequence[Any]], /) -> object: ...

    def transaction(self) -> AbstractContextManager[object]:
        """All that is written within is stored and synced at the end, or none of it."""

    def confirm_lock(self) -> None:
        """Show that the holder of the lock is alive. Raises if it has lost the lock."""

    def hold_snapshot(self) -> None:
        """From now on read what is there at this moment, whatever others write."""

    def schema_version(self) -> int:
        """0 if it is empty. Raises if it holds something other than a store."""

    def alter(self, statements: Iterable[str], version: int) -> None:
        """Within a transaction, change the tables and note their new version."""

    def explain(self, error: Exception) -> DriftbusError:
        """One of `failures`, or what damaged contents caused, with the way out."""

    def close(self) -> None: ...


@contextmanager
def explaining(db: Database, contents: bool = True) -> Iterator[None]:
    """Turn the driver's errors, and those of reading damaged `contents`, into the user's."""
    kinds = db.failures + (_BAD_CONTENTS if contents else ())
    try:
        yield
    except kinds as error:
        raise db.explain(error) from None


def marks(values: Sized) -> str:
    """A placeholder for each value."""
    return ", ".join("?" * len(values))
