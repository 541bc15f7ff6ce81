"""SINE1: the second class lies above x₂ = sin(x₁)."""

import numpy as np

from driftbus_lab.scenarios.concepts import Surface
from driftbus_shared.model import Array


class Rule(Surface):
    def dimensions(self) -> int:
        return 2

    def value(self, u: Array) -> Array:
        height: Array = u[:, 1] - np.sin(u[:, 0])
        return height
