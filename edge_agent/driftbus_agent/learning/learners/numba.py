"""The built-in MLP compiled with numba: the same steps as the NumPy learner, in one call each."""

import functools
from collections.abc import Sequence

import numpy as np

from driftbus_agent.learning.learners import Backend
from driftbus_agent.learning.learners._flat import FlatBackend, FlatLearner, FlatPanel, layer_sizes
from driftbus_agent.learning.learners._kernels import BLOCK, TASKS, learn, predict
from driftbus_shared.model import Array, Model
from driftbus_shared.spec import FleetSpec

_LINE = 8
"""Values in a cache line."""


def _buffers(spec: FleetSpec) -> tuple[Array, Array]:
    return _layout_and_work(TASKS[str(spec.data.task)], spec.model.activation, *layer_sizes(spec))


@functools.lru_cache(maxsize=2)
def _layout_and_work(task: int, activation: str, *sizes: int) -> tuple[Array, Array]:
    """All models of one shape share them, as a kernel holds the GIL and leaves nothing in `work`.

    That starts on a cache line, so that no vector instruction of a full block straddles two.
    """
    count = 2 * BLOCK * sum(size + 1 for size in sizes)
    room = np.empty(count + _LINE)
    start = -room.ctypes.data // room.itemsize % _LINE
    return np.array([task, activation == "tanh", *sizes], np.int64), room[start : start + count]


class NumbaLearner(FlatLearner):
    def __init__(self, spec: FleetSpec, model: Model) -> None:
        super().__init__(spec, model)
        self._outputs, self._rate = spec.data.outputs, spec.training.learning_rate
        self._layout, self._work = _buffers(spec)
        self._adam = np.zeros(3 * len(self.packed))
        self._steps = 0

    def predict(self, x: Array) -> Array:
        out = np.empty(self._outputs)
        predict(self._layout, self.packed, self._work, x, out)
        return out

    def step(self, x: Array, y: Array) -> None:
        self._steps += 1
        self.changes += 1
        learn(self._layout, self.packed, self._work, self._adam, x, y, self._steps, self._rate)


class NumbaPanel(FlatPanel):
    def __init__(
        self, spec: FleetSpec, models: Sequence[Model], learners: Sequence[FlatLearner]
    ) -> None:
        super().__init__(spec, models, learners)
        self._layout, self._work = _buffers(spec)
        self._out = np.empty((len(self._packed), spec.data.outputs))
        self._models, self._flat_out = self._packed.ravel(), self._out.ravel()

    def predict(self, x: Array) -> Array:
        self._catch_up()
        predict(self._layout, self._models, self._work, x, self._flat_out)
        return self._out.copy()

    def predict_many(self, x: Array) -> Array:
        self._catch_up()
        models, outputs = self._out.shape
        out = np.empty((models, len(x), outputs))
        predict(self._layout, self._models, self._work, x.ravel(), out.ravel())
        return out


def backend(spec: FleetSpec, module: str | None = None) -> Backend:
    return FlatBackend("numba", spec, module, NumbaLearner, NumbaPanel)
