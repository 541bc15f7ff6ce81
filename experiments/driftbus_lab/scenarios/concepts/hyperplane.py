"""A hyperplane: the second class has normal · (x − ½) > `offset`.

The normal is `weights` at length 1, turned by `angle` degrees from the first input's axis to the
second's. With the schedule's `transition = "morph"` the plane rotates from one concept to the next.
"""

import numpy as np
from pydantic import Field, field_validator

from driftbus_lab.scenarios.concepts import Surface
from driftbus_shared.model import Array


class Rule(Surface):
    weights: tuple[float, ...] = Field((1.0, 0.0), min_length=2)
    angle: float = 0.0
    offset: float = 0.0

    def dimensions(self) -> int:
        return len(self.weights)

    def value(self, u: Array) -> Array:
        normal = np.divide(self.weights, np.linalg.norm(self.weights))
        turned = complex(*normal[:2]) * np.exp(1j * np.radians(self.angle))
        normal[:2] = turned.real, turned.imag
        height: Array = (u[:, : len(normal)] - 0.5) @ normal - self.offset
        return height

    @field_validator("weights")
    @classmethod
    def _check(cls, weights: tuple[float, ...]) -> tuple[float, ...]:
        if not any(weights):
            raise ValueError("at least one weight must differ from 0")
        return weights
