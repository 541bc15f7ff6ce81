"""A model for a device's first labels, which are too few for a network.

It learns what the shared model misses on this device, or without one, the labels themselves. Of a
shared model that does not suit the labels it takes only a share, by their leave-one-out errors.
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
_SHARE_SPREAD = 0.3
"""Before any label, the shared model's share is 1, give or take this much."""
_LABEL_WORTH = 0.4
"""As evidence for one model over another. Labels in a row are far from independent."""
_FARTHEST = 4.0
_REFIT_GROWTH = 16


class FirstLabels:
    def __init__(self, spec: FleetSpec) -> None:
        self.count = 0
        self.share = 1.0
        """`predict` is to be added to this share of the shared model's output."""
        self.belief = 1.0
        """The probability that the shared model does better alone than with this correction."""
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
        level = y.mean(axis=0)
        self._centres = known * (2 / _TWICE_WIDTH_SQUARED)
        linear = known.dot(known.T)
        fades = np.exp(linear.diagonal() / -_TWICE_WIDTH_SQUARED)[:, None]
        gram = np.exp(linear * (2 / _TWICE_WIDTH_SQUARED)) * fades * fades.T + linear + 1
        share = self.share if self._corrected else 0.0
        gram.flat[:: len(y) + 1] += share * _RESIDUAL_NOISE + (1 - share) * _NOISE
        if self._corrected:
            weights = self._weigh_shared(np.linalg.inv(gram), y - level, y - self._corrected(x))
            level *= 1 - self.share
        else:
            weights = np.linalg.solve(gram, y - level)
        self._level = level + np.add.reduce(weights)
        self._slopes, self._heights = known.T.dot(weights), weights * fades

    def _weigh_shared(self, inverse: Array, centred: Array, missed: Array) -> Array:
        """Sets `share` and `belief`, and gives the weights. `missed` are the shared model's
        residuals. A weight over its diagonal entry of `inverse` is a leave-one-out error."""
        alone, corrected = inverse.dot(centred), inverse.dot(missed)
        diagonal, count = inverse.diagonal()[:, None], len(missed)
        errors, gains = corrected / diagonal, (corrected - alone) / diagonal
        left, dropped = errors, 0.0
        for _ in range(2):  # The labels' noise is what is left once the share is right.
            firmness = np.vdot(left, left) / count / _SHARE_SPREAD**2 + np.vdot(gains, gains)
            dropped = min(max(float(np.vdot(errors, gains) / (firmness or 1)), 0.0), 1.0)
            left = errors - dropped * gains
        own, shared = abs(left).sum(), abs(missed).sum()
        lead = math.log(own / shared) if own and shared else 0.0
        self.share = 1 - dropped
        self.belief = (1 + math.tanh(_LABEL_WORTH * (count - 1) * lead / 2)) / 2
        weights: Array = self.share * corrected + dropped * alone
        return weights

    def _scaled(self, x: Array) -> Array:
        """Also divided by the root of their number, so that distances do not grow with it."""
        z: Array = np.minimum(np.maximum((x - self._mean) / self._scale, self._low), self._high)
        return z
