"""CIFAR-10's two official formats, binary and Python, and its download.

A. Krizhevsky, V. Nair and G. Hinton; "Learning Multiple Layers of Features from Tiny Images", 2009.
"""

import hashlib
import http.client
import io
import pickle
import re
import shutil
import tempfile
import urllib.request
from pathlib import Path
from typing import Any

import numpy as np

from driftbus_shared.errors import DriftbusError, UserError
from driftbus_shared.model import Array

URL = "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz"
SHA256 = "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"
CLASSES = (
    "airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck",
)  # fmt: skip
BATCH_NAME = re.compile(r"(data_batch_\d|test_batch)(\.bin)?")
_SHAPE = (3, 32, 32)
_VALUES = 3 * 32 * 32


def download(folder: Path, url: str = URL, sha256: str = SHA256) -> Path:
    """The archive in `folder`, fetched unless a copy with the right checksum is there."""
    path = folder / url.rpartition("/")[2]
    if path.is_file() and _sha256(path) == sha256:
        return path
    with tempfile.TemporaryDirectory(dir=folder, prefix="partial-") as scratch:
        partial = Path(scratch) / path.name
        try:
            with urllib.request.urlopen(url, timeout=60) as reply, partial.open("wb") as file:
                shutil.copyfileobj(reply, file)
        except (OSError, http.client.HTTPException) as error:
            raise DriftbusError(
                f"cannot download {url}: {error}. Name a local archive or folder of images instead"
            ) from None
        if (found := _sha256(partial)) != sha256:
            raise DriftbusError(f"{url} arrived with the checksum {found}, not {sha256}")
        partial.replace(path)
    return path


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_batch(name: str, content: bytes) -> tuple[Array, Array]:
    """The pixels and labels of one batch file."""
    try:
        if name.endswith(".bin"):
            records = np.frombuffer(content, np.uint8).reshape(-1, 1 + _VALUES)
            pixels, labels = records[:, 1:], records[:, 0].astype(np.int64)
        else:
            batch = _BatchUnpickler(io.BytesIO(content), encoding="bytes").load()
            pixels = np.frombuffer(batch[b"data"].state[-1], np.uint8)
            labels = np.array(batch[b"labels"], np.int64).ravel()
        pixels = pixels.reshape(len(labels), *_SHAPE)
    except Exception as error:  # a broken pickle can raise nearly anything
        raise UserError(f"{name} is not a whole CIFAR-10 batch: {error}") from None
    if not np.isin(labels, range(len(CLASSES))).all():
        raise UserError(f"{name} is not a CIFAR-10 batch: it has a label outside 0 to 9")
    return pixels, labels


class _Inert:
    """Stands in for numpy's classes in a pickle, and only keeps the state that it is given."""

    def __init__(self, *arguments: object) -> None:
        self.state: object = None

    def __setstate__(self, state: object) -> None:
        self.state = state


class _BatchUnpickler(pickle.Unpickler):
    """Imports nothing, so a file cannot make it run any code."""

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in ("_reconstruct", "ndarray", "dtype"):
            return _Inert
        raise pickle.UnpicklingError(f"it refers to {module}.{name}")
