"""SEA: with both inputs on [0, 10], the second class has x₁ + x₂ ≤ `threshold`."""

from pydantic import Field

from driftbus_lab.scenarios.concepts import Surface
from driftbus_shared.model import Array


class Rule(Surface):
    threshold: float = Field(gt=0, lt=20)

    def dimensions(self) -> int:
        return 2

    def value(self, u: Array) -> Array:
        return self.threshold / 10 - u[:, 0] - u[:, 1]
