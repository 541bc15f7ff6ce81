"""The checkpoint on disk, and how often it may be written.

The file is the bytes `DBCK`, the format and a CRC-32 as little-endian 32-bit integers, and then a
`Saved` in msgpack. The CRC covers the format too, so a flipped bit is not taken for a new release.
"""

import math
import struct
import zlib
from pathlib import Path
from typing import Any

import msgpack
from pydantic import PositiveFloat

from driftbus_agent.core.checkpoint import Checkpoint
from driftbus_agent.formats.position import Position
from driftbus_agent.storage.monitor_format_1 import monitor_from_format_1
from driftbus_agent.storage.prediction_log import LogMark
from driftbus_agent.storage.state_dir import set_aside
from driftbus_shared.config import Frozen
from driftbus_shared.errors import UserError

FORMAT = 2
_MAGIC = b"DBCK"
_HEADER = struct.Struct("<4sII")
_BLOCK = 4096
_BOOKKEEPING = 4 * _BLOCK
"""What each write is charged for the file system's journal, inode and directory."""


class CheckpointSettings(Frozen):
    """At most one checkpoint per `interval` seconds, and `daily_mib` of them in 24 hours."""

    interval: PositiveFloat = 300.0
    daily_mib: PositiveFloat = 32.0


class Saved(Frozen):
    """The core, the input and the prediction log, all as they were after the same sample."""

    fleet: str
    device: str
    core: Checkpoint
    position: Position | None = None
    log: LogMark | None = None


def _crc(version: int, body: bytes) -> int:
    return zlib.crc32(body, zlib.crc32(version.to_bytes(4, "little")))


def pack(saved: Saved, version: int = FORMAT) -> bytes:
    body: bytes = msgpack.packb(saved.model_dump(exclude_none=True))
    return _HEADER.pack(_MAGIC, version, _crc(version, body)) + body


def read_checkpoint(path: Path, fleet: str, device: str) -> Saved | None:
    """What was saved, if anything. A damaged file, or another device's, is set aside."""
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        return None
    except PermissionError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    except OSError as error:
        set_aside(path, f"cannot be read ({error.strerror})")
        return None
    try:
        magic, version, crc = _HEADER.unpack_from(content)
        body = content[_HEADER.size :]
        if magic != _MAGIC or crc != _crc(version, body):
            raise ValueError
        if version > FORMAT:
            raise UserError(
                f"{path} has format {version}, and this Driftbus reads format {FORMAT}: "
                "upgrade Driftbus, or remove the file to start afresh"
            )
        fields = msgpack.unpackb(body, strict_map_key=False)
        saved = Saved.model_validate(_from_format_1(fields) if version == 1 else fields)
    except (struct.error, ValueError, KeyError, TypeError, msgpack.UnpackException):
        set_aside(path, "is corrupt")
        return None
    if (saved.fleet, saved.device) != (fleet, device):
        set_aside(path, f"belongs to {saved.device} of the fleet {saved.fleet}")
        return None
    return saved


def _from_format_1(saved: dict[str, Any]) -> dict[str, Any]:
    """Format 1 has the task's state in `core` and `serving`, and the timeline in its `inputs`."""
    core, serving = saved["core"], saved.get("serving", {})
    parts = {
        "epoch": core["catalog"]["epoch"],
        "timeline": serving.get("inputs"),
        "monitor": core.get("health") and monitor_from_format_1(core["health"], core["data"]),
        "task": core | serving,
    }
    return saved | {"core": core | parts}


class Budget:
    """Spaces checkpoints so that a day's worth fits the budget, however large they are.

    Each write is followed by a pause as long as the budget takes to earn it. A start counts as
    a write of the `size` that was found, so restarts do not add to the budget.
    """

    def __init__(self, settings: CheckpointSettings, now: float, size: int = 0) -> None:
        self._settings = settings
        self.charge(size, now)

    def charge(self, size: int, now: float) -> None:
        cost = math.ceil(size / _BLOCK) * _BLOCK + _BOOKKEEPING
        self._earned = now + 86_400 * cost / (self._settings.daily_mib * 2**20)
        self._routine = now + self._settings.interval

    def allows(self, now: float, *, urgent: bool = False) -> bool:
        """An `urgent` checkpoint does not wait for the interval. It still waits for the budget."""
        return now >= self._earned and (urgent or now >= self._routine)
