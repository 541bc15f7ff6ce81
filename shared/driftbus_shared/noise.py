"""The discrete Gaussian, and how much of it a budget needs.

Both follow Canonne, Kamath and Steinke, "The Discrete Gaussian for Differential Privacy" (2020).
The sampler uses integers alone, so no rounding can betray what the noise was added to.
"""

import math

import numpy as np

from driftbus_shared.masks import Random

_ORDERS = 1 + np.geomspace(1e-3, 1e6, 2000)
_BYTES_AT_ONCE = 64


def concentration(epsilon: float, delta: float) -> float:
    """The largest rho for which rho-zCDP gives (`epsilon`, `delta`)-differential privacy.

    Each order of the Rényi divergence gives a valid one, so a grid of them errs on the safe side.
    """
    cost = (-math.log(delta) - np.log(_ORDERS)) / (_ORDERS - 1) + np.log1p(-1 / _ORDERS)
    return float(((epsilon - cost) / _ORDERS).max())


def variance_for(sensitivity: float, epsilon: float, delta: float) -> int:
    """For integers that one row can move by at most `sensitivity`, in Euclidean length."""
    return math.ceil(sensitivity**2 / (2 * concentration(epsilon, delta)))


class DiscreteGaussian:
    """Draws the integer n with a probability proportional to exp(-n² / (2 `variance`))."""

    def __init__(self, variance: int, random: Random) -> None:
        self._variance, self._scale, self._random = variance, math.isqrt(variance) + 1, random
        self._pool = self._bits = 0

    def draw(self) -> int:
        variance, scale = self._variance, self._scale
        while True:
            n = self._laplace()
            if self._chance((abs(n) * scale - variance) ** 2, 2 * variance * scale**2):
                return n

    def _laplace(self) -> int:
        """With a probability proportional to exp(-|n| / scale)."""
        while True:
            size = self._below(self._scale)
            if not self._chance(size, self._scale):
                continue
            while self._chance(1, 1):
                size += self._scale
            negative = self._below(2)
            if size or not negative:
                return -size if negative else size

    def _chance(self, numerator: int, denominator: int) -> bool:
        """True with the probability exp(-numerator / denominator)."""
        while numerator > denominator:
            if not self._chance(1, 1):
                return False
            numerator -= denominator
        term = 1
        while self._below(denominator * term) < numerator:
            term += 1
        return term % 2 == 1

    def _below(self, limit: int) -> int:
        """Each integer from 0 to `limit` - 1 is equally likely."""
        bits = (limit - 1).bit_length()
        while True:
            while self._bits < bits:
                self._pool |= int.from_bytes(self._random(_BYTES_AT_ONCE)) << self._bits
                self._bits += 8 * _BYTES_AT_ONCE
            self._pool, drawn = divmod(self._pool, 1 << bits)
            self._bits -= bits
            if drawn < limit:
                return drawn
