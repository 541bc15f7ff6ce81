"""The numbers of the masked sum "weights", in which updates travel under `privacy.mask_weights`.

A member shortens its update to a public `limit`, appends the length that it then has, and
multiplies all by its weight: its count of samples, as a share of the most that may count.
"""

import math
from collections.abc import Iterable

import numpy as np

from driftbus_shared.config import Frozen
from driftbus_shared.masked_sums import Recipe, pack_terms
from driftbus_shared.model import Array
from driftbus_shared.spec import FleetSpec

_ROUNDING = 2.0**-22
"""Of the limit: more than a 32-bit number in a part is off by."""


class Terms(Frozen):
    """Updates are against this `version`, and weigh as at most `most_samples`."""

    version: int
    most_samples: int

    def weight(self, count: int) -> float:
        return min(count / self.most_samples, 1.0)


def recipe(spec: FleetSpec, terms: Terms, limit: float) -> Recipe:
    return Recipe(length=spec.weight_count + 1, bits=32, bound=limit, terms=pack_terms(terms))


def numbers(delta: Array, count: int, recipe: Recipe) -> Array:
    values = delta.astype(np.float64)
    length = math.sqrt(values.dot(values))
    shortened = np.append(values, length) * (recipe.bound / max(length, recipe.bound))
    return np.asarray(shortened * recipe.read(Terms).weight(count))


def opened(total: Array, counts: Iterable[int], recipe: Recipe) -> tuple[Array, float] | None:
    """A group's mean update and its members' mean length, unless no updates within the limit
    could have this sum."""
    weights = list(map(recipe.read(Terms).weight, counts))
    mean = total / sum(weights)
    delta, length = mean[:-1], float(mean[-1])
    slack = _ROUNDING * recipe.bound * (math.sqrt(len(mean)) + 1) * len(weights) / sum(weights)
    possible = math.sqrt(delta.dot(delta)) - slack <= length <= recipe.bound + slack
    return (delta.astype(np.float32), length) if possible else None
