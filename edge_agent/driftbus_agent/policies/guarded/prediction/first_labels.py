"""A model for a device's first labels, which are too few for a network.

It learns what the shared model misses on this device, or without one, the labels themselves.
It is a Gaussian process whose kernel is a constant, a linear term and a bump (Rasmussen and
Williams, "Gaussian Processes for Machine Learning", 2006). Rows without labels scale its inputs.
An angle is learned as its sine and cosine.
"""

from collections import deque
from collections.abc import Callable

import numpy as np

from driftbus_shared import angles, scaling
from driftbus_shared.model import Array
from driftbus_shared.spec import FleetSpec

LABELS = 128
"""It learns no more than these. A network has caught up by then."""
_ROWS = 256
_WIDTH = 1.5
"""Of the bump, in standard deviations of the inputs."""
_NOISE, _RESIDUAL_NOISE = 0.05, 0.2
_FARTHEST = 4.0
_REFIT_GROWTH = 16


class FirstLabels:
    def __init__(self, spec: FleetSpec) -> None:
        self.count = 0
        self._spec = spec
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
        return np.atleast_1d(self._level + self._kernel(self._scaled(x)) @ self._weights)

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
        rows, y = np.array(self._rows or self._x), np.array(self._y)
        found = scaling.scaling_for(self._spec, scaling.measure(self._spec, rows, rows[:, 0]))
        self._mean, self._scale = np.array(found.mean), np.array(found.scale)
        self._known = self._scaled(np.array(self._x))
        self._halves = np.square(self._known).sum(axis=1) / 2
        if self._spec.data.circular:
            y = angles.points(y)
        self._level, noise = y.mean(axis=0), _NOISE
        if self._corrected:
            y = y - self._corrected(np.array(self._x)).reshape(y.shape)
            self._level, noise = 0.0, _RESIDUAL_NOISE
        gram = self._kernel(self._known) + noise * np.eye(len(y))
        self._weights = np.linalg.solve(gram, y - self._level)

    def _scaled(self, x: Array) -> Array:
        """Divided by the root of their number, so that distances do not grow with it."""
        z = np.minimum(np.maximum((x - self._mean) / self._scale, -_FARTHEST), _FARTHEST)
        return np.asarray(z / x.shape[-1] ** 0.5)

    def _kernel(self, z: Array) -> Array:
        linear = z @ self._known.T
        nearness = linear - self._halves - (z * z).sum(axis=-1, keepdims=True) / 2
        return np.asarray(1 + linear + np.exp(nearness / _WIDTH**2))
