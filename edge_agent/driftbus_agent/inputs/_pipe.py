"""The bytes of a named pipe, from one writer after another."""

import contextlib
import os
import select
import threading
from collections.abc import Generator
from pathlib import Path

from driftbus_agent.inputs._resuming import POLL
from driftbus_shared.errors import UserError

_CHUNK = 2**16


def pipe_bytes(path: Path, stop: threading.Event) -> Generator[bytes, None, None]:
    """Gives b"" when a writer has left. The pipe stays open, so the next one never finds it shut.

    A writer that restarts may also remove the pipe and make a new one.
    """
    while not stop.is_set():
        try:
            pipe = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        except FileNotFoundError:
            stop.wait(POLL)
            continue
        except OSError as error:
            raise UserError(f"input.path: cannot read {path}: {error.strerror}") from None
        try:
            yield from _until_replaced(pipe, path, stop)
        finally:
            os.close(pipe)


def _until_replaced(pipe: int, path: Path, stop: threading.Event) -> Generator[bytes, None, None]:
    last = b""
    while not stop.is_set():
        try:
            chunk = os.read(pipe, _CHUNK)
        except BlockingIOError:  # A writer is there, and silent.
            select.select([pipe], [], [], POLL)
            continue
        if chunk or last:
            yield (last := chunk)
            continue
        with contextlib.suppress(FileNotFoundError):
            if not os.path.samestat(os.fstat(pipe), path.stat()):
                return
        if select.select([pipe], [], [], POLL)[0]:  # also true for as long as there is no writer
            stop.wait(POLL)
