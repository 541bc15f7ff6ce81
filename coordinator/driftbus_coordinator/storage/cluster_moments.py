"""A cluster's sums as the store keeps them: one count, and figures in the stored spec's order."""

import numpy as np

from driftbus_shared import codec, scaling
from driftbus_shared.config import Frozen
from driftbus_shared.spec import FleetSpec
from driftbus_shared.sums import LARGEST, Sums

_UNMEASURED = LARGEST**2
"""The variance that marks an unmeasured column. Release 0.2.0 may have rounded it."""


class _Stored(Frozen):
    count: int
    mean: tuple[float, ...]
    variance: tuple[float, ...]


def encode(sums: Sums) -> bytes:
    variance = np.where(sums.count > 0, sums.variance, _UNMEASURED)
    count = max(round(sums.count.max()), 1)
    return codec.to_blob(_Stored(count=count, mean=sums.mean.tolist(), variance=variance.tolist()))


def decode(blob: bytes, spec: FleetSpec) -> Sums:
    stored = codec.from_blob(blob, _Stored)
    mean, variance = np.array(stored.mean), np.array(stored.variance)
    count = (variance < _UNMEASURED / 2) * float(stored.count)
    return Sums.from_variance(scaling.columns(spec), count, mean, variance)
