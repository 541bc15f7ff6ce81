"""How many samples of a stream are worth one independent sample: its *dependence*.

On a real sensor, errors come in runs: a truck on a hill is wrong for the whole hill. A test that
takes each sample as news raises an alarm at every hill, so evidence is divided by this figure.
"""

import math
from statistics import median

import numpy as np

from driftbus_agent.policies.guarded.evidence import Evidence
from driftbus_shared.model import Array

SLOW = 2.0
"""From this dependence on, a stream counts as slow."""

_SLACK = 1.5
"""Estimates are noisy. This keeps them at 1 on a stream of independent samples."""
_BLOCKS = 8
_BLOCK_PER_DEPENDENCE = 32
_SMOOTHEST = 0.99


def of_losses(losses: Array, evidence: Evidence) -> float:
    """The variance of block means, over what it would be for independent samples.

    Blocks grow until they are much longer than the dependence that they show. Each is compared with
    its neighbour, so that a model that is steadily improving does not count.
    """
    if not losses.any():
        return 1.0
    mean = float(losses.mean())
    losses = np.minimum(losses, evidence.rises(mean)[0].cap)
    ratio, size, variance = 1.0, 8, evidence.variance(mean)
    while size * _BLOCKS <= len(losses) and size <= _BLOCK_PER_DEPENDENCE * ratio:
        sums = np.add.reduce(losses[len(losses) % size :].reshape(-1, size), 1)
        steps = sums[1:] - sums[:-1]
        ratio = max(ratio, float(steps.dot(steps)) / (2 * len(steps) * size * variance))
        size *= 2
    return max(1.0, ratio / _SLACK)


def of_inputs(x: Array) -> float:
    """A guess from how smoothly the inputs move, while there are too few losses to tell."""
    if len(x) < 2 * _BLOCKS:
        return 1.0
    variance, steps = x.var(axis=0), np.square(x[1:] - x[:-1]).sum(axis=0) / (len(x) - 1)
    correlation = np.where(steps > 0, 1 - steps / (2 * variance + 1e-300), 1.0)
    typical = min(max(median(correlation.tolist()), 0.0), _SMOOTHEST)
    return max(1.0, math.sqrt((1 + typical) / (1 - typical)) / _SLACK)
