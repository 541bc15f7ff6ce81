"""One sample that waits for its label, as bytes. Its lists follow the spec of its time."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import msgpack
import numpy as np

from driftbus_agent.health.journal import When
from driftbus_agent.health.monitor import Row
from driftbus_agent.learning.samples import Prediction
from driftbus_agent.serving.model_server import Estimate
from driftbus_agent.serving.waiting import Served

_FIELDS = [field.name for field in dataclasses.fields(Prediction)]
"""Their order is part of the format: add new ones at the end, with defaults."""


def pack(served: Served) -> bytes:
    """A policy's memo is kept if it is made of numbers, tuples and arrays. Else it becomes None."""
    estimate = served.estimate
    assert estimate is not None
    rest = (
        served.predicted,
        estimate.time,
        estimate.width,
        estimate.blind,
        estimate.labels,
        estimate.row,
    )
    values = [getattr(estimate.prediction, name) for name in _FIELDS]
    try:
        packed: bytes = msgpack.packb([values, *rest], default=_pack_array)
    except TypeError:
        values[_FIELDS.index("memo")] = None
        packed = msgpack.packb([values, *rest], default=_pack_array)
    return packed


def unpack(packed: bytes, sources: Sequence[str]) -> Served:
    """`sources` are those of the sample's own spec."""
    values, predicted, time, width, blind, labels, row = msgpack.unpackb(
        packed, use_list=False, ext_hook=_unpack_array
    )
    made = Prediction(*values)
    when, readings, failed = row
    if isinstance(failed, bool):  # Format 1 only says whether all were sound.
        lacking = (name for name, one in zip(sources, readings, strict=True) if math.isnan(one))
        failed = () if failed else tuple(lacking)
    estimate = Estimate(made, time, width, blind, labels, Row(When(*when), list(readings), failed))
    return Served(None, made.index, predicted, made.cluster, time, width, estimate, recalled=True)


def _pack_array(value: object) -> Any:
    if not isinstance(value, np.ndarray):
        raise TypeError
    return msgpack.ExtType(0, msgpack.packb([value.shape, value.astype("<f8").tobytes()]))


def _unpack_array(code: int, data: bytes) -> Any:
    shape, values = msgpack.unpackb(data)
    return np.frombuffer(values, "<f8").astype(np.float64).reshape(shape)
