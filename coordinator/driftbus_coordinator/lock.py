"""One coordinator per store. The system releases the lock however its holder ends."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

from driftbus_shared.errors import UserError

FILE_NAME = "coordinator.lock"


@contextlib.contextmanager
def exclusive(state_dir: Path, advice: str) -> Iterator[None]:
    """Hold the state directory, which is made if need be. `advice` ends the refusal."""
    try:
        state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor = os.open(state_dir / FILE_NAME, os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise UserError(f"cannot use state_dir {state_dir}: {error.strerror}") from None
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(f"a coordinator is already running on {state_dir}. {advice}") from None
        yield
    finally:
        os.close(descriptor)
