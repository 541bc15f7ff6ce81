"""The built-in MLP as one vector of float64, which is how the NumPy and numba learners hold it.

A *packed* model is its scaling table, then w0, b0, w1, b1… A bias follows its weights, so a layer
is one (inputs + 1, outputs) matrix, and Adam sees one array. Double precision costs next to nothing
at these sizes, and its range keeps a squared gradient finite whatever a sensor says.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from operator import add, sub
from typing import cast

import numpy as np

from driftbus_agent.learning.learners import Learner, Panel
from driftbus_shared.errors import UserError
from driftbus_shared.model import Array, Model, Weights, flatten, initial_weights, unflatten
from driftbus_shared.spec import FleetSpec, Scaling

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8
"""torch's defaults for Adam."""

NEGLIGIBLE = 1e-100
"""A dead unit's moments decay for ever. Below this they are zeroed, as denormals are slow."""


def layer_sizes(spec: FleetSpec) -> tuple[int, ...]:
    return (spec.data.inputs, *spec.model.hidden, spec.data.outputs)


def table_size(spec: FleetSpec) -> int:
    return 4 * spec.data.inputs + 2


def _table(scaling: Scaling) -> list[float]:
    """Each input's lowest and highest value, mean and scale; then the target's mean and scale."""
    mean, scale = scaling.mean, scaling.scale
    reach = [scaling.limit * size for size in scale]
    target = scaling.target_mean, scaling.target_scale
    return [*map(sub, mean, reach), *map(add, mean, reach), *mean, *scale, *target]


def _pack(names: Iterable[str], model: Model) -> Array:
    """`names` are those of the spec's tensors."""
    return np.concatenate([_table(model.scaling), *map(model.weights.__getitem__, names)], None)


class FlatLearner:
    """A subclass predicts and learns on `packed`, and counts each step in `changes`."""

    def __init__(self, spec: FleetSpec, model: Model) -> None:
        self.packed = _pack(spec.shapes, model)
        self.changes = 0
        self._spec, self.scaling = spec, model.scaling
        self._vector = self.packed[table_size(spec) :]
        self._copy, self._copied = model, -1

    def model(self) -> Model:
        if self._copied != self.changes:
            weights = unflatten(self._spec, self._vector.astype(np.float32))
            self._copy, self._copied = Model(weights=weights, scaling=self.scaling), self.changes
        return self._copy

    def load(self, model: Model) -> None:
        self._vector[:] = flatten(self._spec, model.weights)
        if model.scaling is not self.scaling and model.scaling != self.scaling:
            self.packed[: table_size(self._spec)] = _table(model.scaling)
            self.scaling = model.scaling
        self.changes += 1


class FlatPanel:
    """`_packed` has a row per model. A subclass calls `_catch_up` before it reads them."""

    def __init__(
        self, spec: FleetSpec, models: Sequence[Model], learners: Sequence[FlatLearner]
    ) -> None:
        names = spec.shapes
        rows = [*(_pack(names, model) for model in models), *(one.packed for one in learners)]
        self._packed = np.array(rows)
        self._followed = list(enumerate(learners, start=len(models)))
        self._changes = {row: learner.changes for row, learner in self._followed}
        self._scalings = {row: learner.scaling for row, learner in self._followed}

    def _catch_up(self) -> None:
        for row, learner in self._followed:
            if learner.changes != self._changes[row]:
                self._packed[row], self._changes[row] = learner.packed, learner.changes
                if learner.scaling is not self._scalings[row]:
                    self._scalings[row] = learner.scaling
                    self._rescaled()

    def _rescaled(self) -> None:
        """A row of `_packed` has got another scaling."""


@dataclass(frozen=True)
class FlatBackend:
    """A backend that can run only the built-in MLP."""

    name: str
    spec: FleetSpec
    module: str | None
    make_learner: Callable[[FleetSpec, Model], Learner]
    make_panel: Callable[[FleetSpec, Sequence[Model], Sequence[FlatLearner]], Panel]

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

    def panel(self, models: Sequence[Model], learners: Sequence[Learner] = ()) -> Panel:
        return self.make_panel(self.spec, models, cast(Sequence[FlatLearner], learners))
