"""From the models' outputs to the value that is served, in regression.

The models are mixed first. A second mixture then weighs that value, the same with the personal
layer's shift, and the newest label. The last two start with almost no weight.

Angles are mixed like other values, once each has been written within half a turn of the leader.
"""

import math
from collections.abc import Sequence
from itertools import repeat
from operator import mul
from typing import TypeAlias

import numpy as np

from driftbus_agent.policies import PolicyState
from driftbus_agent.policies.guarded.prediction.mixture import Mixture
from driftbus_shared import angles
from driftbus_shared.model import Array
from driftbus_shared.scaling import NO_SPREAD, WILD

_RATE = 0.4
"""Nats for each usual error. It is below 1, so that experts that are about as good are averaged."""
_LEAST_LIKELY = 0.1
"""One label costs an expert at most about nine tenths of its weight."""
_USUAL_HORIZON = 64
_BEYOND = 0.1
"""The personal layer may leave the range of the labels by this share of it."""
_START_WEIGHT = 0.02
_MODELS, _PERSONAL, _LAST_LABEL = _CHOICES = (0, 1, 2)

_MEANS = (4, 32, 512)
"""The residual's running means, in labels."""
_TERMS = len(_MEANS) + 4
_RIDGE = 10.0 * np.eye(_TERMS)
"""A term's weight starts at 0, as firmly as if ten labels had shown it useless."""
_HORIZON = 1000
_SMALL = 0.5
"""Below this many usual errors the loss is squared, and above it absolute."""
_LARGE = 8.0
"""No term has more influence than one of this many usual errors."""
_BATCH = 16
"""Labels between two solutions, which only saves time."""

_Details: TypeAlias = tuple[tuple[float, ...], tuple[float, ...]]
"""The three choices, and the personal layer's terms."""


class ValueBlend:
    def __init__(self, corrects: bool, circular: bool = False) -> None:
        self._circular, self._minus = circular, angles.subtraction(circular)
        self.models = Mixture()
        self._corrects = corrects
        self._choices = Mixture(_CHOICES)
        self._choices.set_weight(_MODELS, 1 - _START_WEIGHT)
        self._layer = PersonalLayer(circular)
        self._count = 0
        self._usual = self._served_error = 0.0
        # An angle has no range to keep to: these lie beyond all that it can be mixed to.
        self._low, self._high = (-720.0, 720.0) if circular else (math.inf, -math.inf)
        self._left_out = False

    def is_lone_outlier(self, y: float) -> bool:
        """A label far outside all before it is left out, unless the one before was too."""
        reach = WILD * (self._high - self._low)
        wild = self._count > 2 and not self._low - reach <= y <= self._high + reach
        self._left_out = wild and not self._left_out
        return self._left_out

    def serve(self, outputs: list[float]) -> tuple[Array, _Details | None]:
        value = self._mixed(outputs)
        if not (self._count and self._corrects):
            return self._output(value), None
        layer, low, high = self._layer, self._low, self._high
        if not low <= value <= high:
            low, high = min(low, value), max(high, value)
        terms = layer.terms(value, self._usual or NO_SPREAD * abs(value) or NO_SPREAD)
        margin = _BEYOND * (high - low) + self._usual
        shifted = value + sum(map(mul, layer.weights, terms))
        if not low <= shifted <= high:
            shifted = min(max(shifted, low - margin), high + margin)
        choices = (value, shifted, value + terms[0] if self._circular else layer.label)
        return self._output(sum(map(mul, self._choices.weights, choices))), (choices, terms)

    def learn(
        self,
        y: float,
        names: tuple[int, ...],
        then: Sequence[float],
        details: _Details | None,
        now: list[float],
        delay: int,
    ) -> None:
        """`then` are the outputs of `names` when it predicted, and `now` the present ones."""
        value = details[0][_MODELS] if details and not delay else self._mixed(now)
        minus = self._minus
        error = abs(minus(y, details[0][_MODELS] if details else value))
        if self._count:
            share = 1 / (self._count if self._count < _USUAL_HORIZON else _USUAL_HORIZON)
            self._usual += share * (error - self._usual)
            if details:
                choices, terms = details
                served = sum(map(mul, self._choices.weights, choices))
                self._served_error += share * (abs(minus(y, served)) - self._served_error)
                likelihoods = self._likelihoods(y, choices, self._served_error)
                self._choices.update(_CHOICES, likelihoods, delay)
                self._layer.learn(terms, minus(y, choices[_MODELS]), delay)
        if self._usual:
            self.models.update(names, self._likelihoods(y, then, self._usual), delay)
        self._layer.add_label(y, minus(y, value) * bool(self._count))
        self._count += 1
        if not self._low <= y <= self._high:
            self._low, self._high = min(self._low, y), max(self._high, y)

    def state(self) -> PolicyState:
        if not self._count:
            return {}
        errors = (self._count, self._usual, self._served_error, self._low, self._high)
        return {"errors": errors, "choices": tuple(self._choices.weights), **self._layer.state()}

    def resume(self, state: PolicyState) -> None:
        if "errors" in state:
            count, self._usual, self._served_error, self._low, self._high = state["errors"]
            self._count, self._choices.weights = int(count), list(state["choices"])
            self._layer.resume(state)

    def _mixed(self, outputs: list[float]) -> float:
        """Even the least weight would let one wild model spoil it, so all stay near the leader."""
        weights, reach = self.models.weights, WILD * self._usual if self._count else math.inf
        leader = outputs[weights.index(max(weights))]
        if self._circular:
            outputs = _around(leader, outputs)
        low, high, mixed = leader - reach, leader + reach, 0.0
        for at, value in enumerate(outputs):
            mixed += weights[at] * (low if value < low else high if value > high else value)
        return mixed

    def _output(self, value: float) -> Array:
        return np.array(angles.point(value) if self._circular else [value])

    def _likelihoods(self, y: float, values: Sequence[float], usual: float) -> list[float]:
        """Each over the best one's."""
        errors = list(map(abs, map(self._minus, repeat(y), values)))
        least, rate = min(errors), _RATE / (usual or NO_SPREAD)
        for at, error in enumerate(errors):
            errors[at] = math.exp(rate * (least - error)) + _LEAST_LIKELY
        return errors


def _around(centre: float, values: list[float]) -> list[float]:
    """The same angles, each within half a turn of `centre`."""
    return [centre + angles.difference(value, centre) for value in values]


class PersonalLayer:
    """A ridge regression of the models' next residual on terms from the device's recent labels.

    All is in multiples of `usual`, the models' usual error, and large errors are weighted down. It
    learns from the terms that it had when it predicted, and computes its error afresh with its
    present weights. So however late a label comes, it cannot make the layer oscillate.
    """

    def __init__(self, circular: bool = False) -> None:
        self._minus = angles.subtraction(circular)
        self.label = 0.0
        self._count = 0
        self._step = self._residual = 0.0
        self._means = [0.0] * len(_MEANS)
        self.weights = [0.0] * _TERMS
        """The shift is the sum of the `terms`, each times its weight."""
        self._moments = np.zeros((_TERMS + 1, _TERMS + 1))
        self._batch: list[float] = []
        """For each label: the terms, the residual, and the root of its delay."""

    def terms(self, value: float, usual: float) -> tuple[float, ...]:
        """The newest label less `value`, its step and residual, the means, `usual`."""
        return (self._minus(self.label, value), self._step, self._residual, *self._means, usual)

    def learn(self, terms: tuple[float, ...], residual: float, delay: int) -> None:
        """`residual` is that of the value that `terms` were made for."""
        self._batch += terms
        self._batch += residual, math.sqrt(1 + delay)
        labels = len(self._batch) // (_TERMS + 2)
        if labels >= _BATCH or labels > self._count // _BATCH:
            self._solve(np.array(self._batch).reshape(labels, -1))
            self._batch = []

    def add_label(self, y: float, residual: float) -> None:
        """The newest label, and the present models' residual on its sample."""
        self._step = self._minus(y, self.label) if self._count else 0.0
        self._count = count = self._count + 1
        self.label, self._residual = y, residual
        means = self._means
        for at, length in enumerate(_MEANS):
            means[at] += (residual - means[at]) / (length if length < count else count)

    def state(self) -> PolicyState:
        latest = (self._count, self.label, self._step, self._residual, *self._means)
        return {"latest": latest, "moments": tuple(self._moments.ravel().tolist())}

    def resume(self, state: PolicyState) -> None:
        count, self.label, self._step, self._residual, *self._means = state["latest"]
        self._count, self._moments = int(count), np.reshape(state["moments"], self._moments.shape)
        self._update_weights()

    def _solve(self, batch: Array) -> None:
        rows = batch[:, :-1] / batch[:, _TERMS - 1, None]
        errors = abs(rows.dot([*self.weights, -1.0]))
        leverage = np.maximum.reduce(abs(rows[:, :-1]), 1, initial=_LARGE) / _LARGE
        weighted = rows.T / (np.maximum(errors, _SMALL * leverage) * leverage * batch[:, -1])
        self._moments = self._moments * (1 - len(rows) / _HORIZON) + weighted.dot(rows)
        self._update_weights()

    def _update_weights(self) -> None:
        gram = self._moments[:-1, :-1] + _RIDGE
        self.weights = np.linalg.solve(gram, self._moments[:-1, -1]).tolist()
