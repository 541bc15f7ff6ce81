"""One sample that waits for its label, as bytes. Its lists follow the spec of its time."""

import math
from collections.abc import Sequence
from typing import Any

import msgpack
import numpy as np

from driftbus_agent.core.task import Prediction
from driftbus_agent.monitor.journal import When
from driftbus_agent.monitor.monitor import Row
from driftbus_agent.serving.waiting import Served


def pack(served: Served) -> bytes:
    """A policy's memo is kept if it is made of numbers, tuples and arrays. Else it becomes None."""
    made = served.prediction
    assert made is not None
    first = [made.index, made.x, made.value, made.output, made.cluster, made.version, made.adapting]
    rest = served.predicted, served.time, made.width, made.row.blank, made.labels, made.row[:3]
    last = [made.last_label] if made.own_x is None else [made.last_label, False, made.own_x]
    try:
        packed: bytes = msgpack.packb([[*first, made.memo], *rest, *last], default=_pack_array)
    except TypeError:
        packed = msgpack.packb([[*first, None], *rest, *last], default=_pack_array)
    return packed


def unpack(packed: bytes, sources: Sequence[str]) -> Served:
    """`sources` are those of the sample's own spec."""
    first, predicted, time, width, blank, labels, (when, readings, failed), *last = msgpack.unpackb(
        packed, use_list=False, ext_hook=_unpack_array
    )
    index, x, value, output, cluster, version, adapting, memo = first
    if isinstance(failed, bool):  # Format 1 only says whether all were sound.
        lacking = (name for name, one in zip(sources, readings, strict=True) if math.isnan(one))
        failed = () if failed else tuple(lacking)
    row = Row(When(*when), list(readings), failed, blank)
    made = Prediction(row, x, value, output, width, cluster, version, adapting, memo, labels, *last)
    return Served(None, index, predicted, cluster, time, width, made, recalled=True)


def _pack_array(value: object) -> Any:
    if not isinstance(value, np.ndarray):
        raise TypeError
    return msgpack.ExtType(0, msgpack.packb([value.shape, value.astype("<f8").tobytes()]))


def _unpack_array(code: int, data: bytes) -> Any:
    shape, values = msgpack.unpackb(data)
    return np.frombuffer(values, "<f8").astype(np.float64).reshape(shape)
