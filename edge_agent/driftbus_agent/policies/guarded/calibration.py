"""How many samples of this stream are worth one independent sample.

On a real sensor, errors come in runs: a truck on a hill is wrong for the whole hill. A test that
takes each sample as news raises an alarm at every hill, so all evidence is divided by this figure.
"""

import numpy as np

from driftbus_shared.model import Array

_BLOCK = 32
_SLACK = 1.75
"""The estimate is itself noisy. This keeps it at 1 on a stream of independent samples."""


def dependence(values: Array, variance: float) -> float:
    """The variance of block means, over what it would be for independent values of `variance`."""
    size = min(_BLOCK, len(values) // 6)
    if size < 2:
        return 1.0
    blocks = values[len(values) % size :].reshape(-1, size).mean(axis=1)
    return max(1.0, float(size * np.var(blocks, ddof=1)) / variance / _SLACK)
