"""The tabular problem: points in the unit square, either side of a line that can be rotated."""

from typing import NamedTuple, Self

import numpy as np
from river.datasets import synth
from sklearn.svm import LinearSVC

from driftbus_shared.model import Array

RIVER_SEED = 2


class Boundary(NamedTuple):
    """A line through `centre`. Class 1 lies on the side that `normal` points to."""

    centre: Array
    normal: Array

    @classmethod
    def fit(cls, points: Array, labels: Array) -> Self:
        """A linear SVM's line, centred halfway between the square's left and right edges."""
        svm = LinearSVC(dual=False).fit(points, labels)
        (wx, wy), bias = svm.coef_[0], svm.intercept_[0]
        return cls(np.array([0.5, -(bias + 0.5 * wx) / wy]), svm.coef_[0] / np.hypot(wx, wy))

    def rotated(self, degrees: float) -> Self:
        """Counterclockwise, about the centre."""
        cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
        return self._replace(normal=np.array([[cos, -sin], [sin, cos]]) @ self.normal)

    def label(self, x: Array) -> Array:
        """Only the first two features count."""
        side: Array = (x[:, :2] - self.centre) @ self.normal > 0
        return side.astype(np.int64)


def generate(count: int) -> tuple[Array, Array]:
    """The first points of river's Hyperplane and their labels, without its label noise."""
    stream = synth.Hyperplane(seed=RIVER_SEED, n_features=2, noise_percentage=0.0)
    rows = np.array([(x[0], x[1], y) for x, y in stream.take(count)])
    return rows[:, :2], rows[:, 2].astype(np.int64)


def with_noisy_features(points: Array, count: int, rng: np.random.Generator) -> Array:
    """Append standard normal columns, each scaled so that it spans [0, 1] like the real two."""
    noise = rng.standard_normal((len(points), count))
    noise = (noise - noise.min(axis=0)) / np.ptp(noise, axis=0)
    return np.hstack([points, noise]).astype(np.float32)
