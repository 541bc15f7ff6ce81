"""Opening the database that the settings name. psycopg is imported only if it is needed."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

from pydantic import SecretStr

from driftbus_coordinator.core.settings import CoordinatorSettings
from driftbus_coordinator.storage import schema
from driftbus_coordinator.storage.database import Database, explaining
from driftbus_coordinator.storage.sqlite import Sqlite
from driftbus_shared.errors import UserError

if TYPE_CHECKING:
    from driftbus_coordinator.storage.postgres import Postgres


def connect_postgres(url: SecretStr, *, writing: bool) -> "Postgres":
    try:
        from driftbus_coordinator.storage.postgres import Postgres
    except ImportError:
        raise UserError(
            "coordinator.store needs psycopg: pip install 'driftbus[postgres]'"
        ) from None
    return Postgres(url.get_secret_value(), writing=writing)


@contextlib.contextmanager
def existing(settings: CoordinatorSettings) -> Iterator[Database]:
    """A database that has been served, without its lock: only to be read."""
    url = settings.store
    db: Database = (
        Sqlite.existing(settings.state_dir) if url is None else connect_postgres(url, writing=False)
    )
    with contextlib.closing(db):
        with explaining(db):
            if not schema.version_of(db):
                raise UserError(
                    f"there is no store in {db.name}: `driftbus serve` has not run there"
                )
        yield db
