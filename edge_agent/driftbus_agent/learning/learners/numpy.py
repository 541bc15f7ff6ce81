"""The built-in MLP in NumPy: the learner of the base install.

At these sizes the time goes into calling NumPy, not into arithmetic. So most steps are one call
that writes into a buffer made earlier (often the last argument), and constants are arrays, which
spares a conversion. Activations are (units + 1, samples): a row of ones multiplies the bias.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from driftbus_agent.learning.learners import HUBER, Backend
from driftbus_agent.learning.learners._flat import (
    BETA1,
    BETA2,
    EPSILON,
    NEGLIGIBLE,
    FlatBackend,
    FlatLearner,
    FlatPanel,
    layer_sizes,
    table_size,
)
from driftbus_shared import angles
from driftbus_shared.model import Array, Model
from driftbus_shared.spec import FleetSpec

_ZERO, _ONE, _BETA1, _BETA2 = (np.array(value) for value in (0.0, 1.0, BETA1, BETA2))
_CERTAIN = np.array(40.0)
"""From this logit on, a probability is exactly 1."""
_SWEEP = 512
"""Steps between sweeps for negligible moments. Too few for one to decay into a denormal."""
_ACTIVATIONS = 16_384
"""A panel works through many samples in blocks of about this many values, to bound its memory."""
_FEWEST = 16


def _layers(sizes: Sequence[int], vectors: Array) -> list[Array]:
    """Views of a flat vector, or of a stack of them, as each layer's matrix."""
    layers, start = [], 0
    for inputs, outputs in itertools.pairwise(sizes):
        end = start + (inputs + 1) * outputs
        layers.append(vectors[..., start:end].reshape(*vectors.shape[:-1], inputs + 1, outputs))
        start = end
    return layers


class _Forward:
    """The buffers that take `samples` samples through one model, or through a stack of models.

    NumPy is quickest on whole arrays of one shape. So the scaling is copied for each sample, and
    scaling and ReLU also pass over the row of ones, which they leave as it is.
    """

    def __init__(self, spec: FleetSpec, packed: Array, samples: int) -> None:
        stack, sizes = packed.shape[:-1], layer_sizes(spec)
        self._table, vectors = packed[..., : table_size(spec)], packed[..., table_size(spec) :]
        self._task, self._relu = spec.data.task, spec.model.activation == "relu"
        self._product: Callable[..., Array] = np.matmul if stack else np.ndarray.dot
        self.padded = [np.ones((*stack, size + 1, samples)) for size in sizes[:-1]]
        self.units = [activations[..., :-1, :] for activations in self.padded]
        matrices = [layer.swapaxes(-1, -2) for layer in _layers(sizes, vectors)]
        layers = zip(matrices, self.padded, self.units[1:], self.padded[1:], strict=False)
        self._hidden, self._last = list(layers), matrices[-1]
        self._scaling = list(np.ones((4, *self.padded[0].shape)))
        self._scaling[2][..., -1, :] = 0.0
        self._target = list(np.empty((2, *stack, sizes[-1], samples)))
        self.copy_scaling()

    def copy_scaling(self) -> None:
        inputs = self.units[0].shape[-2]
        for at, copy in enumerate(self._scaling):
            copy[..., :-1, :] = self._table[..., at * inputs : (at + 1) * inputs, None]
        for at, copy in enumerate(self._target):
            copy[...] = self._table[..., at - 2, None, None]

    def run(self, x: Array) -> Array:
        """From (inputs, samples) to a new (…, outputs, samples)."""
        low, high, mean, scale = self._scaling
        above, product = self.padded[0], self._product
        self.units[0][...] = x
        # Clipping comes first, so that no input is large enough to overflow.
        np.maximum(above, low, out=above)
        np.minimum(above, high, out=above)
        above -= mean
        above /= scale
        for matrix, below, units, above in self._hidden:
            product(matrix, below, units)
            if self._relu:
                np.maximum(above, _ZERO, out=above)
            else:
                np.tanh(units, units)
        out = product(self._last, above)
        if self._task == "regression":
            mean, scale = self._target
            return out * scale + mean  # type: ignore[no-any-return]
        if self._task == "binary":
            odds = np.exp(np.minimum(out, _CERTAIN))
            return odds / (odds + _ONE)  # type: ignore[no-any-return]
        out = np.exp(out - np.maximum.reduce(out, -2, keepdims=True))
        out /= np.add.reduce(out, -2, keepdims=True)
        return out  # type: ignore[no-any-return]


class NumpyLearner(FlatLearner):
    def __init__(self, spec: FleetSpec, model: Model) -> None:
        super().__init__(spec, model)
        self._task, self._relu = spec.data.task, spec.model.activation == "relu"
        self._rate = spec.training.learning_rate
        self._classes = np.arange(float(spec.data.outputs))[:, None]
        self._gradient, self._first, self._second = np.zeros((3, len(self._vector)))
        self._steps = 0
        self._weights = [layer[:-1] for layer in _layers(layer_sizes(spec), self._vector)]
        self._gradients = _layers(layer_sizes(spec), self._gradient)
        forward = functools.partial(_Forward, spec, self.packed)
        self._forward = functools.lru_cache(maxsize=4)(forward)

    def load(self, model: Model) -> None:
        before = self.scaling
        super().load(model)
        if self.scaling is not before:
            self._forward.cache_clear()

    def predict(self, x: Array) -> Array:
        return self._forward(1).run(x[:, None]).ravel()

    def step(self, x: Array, y: Array) -> None:
        forward = self._forward(len(y))
        delta = self._loss_gradient(forward.run(x.T), y)
        for layer in range(len(self._weights) - 1, 0, -1):
            forward.padded[layer].dot(delta.T, self._gradients[layer])
            delta, units = self._weights[layer].dot(delta), forward.units[layer]
            delta *= np.sign(units) if self._relu else _ONE - units * units
        forward.padded[0].dot(delta.T, self._gradients[0])
        self._adam()

    def _loss_gradient(self, out: Array, y: Array) -> Array:
        """Of the mean loss, by the last layer's result. For every task: output minus label."""
        if self._task == "multiclass":
            delta: Array = out - (y == self._classes)
        else:
            delta = out - (angles.points(y).T if len(out) == 2 else y[None])
        if self._task == "regression":
            scale = self.scaling.target_scale
            delta = np.minimum(np.maximum(delta, -HUBER * scale), HUBER * scale)
            delta /= scale * len(y)
        elif len(y) > 1:
            delta /= float(len(y))
        return delta

    def _adam(self) -> None:
        """Adam. The moments are kept without their factors 1 - β, which the scalars make up for."""
        work, first, second = self._gradient, self._first, self._second
        self._steps += 1
        self.changes += 1
        first *= _BETA1
        first += work
        work *= work
        second *= _BETA2
        second += work
        correction = math.sqrt((1 - BETA2**self._steps) / (1 - BETA2))
        np.sqrt(second, work)
        work += EPSILON * correction
        np.divide(first, work, work)
        work *= self._rate * correction * (1 - BETA1) / (1 - BETA1**self._steps)
        self._vector -= work
        if self._steps % _SWEEP == 0:
            first[np.abs(first) < NEGLIGIBLE] = 0.0
            second[second < NEGLIGIBLE] = 0.0


class NumpyPanel(FlatPanel):
    def __init__(
        self, spec: FleetSpec, models: Sequence[Model], learners: Sequence[FlatLearner]
    ) -> None:
        super().__init__(spec, models, learners)
        self._forward = functools.partial(_Forward, spec, self._packed)
        self._models, self._outputs = len(self._packed), spec.data.outputs
        self._block = max(_FEWEST, _ACTIVATIONS // (self._models * sum(layer_sizes(spec))))

    @functools.cached_property
    def _one(self) -> _Forward:
        return self._forward(1)

    def _rescaled(self) -> None:
        self._one.copy_scaling()

    def predict(self, x: Array) -> Array:
        self._catch_up()
        return self._one.run(x[:, None])[..., 0]

    def predict_many(self, x: Array) -> Array:
        self._catch_up()
        out = np.empty((self._models, len(x), self._outputs))
        if size := min(len(x), self._block):
            forward = self._forward(size)
            for start in (*range(0, len(x) - size, size), len(x) - size):  # the last may overlap
                rows = slice(start, start + size)
                out[:, rows] = forward.run(x[rows].T).swapaxes(1, 2)
        return out


def backend(spec: FleetSpec, module: str | None = None) -> Backend:
    return FlatBackend("numpy", spec, module, NumpyLearner, NumpyPanel)
