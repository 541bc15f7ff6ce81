"""Which cluster suits a device that has no labels to judge by.

It is the likeliest one, given the device's recent inputs. A cluster's scaling says where its
members' inputs lie, and its size how likely a device is to belong there at all. A stretch of one
device's rows counts as a single observation, since they are far from independent.
"""

import math
from collections import deque

import numpy as np

from driftbus_agent.policies import Membership
from driftbus_shared.messages import Version
from driftbus_shared.model import Array

TRAINED_VERSION = 10
"""A cluster's model is worth its full weight from this version on."""
_KEPT, _REVIEW_EVERY = 256, 64
_DEGREES_OF_FREEDOM = 3.0
"""Of the Student distribution that inputs are taken to have, so that no wild value decides."""
_SWITCH_MARGIN = 0.5
"""Nats by which another cluster must lead. Scalings are not kept more exactly than that."""


class Borrowing:
    def __init__(self, membership: Membership) -> None:
        self.cluster: int | None = None
        self._cache = membership.cache
        layout = membership.spec.data.layout
        self._readings = sum(one.is_reading for one in layout)
        self._recent: deque[Array] = deque(maxlen=_KEPT)
        self._rows = self._due = 0

    def see(self, x: Array) -> bool:
        """Says whether the choice has changed."""
        self._recent.append(x)
        self._rows += 1
        if self._rows < self._due:
            return False
        self._due = self._rows + min(self._rows, _REVIEW_EVERY)
        before = self.cluster
        self.review()
        return self.cluster != before

    def review(self) -> None:
        models = self._cache.models
        if len(models) < 2:
            self.cluster = next(iter(models), None)
            return
        x = np.array([row[: self._readings] for row in self._recent])
        self.cluster = max(
            models,
            key=lambda c: self._log_posterior(models[c], x) + _SWITCH_MARGIN * (c == self.cluster),
        )

    def _log_posterior(self, version: Version, x: Array) -> float:
        """Rounds count like members: a model that has had few is not worth much yet."""
        prior = math.log(max(version.members, 1) * min(version.version + 1, TRAINED_VERSION))
        if not len(x):
            return prior
        scaling = version.model.scaling
        mean, scale = (np.array(v[: self._readings]) for v in (scaling.mean, scaling.scale))
        z = (x - mean) / scale / math.sqrt(_DEGREES_OF_FREEDOM)
        distance = np.log(np.hypot(1, z)).mean(axis=0)
        return prior - float((np.log(scale) + (_DEGREES_OF_FREEDOM + 1) * distance).sum())
