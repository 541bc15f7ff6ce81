"""A model for a device's first labels, which are too few for a network.

It learns what the shared model misses on this device, or without one, the labels themselves.
It is a Gaussian process whose kernel is a constant, a linear term and a bump (Rasmussen and
Williams, "Gaussian Processes for Machine Learning", 2006). Rows without labels scale its inputs.
An angle is learned as its sine and cosine.
"""

import math
from collections import deque
from collections.abc import Callable

import numpy as np

from driftbus_shared import angles, scaling
from driftbus_shared.model import Array
from driftbus_shared.spec import FleetSpec

LABELS = 128
"""It learns no more than these. A network has caught up by then."""
_ROWS = 256
_TWICE_WIDTH_SQUARED = 2 * 1.5**2
"""Of the bump, in standard deviations of the inputs."""
_NOISE, _RESIDUAL_NOISE = 0.05, 0.2
_FARTHEST = 4.0
_REFIT_GROWTH = 16


class FirstLabels:
    def __init__(self, spec: FleetSpec) -> None:
        self.count = 0
        self._spec, self._columns = spec, scaling.columns(spec)
        self._high = np.array(_FARTHEST / spec.data.inputs**0.5)
        self._low = np.array(-self._high)
        self._rows: deque[Array] = deque(maxlen=_ROWS)
        self._x: list[Array] = []
        self._y: list[float] = []
        self._due = 1
        self._corrected: Callable[[Array], Array] | None = None

    def see(self, x: Array) -> None:
        self._rows.append(x)

    def correct(self, model: Callable[[Array], Array] | None) -> None:
        """From now on, predict the residuals of `model`. With None, predict the labels."""
        self._corrected = model
        if self._y:
            self._fit()

    def predict(self, x: Array) -> Array:
        """As a learner's output. There must have been a label."""
        z = self._scaled(x)
        bumps = np.exp(self._centres.dot(z)).dot(self._heights)
        output: Array = z.dot(self._slopes) + math.exp(-z.dot(z) / _TWICE_WIDTH_SQUARED) * bumps
        output += self._level
        return output

    def learn(self, x: Array, y: float) -> None:
        self.count += 1
        if self.count <= LABELS:
            self._x.append(x)
            self._y.append(y)
            if self.count >= self._due:
                self._due = self.count + 1 + self.count // _REFIT_GROWTH
                self._fit()

    def resume(self, x: list[Array], y: list[float]) -> None:
        """With the labels of earlier runs."""
        self._x, self._y, self.count = x, y, len(y)
        self._rows.extend(x)
        self.correct(None)

    def _fit(self) -> None:
        """The kernel of scaled inputs a and b is 1 + a·b + exp(-|a - b|² / 2 width²). For
        `predict`, all that does not depend on the new row is multiplied into the weights."""
        x, y = np.array(self._x), np.array(self._y)
        rows = np.array(self._rows) if self._rows else x
        moments = scaling.measure_columns(self._columns, rows, rows[:, 0])
        found = scaling.scaling_for(self._spec, moments)
        self._mean, self._scale = np.array(found.mean), np.array(found.scale) * x.shape[1] ** 0.5
        known = self._scaled(x)
        y = angles.points(y) if self._spec.data.circular else y[:, None]
        if self._corrected:
            level, noise, y = 0.0, _RESIDUAL_NOISE, y - self._corrected(x)
        else:
            level, noise = y.mean(axis=0), _NOISE
        self._centres = known * (2 / _TWICE_WIDTH_SQUARED)
        linear = known.dot(known.T)
        fades = np.exp(linear.diagonal() / -_TWICE_WIDTH_SQUARED)[:, None]
        gram = np.exp(linear * (2 / _TWICE_WIDTH_SQUARED)) * fades * fades.T + linear + 1
        gram.flat[:: len(y) + 1] += noise
        weights = np.linalg.solve(gram, y - level)
        self._level = level + np.add.reduce(weights)
        self._slopes, self._heights = known.T.dot(weights), weights * fades

    def _scaled(self, x: Array) -> Array:
        """Also divided by the root of their number, so that distances do not grow with it."""
        z: Array = np.minimum(np.maximum((x - self._mean) / self._scale, self._low), self._high)
        return z
