"""CIRCLES: the second class lies inside a circle, or a ball in as many dimensions as `centre`."""

import numpy as np
from pydantic import Field, PositiveFloat

from driftbus_lab.scenarios.concepts import Surface
from driftbus_shared.model import Array


class Rule(Surface):
    centre: tuple[float, ...] = Field(min_length=1)
    radius: PositiveFloat

    def dimensions(self) -> int:
        return len(self.centre)

    def value(self, u: Array) -> Array:
        distance: Array = np.linalg.norm(u[:, : len(self.centre)] - self.centre, axis=1)
        return self.radius - distance
