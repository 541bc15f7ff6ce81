"""The built-in MLP compiled with numba: the same steps as the NumPy learner, in one call each."""

from collections.abc import Sequence

import numpy as np

from driftbus_agent.learners import Backend
from driftbus_agent.learners._flat import (
    FlatBackend,
    flatten,
    layer_sizes,
    scaling_table,
    unflatten,
)
from driftbus_agent.learners._kernels import BLOCK, TASKS, learn, predict
from driftbus_shared.model import Array, Model
from driftbus_shared.spec import FleetSpec


def _layout(spec: FleetSpec) -> Array:
    tanh = spec.model.activation == "tanh"
    return np.array([TASKS[spec.data.task], tanh, *layer_sizes(spec)], dtype=np.int64)


def _work(spec: FleetSpec) -> Array:
    return np.empty(2 * BLOCK * sum(size + 1 for size in layer_sizes(spec)))


def _pack(spec: FleetSpec, model: Model) -> Array:
    return np.concatenate([scaling_table(model.scaling), flatten(spec, model.weights)])


class NumbaLearner:
    def __init__(self, spec: FleetSpec, model: Model) -> None:
        self._spec, self._scaling = spec, model.scaling
        self._outputs, self._rate = spec.data.outputs, spec.training.learning_rate
        self._layout, self._model, self._work = _layout(spec), _pack(spec, model), _work(spec)
        self._adam = np.zeros(3 * len(self._model))
        self._steps = 0

    def predict(self, x: Array) -> Array:
        out = np.empty(self._outputs)
        predict(self._layout, self._model, self._work, x, out)
        return out

    def learn(self, x: Array, y: Array) -> None:
        self._steps += 1
        learn(self._layout, self._model, self._work, self._adam, x, y, self._steps, self._rate)

    def model(self) -> Model:
        weights = self._model[4 * self._spec.data.inputs + 2 :]
        return Model(weights=unflatten(self._spec, weights), scaling=self._scaling)

    def load(self, model: Model) -> None:
        self._model[:] = _pack(self._spec, model)
        self._scaling = model.scaling


class NumbaPanel:
    def __init__(self, spec: FleetSpec, models: Sequence[Model]) -> None:
        self._layout, self._work = _layout(spec), _work(spec)
        self._models = np.concatenate([_pack(spec, model) for model in models])
        self._out = np.empty((len(models), spec.data.outputs))
        self._flat_out = self._out.ravel()

    def predict(self, x: Array) -> Array:
        predict(self._layout, self._models, self._work, x, self._flat_out)
        return self._out.copy()

    def predict_many(self, x: Array) -> Array:
        models, outputs = self._out.shape
        out = np.empty((models, len(x), outputs))
        predict(self._layout, self._models, self._work, x.ravel(), out.ravel())
        return out


def backend(spec: FleetSpec, module: str | None = None) -> Backend:
    return FlatBackend("numba", spec, module, NumbaLearner, NumbaPanel)
