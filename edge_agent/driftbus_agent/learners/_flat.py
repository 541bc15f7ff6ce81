"""The built-in MLP as one vector of float64, which is how the NumPy and numba learners hold it.

The vector is w0, b0, w1, b1… A bias follows its weights, so a layer is one (inputs + 1, outputs)
matrix, and Adam sees one array. Double precision costs next to nothing at these sizes, and its
range keeps a squared gradient finite whatever a sensor says.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from driftbus_agent.learners import Learner, Panel
from driftbus_shared.errors import UserError
from driftbus_shared.model import Array, Model, Weights, initial_weights
from driftbus_shared.spec import FleetSpec, Scaling

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8
"""torch's defaults for Adam."""

NEGLIGIBLE = 1e-100
"""A dead unit's moments decay for ever. Below this they are zeroed, as denormals are slow."""


def layer_sizes(spec: FleetSpec) -> tuple[int, ...]:
    return (spec.data.inputs, *spec.model.hidden, spec.data.outputs)


def flatten(spec: FleetSpec, weights: Weights) -> Array:
    return np.concatenate([weights[name].ravel() for name in spec.shapes], dtype=np.float64)


def unflatten(spec: FleetSpec, vector: Array) -> Weights:
    weights, start = {}, 0
    for name, shape in spec.shapes.items():
        end = start + math.prod(shape)
        weights[name] = vector[start:end].reshape(shape).astype(np.float32)
        start = end
    return weights


def scaling_table(scaling: Scaling) -> Array:
    """Each input's lowest and highest value, mean and scale; then the target's mean and scale."""
    mean, scale = np.array(scaling.mean), np.array(scaling.scale)
    reach = scaling.limit * scale
    target = scaling.target_mean, scaling.target_scale
    return np.concatenate([mean - reach, mean + reach, mean, scale, target])


@dataclass(frozen=True)
class FlatBackend:
    """A backend that can run only the built-in MLP."""

    name: str
    spec: FleetSpec
    module: str | None
    make_learner: Callable[[FleetSpec, Model], Learner]
    make_panel: Callable[[FleetSpec, Sequence[Model]], Panel]

    def __post_init__(self) -> None:
        if self.module:
            raise UserError(
                f"the custom module {self.module!r} needs the torch learner, not {self.name}"
            )
        if self.spec.model.tensors:
            raise UserError(
                f"this fleet trains a custom torch module (model.tensors), which the {self.name}"
                " learner cannot run. Use the torch learner, and name the module in this device's"
                ' configuration: under [learner], module = "package.module:callable"'
            )

    def initial_weights(self, rng: np.random.Generator) -> Weights:
        return initial_weights(self.spec, rng)

    def learner(self, model: Model) -> Learner:
        return self.make_learner(self.spec, model)

    def panel(self, models: Sequence[Model]) -> Panel:
        return self.make_panel(self.spec, models)
