"""What counts as an error for `retrain`, whose detectors take only right or wrong."""

import math

from driftbus_shared.model import Array
from driftbus_shared.outputs import losses
from driftbus_shared.spec import Task

_HORIZON = 500
_DEVIATIONS = 2.0


class Judge:
    """A wrong class; in regression, an unusually large residual.

    That is one more than two standard deviations above the mean of the device's absolute residuals,
    both weighted exponentially over about 500 samples.
    """

    def __init__(self, task: Task | None) -> None:
        self._task = task
        self._count = 0
        self._mean = 0.0
        self._variance = 0.0

    @property
    def _limit(self) -> float:
        return self._mean + _DEVIATIONS * math.sqrt(self._variance)

    def is_error(self, output: Array, y: float) -> bool:
        """Judge the device's own prediction, and count it towards what is usual."""
        residual = float(losses(self._task, output, y))
        if self._task != "regression":
            return residual > 0
        error = residual > self._limit
        self._count = min(self._count + 1, _HORIZON)
        step = residual - self._mean
        self._mean += step / self._count
        self._variance += (step * (residual - self._mean) - self._variance) / self._count
        return error

    def errors(self, outputs: Array, y: Array) -> Array:
        """Judge any models' outputs by the same rule."""
        return losses(self._task, outputs, y) > self._limit
