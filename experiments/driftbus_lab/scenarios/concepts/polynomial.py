"""A sum of terms. `[0.5, [2, 0, 1]]` is 0.5 · x₁² · x₃, and `[0.1, []]` a constant."""

import numpy as np
from pydantic import Field, NonNegativeInt

from driftbus_lab.scenarios.concepts import Surface
from driftbus_shared.model import Array


class Rule(Surface):
    terms: tuple[tuple[float, tuple[NonNegativeInt, ...]], ...] = Field(min_length=1)

    def dimensions(self) -> int:
        return max(len(powers) for _, powers in self.terms)

    def value(self, u: Array) -> Array:
        total = np.zeros(len(u))
        for factor, powers in self.terms:
            total += factor * np.prod(u[:, : len(powers)] ** np.array(powers), axis=1)
        return total
