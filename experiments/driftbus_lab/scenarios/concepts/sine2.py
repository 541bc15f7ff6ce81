"""SINE2: the second class lies above x₂ = 0.5 + 0.3 sin(3π x₁)."""

import numpy as np

from driftbus_lab.scenarios.concepts import Surface
from driftbus_shared.model import Array


class Rule(Surface):
    def dimensions(self) -> int:
        return 2

    def value(self, u: Array) -> Array:
        height: Array = u[:, 1] - 0.5 - 0.3 * np.sin(3 * np.pi * u[:, 0])
        return height
