"""How much one sample says, in nats: for one model over another, or for a rise in a model's loss.

A sample's *loss* is 1 for a wrong class and 0 for a right one, or the absolute error. Every figure
here is relative to the loss that is expected, so none has a unit.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple, Protocol

import numpy as np

from driftbus_shared.messages import MAX_LOSS, Reason
from driftbus_shared.model import Array
from driftbus_shared.outputs import losses
from driftbus_shared.spec import Task

_UNLIKELIEST, _LIKELIEST = 0.03, 0.97
"""No sample may decide alone: probabilities are held to these, and errors to `_CAP` usual ones."""
_CAP = 6.0
_MOST, _LEAST = -math.log(_UNLIKELIEST), -math.log(_LIKELIEST)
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
    wide_margin: float
    """The same, against a model that errs no more than is expected of it."""

    def first_loss(self, outputs: Array, y: float) -> float:
        """That of the first of several models, on one sample."""

    def losses(self, outputs: Array, y: Array) -> Array:
        """For (..., n, outputs) against n labels."""

    def cautious_mean(self, losses: Array) -> float:
        """What to expect after seeing only these."""

    def surprises(self, outputs: Array, y: float, usual: float) -> list[float]:
        """Each model's negative log-likelihood of one label, where `usual` is a typical loss."""

    def all_surprises(self, outputs: Array, y: Array, usual: float) -> Array: ...

    def rises(self, expected: float) -> list[Rise]:
        """The ways in which a loss may have risen from `expected`, smallest first."""

    def variance(self, expected: float) -> float:
        """Of a loss, as `rises` assumes it."""


class ClassEvidence:
    """Errors are coin flips. A rise turns some share of the right answers wrong."""

    margin, wide_margin = 0.03, 0.15

    def __init__(self, task: Task) -> None:
        self._task = task

    def first_loss(self, outputs: Array, y: float) -> float:
        answer = outputs.item(0) > 0.5 if self._task == "binary" else int(outputs[0].argmax())
        return 0.0 if answer == y else 1.0

    def losses(self, outputs: Array, y: Array) -> Array:
        return losses(self._task, outputs, y)

    def cautious_mean(self, losses: Array) -> float:
        return (float(losses.sum()) + 1) / (len(losses) + 2)

    def surprises(self, outputs: Array, y: float, usual: float) -> list[float]:
        binary = self._task == "binary"
        surprises, flipped = [], binary and not y
        for chance in (outputs.ravel() if binary else outputs[:, int(y)]).tolist():
            p = 1.0 - chance if flipped else chance
            surprises.append(
                _LEAST if p > _LIKELIEST else -math.log(p) if p > _UNLIKELIEST else _MOST
            )
        return surprises

    def all_surprises(self, outputs: Array, y: Array, usual: float) -> Array:
        if self._task == "binary":
            chances = np.abs(1 - y - outputs[..., 0])
        else:
            chances = outputs[..., np.arange(len(y)), y.astype(int)]
        surprises: Array = -np.log(np.clip(chances, _UNLIKELIEST, _LIKELIEST))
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

    margin, wide_margin = 0.15, 0.6

    def first_loss(self, outputs: Array, y: float) -> float:
        predicted: float = outputs.item(0)
        return abs(y - predicted)

    def losses(self, outputs: Array, y: Array) -> Array:
        return losses("regression", outputs, y)

    def cautious_mean(self, losses: Array) -> float:
        return min(float(losses.mean()), MAX_LOSS)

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


def reason(test: str, values: Mapping[str, float | None]) -> Reason:
    """Figures that are unknown, or that a broken model has made infinite, are left out."""
    kept = {name: v for name, v in values.items() if v is not None and math.isfinite(v)}
    return Reason(
        test=test,
        values={name: float(f"{v:.4g}") if isinstance(v, float) else v for name, v in kept.items()},
    )


def _error_rate(expected: float) -> float:
    return min(max(expected, _LEAST_ERROR_RATE), 1 - _LEAST_ERROR_RATE)
