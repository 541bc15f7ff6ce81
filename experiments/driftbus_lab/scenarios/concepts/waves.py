"""A random smooth rule for any task and any number of inputs: a sum of plane waves.

The same `seed` gives the same rule, whatever the run's seed. `frequency` is in periods across the
cube. `change` blends in the rule of `change_seed`: 0 changes nothing and 1 leaves nothing.
"""

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat

from driftbus_lab.scenarios.concepts import Concept
from driftbus_shared.model import Array
from driftbus_shared.spec import DataSpec

_WAVES = 6


class Rule(Concept):
    seed: NonNegativeInt
    frequency: PositiveFloat = 0.6
    change: float = Field(0.0, ge=0, le=1)
    change_seed: NonNegativeInt = 0

    def score(self, u: Array, outputs: int) -> Array:
        own = self._waves(u, outputs, (self.seed, 0))
        other = self._waves(u, outputs, (self.change_seed, 1))
        blend: Array = np.sqrt(1 - self.change**2) * own + self.change * other
        return blend

    def _waves(self, u: Array, outputs: int, seed: tuple[int, int]) -> Array:
        """Each output has mean 0 and variance 1 on the cube, which keeps the classes balanced."""
        rng = np.random.default_rng(seed)
        directions = rng.normal(size=(u.shape[1], _WAVES))
        directions *= 2 * np.pi * self.frequency / np.linalg.norm(directions, axis=0)
        phases, mix = rng.uniform(0, 2 * np.pi, _WAVES), rng.normal(size=(_WAVES, outputs))
        probe = np.sin(rng.random((2000, u.shape[1])) @ directions + phases) @ mix
        raw = np.sin(u @ directions + phases) @ mix
        standard: Array = (raw - probe.mean(axis=0)) / probe.std(axis=0)
        return standard

    def problem(self, data: DataSpec) -> str | None:
        return None
