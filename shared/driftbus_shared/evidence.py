"""The readings around a finding's onset, as a device stores them and hands them over.

Packed, they are a CRC-32 as a little-endian integer, and then `Readings` in msgpack.
"""

import zlib
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from driftbus_shared import codec
from driftbus_shared.config import Frozen
from driftbus_shared.findings import MAX_WIDTH, Column, Symptom
from driftbus_shared.messages import Count
from driftbus_shared.model import Array

LARGEST_READINGS = 2**22
"""Bytes. The widest group of columns takes about a tenth of that."""


class Readings(Frozen):
    """They carry their own names, so they can be read under any later spec.

    `cells` are little-endian doubles, row by row: the sample's index, its time, what each of the
    `columns` read, and what was expected of each. NaN is no value. A column of categories holds
    positions, and `words` has the word for each position that occurs.
    """

    symptom: Symptom
    since: Count
    opened: Count
    columns: Annotated[tuple[Column, ...], Field(min_length=1, max_length=MAX_WIDTH)]
    words: dict[Column, dict[str, str]] = Field(default_factory=dict)
    cells: Annotated[bytes, Field(strict=True)]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not np.isfinite(self.sample).all():  # NumPy refuses cells that do not fill their rows.
            raise ValueError("a row has no index")
        return self

    @property
    def sample(self) -> Array:
        return self._table[:, 0]

    @property
    def time(self) -> Array:
        return self._table[:, 1]

    @property
    def read(self) -> Array:
        return self._table[:, 2 : 2 + len(self.columns)]

    @property
    def expected(self) -> Array:
        return self._table[:, 2 + len(self.columns) :]

    @property
    def _table(self) -> Array:
        return np.frombuffer(self.cells, "<f8").reshape(-1, 2 + 2 * len(self.columns))


def pack(readings: Readings) -> bytes:
    body = codec.to_blob(readings)
    return zlib.crc32(body).to_bytes(4, "little") + body


def unpack(packed: bytes) -> Readings | None:
    """None if they are damaged."""
    try:
        sound = int.from_bytes(packed[:4], "little") == zlib.crc32(packed[4:])
        return codec.from_blob(packed[4:], Readings) if sound else None
    except codec.BadMessage:
        return None
