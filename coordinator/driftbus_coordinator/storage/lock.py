"""One coordinator per store. The system or the database frees the lock however its holder ends."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from driftbus_coordinator.core.settings import CoordinatorSettings
from driftbus_coordinator.storage.database import Database, explaining
from driftbus_coordinator.storage.engines import connect_postgres
from driftbus_coordinator.storage.sqlite import FILE_NAME as STORE_NAME
from driftbus_coordinator.storage.sqlite import Sqlite
from driftbus_shared.errors import UserError
from driftbus_shared.files import locked

FILE_NAME = "coordinator.lock"


class Held(UserError):
    """Another coordinator has the lock."""

    def __init__(self, store: Path | str, advice: str) -> None:
        super().__init__(f"a coordinator is already running on {store}. {advice}")
        self.store = store


@contextlib.contextmanager
def exclusive(state_dir: Path, advice: str) -> Iterator[None]:
    """Hold the state directory, which is made if need be. `advice` ends the refusal."""
    with contextlib.ExitStack() as held:
        with _using(state_dir):
            (state_dir / FILE_NAME).touch(0o600)
            try:
                held.enter_context(locked(state_dir / FILE_NAME))
            except BlockingIOError:
                raise Held(state_dir, advice) from None
        yield


@contextlib.contextmanager
def leading(settings: CoordinatorSettings, advice: str, *, serving: bool) -> Iterator[Database]:
    """The database, under its lock. One that is `serving` must keep confirming that lock."""
    if settings.store is None:
        with (
            exclusive(settings.state_dir, advice),
            contextlib.closing(Sqlite(settings.state_dir / STORE_NAME)) as file,
        ):
            yield file
        return
    with contextlib.closing(connect_postgres(settings.store, writing=True)) as db:
        with _using(settings.state_dir), explaining(db):
            if not db.take_lock(expiring=serving):
                raise Held(db.name, advice)
        yield db


@contextlib.contextmanager
def _using(state_dir: Path) -> Iterator[None]:
    try:
        state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise UserError(f"cannot use state_dir {state_dir}: {error.strerror}") from None
