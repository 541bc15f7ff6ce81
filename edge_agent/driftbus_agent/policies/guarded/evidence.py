"""How much one sample says, in nats: for one model over another, or for a rise in a model's loss.

A *residual* is 1 for a wrong class and 0 for a right one, or the label less the prediction. Its
size is the loss. Every figure here is relative to the loss that is expected, so none has a unit.
"""

import math
from typing import NamedTuple, Protocol

import numpy as np

from driftbus_shared.model import Array
from driftbus_shared.outputs import answer, losses
from driftbus_shared.spec import Task

_UNLIKELIEST = 0.03
"""No sample may decide alone: probabilities count as at least this, and errors as at most `_CAP`."""
_CAP = 6.0
_LEAST_ERROR_RATE = 0.005
_TURNED_WRONG = (0.08, 0.25, 0.8)
_TIMES_WIDER = (1.6, 4.0)


class Rise(NamedTuple):
    """A loss `l` is `slope * min(l, cap) + offset` nats of evidence for this rise."""

    slope: float
    offset: float
    cap: float


class Evidence(Protocol):
    margin: float
    """Nats per sample by which a model must be better before it counts as a different one."""

    def residual(self, output: Array, y: float) -> float: ...

    def residuals(self, outputs: Array, y: Array) -> Array:
        """For (..., n, outputs) against n labels."""

    def surprises(self, outputs: Array, y: float, usual: float) -> list[float]:
        """Each model's negative log-likelihood of one label, where `usual` is a typical loss."""

    def all_surprises(self, outputs: Array, y: Array, usual: float) -> Array: ...

    def rises(self, expected: float) -> list[Rise]:
        """The ways in which a loss may have risen from `expected`, smallest first."""

    def variance(self, expected: float) -> float:
        """Of a loss, as `rises` assumes it."""


class ClassEvidence:
    """Errors are coin flips. A rise turns some share of the right answers wrong."""

    margin = 0.03

    def __init__(self, task: Task) -> None:
        self._task = task

    def residual(self, output: Array, y: float) -> float:
        return float(answer(self._task, output) != y)

    def residuals(self, outputs: Array, y: Array) -> Array:
        return losses(self._task, outputs, y)

    def surprises(self, outputs: Array, y: float, usual: float) -> list[float]:
        if self._task != "binary":
            chances = outputs[:, int(y)].tolist()
        else:
            chances = outputs.ravel().tolist() if y else [1 - p for p in outputs.ravel().tolist()]
        low, high = _UNLIKELIEST, 1 - _UNLIKELIEST
        return [-math.log(high if p > high else p if p > low else low) for p in chances]

    def all_surprises(self, outputs: Array, y: Array, usual: float) -> Array:
        if self._task == "binary":
            chances = np.abs(1 - y - outputs[..., 0])
        else:
            chances = outputs[..., np.arange(len(y)), y.astype(int)]
        surprises: Array = -np.log(np.clip(chances, _UNLIKELIEST, 1 - _UNLIKELIEST))
        return surprises

    def rises(self, expected: float) -> list[Rise]:
        p = _error_rate(expected)
        rises = []
        for share in _TURNED_WRONG:
            right = math.log(1 - share)
            rises.append(Rise(math.log(1 + share * (1 - p) / p) - right, right, 1.0))
        return rises

    def variance(self, expected: float) -> float:
        return _error_rate(expected) * (1 - _error_rate(expected))


class ValueEvidence:
    """Residuals have a Laplace distribution. A rise widens it."""

    margin = 0.15

    def residual(self, output: Array, y: float) -> float:
        predicted: float = output.item()
        return y - predicted

    def residuals(self, outputs: Array, y: Array) -> Array:
        residuals: Array = y - outputs[..., 0]
        return residuals

    def surprises(self, outputs: Array, y: float, usual: float) -> list[float]:
        sizes = [abs(y - value) / usual for value in outputs.ravel().tolist()]
        return [size if size < _CAP else _CAP + math.log(size / _CAP) for size in sizes]

    def all_surprises(self, outputs: Array, y: Array, usual: float) -> Array:
        sizes = np.abs(y - outputs[..., 0]) / usual
        surprises: Array = np.minimum(sizes, _CAP) + np.log(np.maximum(sizes / _CAP, 1))
        return surprises

    def rises(self, expected: float) -> list[Rise]:
        return [Rise((1 - 1 / k) / expected, -math.log(k), _CAP * expected) for k in _TIMES_WIDER]

    def variance(self, expected: float) -> float:
        return expected * expected


def evidence_for(task: Task) -> Evidence:
    return ValueEvidence() if task == "regression" else ClassEvidence(task)


def _error_rate(expected: float) -> float:
    return min(max(expected, _LEAST_ERROR_RATE), 1 - _LEAST_ERROR_RATE)
