"""The state directory: one agent at a time, and nothing in it is thrown away unread."""

import contextlib
import itertools
import logging
import os
from collections.abc import Iterator
from pathlib import Path

from driftbus_shared.errors import DriftbusError, UserError
from driftbus_shared.files import locked

log = logging.getLogger(__name__)

BUDGET = "budget"
CHECKPOINT = "checkpoint"
EVIDENCE = "evidence"
SPEC = "spec.json"
WAITING = "waiting.sqlite"


@contextlib.contextmanager
def lock_state_dir(folder: Path) -> Iterator[None]:
    """Create `folder` and lock it."""
    with contextlib.ExitStack() as held:
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            held.enter_context(locked(folder))
        except BlockingIOError:
            raise DriftbusError(
                f"another agent is running on {folder}. Stop it, or give this one its own state_dir"
            ) from None
        except OSError as error:
            raise UserError(f"state_dir: cannot use {folder}: {error.strerror}") from None
        if not os.access(folder, os.W_OK):
            log.warning("%s is not writable: nothing learned will outlast this run", folder)
        for name in (BUDGET, CHECKPOINT, SPEC):
            for draft in folder.glob(f".{name}.*"):  # left by a crash in the middle of a write
                with contextlib.suppress(OSError):
                    draft.unlink()
        yield


def set_aside(path: Path, why: str) -> bool:
    """Rename `path` to the first free `name.1`, `name.2`…, and say whether that worked."""
    names = (path.with_name(f"{path.name}.{n}") for n in itertools.count(1))
    aside = next(name for name in names if not os.path.lexists(name))
    try:
        path.rename(aside)
    except OSError as error:
        log.warning("%s %s, and cannot be set aside: %s", path, why, error.strerror)
        return False
    log.warning("%s %s: set aside as %s", path, why, aside.name)
    return True
