"""The arithmetic of training and prediction. Each module here has a `backend` function.

Everything takes and returns raw units: a learner applies its model's scaling itself. Inputs are
finite C-contiguous float64. A label is a class's position as a float, or the target's value. An
*output* is float64 with `spec.data.outputs` values: the probability of the second class, of every
class, or the predicted target. An angle's label is in degrees, and its output is its sine and
cosine.
"""

import importlib.util
from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np

from driftbus_shared.model import Array, Model, Weights
from driftbus_shared.plugins import Choices
from driftbus_shared.spec import FleetSpec

LEARNERS = Choices("learner", __name__, "driftbus.learners")

HUBER = 0.1
"""Regression trains on the Huber loss of the scaled target, which turns linear here."""


class Learner(Protocol):
    """One model in training, with Adam."""

    def predict(self, x: Array) -> Array:
        """The output for one sample, in a new array. Changes nothing."""

    def step(self, x: Array, y: Array) -> None:
        """One step on the mean loss of a batch: `x` is (n, inputs) and `y` is (n,)."""

    def model(self) -> Model:
        """The weights as float32, with their scaling. Later steps leave it as it is."""

    def load(self, model: Model) -> None:
        """Take a copy of these weights, and their scaling. The optimiser keeps its state."""


class Panel(Protocol):
    """One or more models, each with its own scaling, evaluated together."""

    def predict(self, x: Array) -> Array:
        """(models, outputs) for one sample, in a new array."""

    def predict_many(self, x: Array) -> Array:
        """(models, n, outputs) for n samples."""


class Backend(Protocol):
    """Makes learners and panels for one spec."""

    def initial_weights(self, rng: np.random.Generator) -> Weights: ...

    def learner(self, model: Model) -> Learner: ...

    def panel(self, models: Sequence[Model], learners: Sequence[Learner] = ()) -> Panel:
        """The `learners`, which this backend made, come last. Each call sees them as they are."""


def load_backend(
    name: str,
    spec: FleetSpec,
    module: str | None = None,
    options: Mapping[str, object] | None = None,
) -> Backend:
    """`auto` is torch for a custom `module`, else numba if it is installed, else NumPy.

    `module` is "package.module:callable", and comes only from the device's own configuration.
    """
    if name == "auto":
        name = "torch" if module else "numba" if importlib.util.find_spec("numba") else "numpy"
    backend: Backend = LEARNERS.factory(name, "backend", options or {})(spec, module)
    return backend
