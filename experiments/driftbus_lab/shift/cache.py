"""Arrays kept on disk under a hash of all that went into them, so that a stopped run resumes."""

import hashlib
import os
import tempfile
import zipfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np

from driftbus_shared.errors import UserError
from driftbus_shared.model import Array

VERSION = 1
"""Part of every entry's path. Raise it when the same key would come to mean another array."""


def default_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "driftbus" / "shift"


def digest(*parts: object) -> str:
    """A hash of arrays (type, shape and content) and of other values (their `repr`)."""
    whole = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            whole.update(repr((part.dtype.str, part.shape)).encode())
            whole.update(part.tobytes())
        else:
            whole.update(repr(part).encode())
        whole.update(b"\0")
    return whole.hexdigest()


class Cache:
    """An entry appears whole or not at all, and carries a CRC; a damaged one is made again.

    `counts` tells how many entries were `reused`, `computed` and found `damaged`.
    """

    def __init__(self, folder: Path) -> None:
        self.counts = Counter({"reused": 0, "computed": 0, "damaged": 0})
        self._entries = folder / f"v{VERSION}"
        try:
            self._entries.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UserError(f"cannot use {folder} as the cache: {error.strerror}") from None

    def get(self, key: str, compute: Callable[[], Array]) -> Array:
        path = self._entries / f"{key}.npz"
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as entry:
                stored: Array = entry["value"]
        except FileNotFoundError:
            pass
        except (zipfile.BadZipFile, ValueError, KeyError, EOFError, OSError, RuntimeError):
            self.counts["damaged"] += 1
        else:
            self.counts["reused"] += 1
            return stored
        value = compute()
        with tempfile.TemporaryDirectory(dir=self._entries, prefix="partial-") as scratch:
            np.savez(partial := Path(scratch) / path.name, value=value)
            partial.replace(path)
        self.counts["computed"] += 1
        return value
