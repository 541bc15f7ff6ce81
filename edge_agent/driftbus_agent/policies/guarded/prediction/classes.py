"""From the models' outputs to the probabilities that are served, in classification.

The models are mixed first. A share of the probability then moves to the newest label: the share
that would have given the least Brier score lately. It stays near 0 where labels are independent,
or come too late to help.
"""

import math
from collections.abc import Sequence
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

_Outputs: TypeAlias = Array | Sequence[float]
"""A row of probabilities for each model, or for two classes just that of the second."""
_Details: TypeAlias = tuple[Sequence[float], int]
"""The mixed output, and the newest label at that time."""


class ClassBlend:
    def __init__(self, corrects: bool) -> None:
        self.models = Mixture()
        self._corrects = corrects
        self._label: int | None = None
        self._gain = self._length = self._share = 0.0

    def serve(self, outputs: _Outputs) -> tuple[Array, _Details | None]:
        weights, label = self.models.weights, self._label
        if isinstance(outputs, np.ndarray):
            served = np.array(weights).dot(outputs)
            mixed = served.tolist()
        else:
            mixed = [sum(map(mul, weights, outputs))]
            served = np.array(mixed)
        if label is None or not self._corrects:
            return served, None
        if (share := self._share) > 0:
            served *= 1 - share
            served[label * (len(mixed) > 1)] += share * (len(mixed) > 1 or label)
        return served, (mixed, label)

    def learn(
        self,
        y: float,
        names: tuple[int, ...],
        then: _Outputs,
        details: _Details | None,
        now: _Outputs,
        delay: int,
    ) -> None:
        """`then` are the outputs of `names` when it predicted."""
        self._label = label = int(y)
        opposite = not label
        if isinstance(then, np.ndarray):
            opposite &= then.shape[1] == 1
            then = then[:, label % then.shape[1]].tolist()
        bounded = []
        for p in then:
            p = 1 - p if opposite else p
            bounded.append(_SURE if p > _SURE else p if p > _UNSURE else _UNSURE)
        self.models.update(names, bounded, delay)
        if details:
            self._learn_share(details, label, delay)

    def state(self) -> PolicyState:
        return {"share": (self._gain, self._length)}

    def resume(self, state: PolicyState) -> None:
        self._gain, self._length = state.get("share", (0.0, 0.0))

    def _learn_share(self, details: _Details, label: int, delay: int) -> None:
        p, last = details
        if len(p) == 1:
            p = 1 - p[0], p[0]
        norm, horizon = sum(map(mul, p, p)), _HORIZON + delay
        self._gain += (last == label) - p[last] - p[label] + norm - self._gain / horizon
        self._length += 1 - 2 * p[last] + norm - self._length / horizon
        share = self._gain / (self._length + _PRIOR_LABELS * math.sqrt(1 + delay))
        self._share = 1.0 if share > 1 else (share - _CHANCE) / (1 - _CHANCE)
