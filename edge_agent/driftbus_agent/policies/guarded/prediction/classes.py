"""From the models' outputs to the probabilities that are served, in classification.

The models are mixed first. A share of the probability then moves to the newest label: the share
that would have given the least Brier score lately. It stays near 0 where labels are independent,
or come too late to help.
"""

import math
from operator import mul
from typing import TypeAlias

import numpy as np

from driftbus_agent.policies import PolicyState
from driftbus_agent.policies.guarded.prediction.mixture import Mixture
from driftbus_shared.model import Array

_SURE, _UNSURE = 0.97, 0.03
"""No model is taken to be surer than this, so that one wrong label cannot take all its weight."""
_HORIZON = 200
_PRIOR_LABELS = 2.0
"""The share starts at 0, as firmly as if this many labels had shown it useless."""
_CHANCE = 0.05
"""A share up to this may be chance, and is not applied."""

_Details: TypeAlias = tuple[Array, int]
"""The mixed output, and the newest label at that time."""


class ClassBlend:
    def __init__(self, corrects: bool) -> None:
        self.models = Mixture()
        self._corrects = corrects
        self._label: int | None = None
        self._gain = self._length = self._share = 0.0

    def serve(self, outputs: Array) -> tuple[Array, _Details | None]:
        mixed: Array = np.array(self.models.weights).dot(outputs)
        if self._label is None or not self._corrects:
            return mixed, None
        served, share = mixed, self._share
        if share > 0:
            served = mixed * (1 - share)
            served[self._label * (len(mixed) > 1)] += share * (len(mixed) > 1 or self._label)
        return served, (mixed, self._label)

    def learn(
        self,
        y: float,
        names: tuple[int, ...],
        then: Array,
        details: _Details | None,
        now: Array,
        delay: int,
    ) -> None:
        """`then` are the outputs of `names` when it predicted."""
        self._label = label = int(y)
        if then.shape[1] == 1:
            chances = [p if label else 1 - p for p in then.ravel().tolist()]
        else:
            chances = then[:, label].tolist()
        bounded = [_SURE if p > _SURE else p if p > _UNSURE else _UNSURE for p in chances]
        self.models.update(names, bounded, delay)
        if details:
            self._learn_share(*details, label, delay)

    def state(self) -> PolicyState:
        return {"share": (self._gain, self._length)}

    def resume(self, state: PolicyState) -> None:
        self._gain, self._length = state.get("share", (0.0, 0.0))

    def _learn_share(self, mixed: Array, last: int, label: int, delay: int) -> None:
        p = mixed.tolist()
        if len(p) == 1:
            p = [1 - p[0], p[0]]
        norm, horizon = sum(map(mul, p, p)), _HORIZON + delay
        self._gain += (last == label) - p[last] - p[label] + norm - self._gain / horizon
        self._length += 1 - 2 * p[last] + norm - self._length / horizon
        share = self._gain / (self._length + _PRIOR_LABELS * math.sqrt(1 + delay))
        self._share = 1.0 if share > 1 else (share - _CHANCE) / (1 - _CHANCE)
