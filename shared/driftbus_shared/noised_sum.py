"""The shared model under a privacy budget: what one row adds to a sum, and solving a noised sum.

The features follow from the spec alone, so every sum of a fleet has the same, and no row shapes
them. They are a constant, each input scaled by its range, and a few soft steps along each range.
"""

import hashlib
import json
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from driftbus_shared import angles, migration, noise
from driftbus_shared.masked_sums import Recipe, Subject
from driftbus_shared.model import Array
from driftbus_shared.shared_model.model import SharedModel, half
from driftbus_shared.spec import FleetSpec, Scaling

SUBJECT = Subject("noised")
UNIT = 2**20
"""So many of the sum's integers make 1."""
_BOUND = 2.0**36
"""With 64 bits, this gives steps of 1 / `UNIT`."""
_VERSION = 1
"""Raise it when the features change: sums of different ones must not be added."""

_FEATURES_WITH_STEPS, _MOST_STEPS = 48, 3
_STEP_SIZE = 0.5
"""Beside a slope. Noise then hides the steps first."""
_GRID = np.linspace(-1, 1, 101)


class NoisedSum:
    """A part is the number of noise draws in it, followed by the `length` noised numbers.

    `name` is equal for two specs if their parts can be added. `variance` is that of one draw, and
    like `sensitivity` is in the sum's integers.
    """

    def __init__(self, spec: FleetSpec) -> None:
        data, (epsilon, delta) = spec.data, spec.privacy.budget
        self._data, self._blank, self._directions = data, *_features(spec)
        self.scaling = self._blank.scaling
        self._mean, self._scale = np.array(self.scaling.mean), np.array(self.scaling.scale)
        self._upper = rows, columns = np.triu_indices(self._directions.shape[1])
        self._stretch = np.where(rows == columns, 1, math.sqrt(2))
        self.length = len(rows) + self._directions.shape[1] * data.outputs
        # With features f and a label t, both no longer than 1, a row adds c = (f fᵀ, f tᵀ). So
        # |c|² <= 2, and c·c' = s² + s t·t' >= -1/4, where s = f·f'. Hence |c - c'|² <= 4.5.
        # Rounding moves each number of c and c' by at most 1/2. The 1 covers floating point.
        self.sensitivity = math.sqrt(4.5) * UNIT + math.sqrt(self.length) + 1
        self.variance = noise.variance_for(self.sensitivity, epsilon, delta)
        self.deviation = math.sqrt(self.variance) / UNIT
        terms = _VERSION, migration.fingerprint(data), self.scaling, epsilon, delta
        self.name = hashlib.sha256(json.dumps(terms, default=dict).encode()).digest()[:16]
        self.recipe = Recipe(length=1 + self.length, bits=64, bound=_BOUND, terms=self.name)

    def contribution(self, x: Array, y: float) -> NDArray[np.int64]:
        """Of one sample, whatever its values. An input that is NaN counts as its range's middle."""
        with np.errstate(over="ignore"):
            z = np.nan_to_num((x - self._mean) / self._scale).clip(-1, 1)
        features = self._blank.terms(z[None])[0] @ self._directions
        weight = 1 / max(math.hypot(*features), 1)
        features, label = features * weight, self._label(y) * weight
        gram = features[self._upper[0]] * features[self._upper[1]] * self._stretch
        numbers = np.concatenate([gram, np.outer(features, label)], axis=None)
        return np.asarray(np.rint(numbers * UNIT), np.int64)

    def possible(self, opened: Array, labels: int) -> bool:
        """Whether so many labels and their noise could give this sum. A wrong mask does not."""
        draws, largest = float(opened[0]), float(np.abs(opened[1:]).max())
        return 1 <= draws <= labels and largest <= labels + 10 * self.deviation * math.sqrt(draws)

    def solve(self, sums: Sequence[Array], labels: int) -> SharedModel:
        """Least squares, damped in each direction whose weight is not well above the noise."""
        total, size = np.sum(sums, axis=0), self._directions.shape[1]
        upper, products = np.split(total[1:], [len(self._stretch)])
        gram = np.zeros((size, size))
        gram[self._upper] = upper / self._stretch
        weights, axes = np.linalg.eigh(gram, "U")
        weights = weights.clip(0)
        inverse = weights / (weights**2 + size * total[0] * self.deviation**2)
        solution = axes * inverse @ axes.T @ products.reshape(size, -1)
        # Near equal chances, these are the slopes of the logits in the fitted labels.
        gain = len(self._data.classes) or 1
        return self._blank.with_coefficients(gain * self._directions @ solution, labels=labels)

    def _label(self, y: float) -> Array:
        """No longer than 1."""
        data, scaling = self._data, self.scaling
        if data.task == "multiclass":
            return np.asarray((np.arange(data.outputs) == y) - 1 / data.outputs)
        if data.task == "binary":
            return np.array([1.0 if y else -1.0])
        if data.circular:
            return np.nan_to_num(angles.point(y % 360))
        return np.nan_to_num([(y - scaling.target_mean) / scaling.target_scale]).clip(-1, 1)


def _features(spec: FleetSpec) -> tuple[SharedModel, Array]:
    """A model without weights, and the directions that make features of its terms. The squares of
    the features add up to about 1 for inputs that are spread evenly over their ranges."""
    data, layout = spec.data, spec.data.layout
    assert data.task
    ranges = [data.ranges[str(one.column)] if one.kind == "value" else (-1, 1) for one in layout]
    ranges.append(data.ranges[data.target] if data.scales_target else (-1, 1))
    *mean, target_mean = (low / 2 + high / 2 for low, high in ranges)
    *scale, target_scale = (high / 2 - low / 2 for low, high in ranges)
    scaling = Scaling(
        mean=tuple(mean),
        scale=tuple(scale),
        target_mean=target_mean,
        target_scale=target_scale,
        limit=1,
    )
    used = [at for at, one in enumerate(layout) if one.is_of_one_row]
    values = [at for at in used if layout[at].kind == "value"]
    steps = int(np.clip((_FEATURES_WITH_STEPS - len(used)) // max(len(values), 1), 0, _MOST_STEPS))
    biases = -steps * np.linspace(-1, 1, steps + 2)[1:-1]
    # Along one range: its slope and its steps, each less what those before it give.
    along = np.column_stack([np.ones_like(_GRID), _GRID, np.tanh(steps * _GRID[:, None] + biases)])
    shapes = np.linalg.inv(np.linalg.cholesky(along.T @ along / len(_GRID))).T
    shapes[:, 2:] *= _STEP_SIZE

    constant, count = len(layout), steps * len(values)
    units, directions = np.zeros((constant + 1, count)), np.eye(constant + 1 + count)
    for number, at in enumerate(values):
        own = np.arange(steps) + number * steps
        units[at, own], units[constant, own] = steps, biases
        terms = [constant, at, *(constant + 1 + own)]
        directions[np.ix_(terms, terms)] = shapes
    directions = directions[:, [*used, *range(constant, len(directions))]]
    columns = {layout[at].column or layout[at].detail for at in used}
    zeros = np.zeros((constant + 1 + count, data.outputs), "f4")
    linear, weights = np.split(zeros, [constant + 1])
    blank = SharedModel(
        task=data.task, scaling=scaling, linear=linear, units=half(units), weights=weights
    )
    return blank, directions / math.sqrt(1 + len(columns) + count * _STEP_SIZE**2)
