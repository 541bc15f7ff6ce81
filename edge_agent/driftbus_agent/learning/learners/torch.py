"""Learning with torch: the built-in MLP, or any `nn.Module` that the device itself names."""

import copy
from collections.abc import Sequence
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from driftbus_agent.learning.learners import HUBER, Backend, Learner
from driftbus_agent.learning.learners._custom import build, input_type, seeded, shared_tensors
from driftbus_shared import angles
from driftbus_shared.errors import UserError
from driftbus_shared.model import Array, Model, Weights, initial_weights
from driftbus_shared.spec import FleetSpec

_SWEEP, _NEGLIGIBLE = 64, 1e-30
"""A dead unit's moments decay for ever. They are zeroed before they become slow denormals."""
_ROWS = 1024
"""A panel takes this many samples at a time, which bounds the memory for activations."""


class _Mlp(nn.Module):
    """In double precision like the other learners, so that all three take the same steps."""

    def __init__(self, spec: FleetSpec) -> None:
        super().__init__()
        self._depth, self._relu = len(spec.model.hidden), spec.model.activation == "relu"
        for name, shape in spec.shapes.items():
            self.register_parameter(name, nn.Parameter(torch.zeros(shape, dtype=torch.float64)))

    def forward(self, x: Tensor) -> Tensor:
        for layer in range(self._depth + 1):
            x = torch.addmm(getattr(self, f"b{layer}"), x, getattr(self, f"w{layer}"))
            if layer < self._depth:
                x = x.relu() if self._relu else x.tanh()
        return x


def _weights(module: nn.Module) -> Weights:
    return {name: t.float().numpy().copy() for name, t in shared_tensors(module).items()}


class _Network:
    """A copy of the module that holds one model, between raw units on both sides."""

    def __init__(self, spec: FleetSpec, template: nn.Module, model: Model) -> None:
        self._task, self._dtype = spec.data.task, input_type(template)
        self._module = copy.deepcopy(template).eval()
        self.load(model)

    def load(self, model: Model) -> None:
        self._scaling = model.scaling
        self._mean, self._scale = np.array(model.scaling.mean), np.array(model.scaling.scale)
        self._reach = model.scaling.limit * self._scale
        for name, tensor in shared_tensors(self._module).items():
            tensor.copy_(torch.tensor(model.weights[name]))
            if name.endswith("running_var"):
                tensor.clamp_(min=0.0)  # a sum of rounded updates can end below zero

    def outputs(self, x: Array) -> Array:
        with torch.no_grad():
            out = self._forward(x)
        if self._task == "regression":
            return (out * self._scaling.target_scale + self._scaling.target_mean).numpy()
        return (out.sigmoid() if self._task == "binary" else out.softmax(1)).numpy()

    def _forward(self, x: Array) -> Tensor:
        clipped = x.clip(self._mean - self._reach, self._mean + self._reach)
        scaled = torch.from_numpy((clipped - self._mean) / self._scale)
        out: Tensor = self._module(scaled.to(self._dtype))
        return out.reshape(len(x), -1).double()


class TorchLearner(_Network):
    def __init__(self, spec: FleetSpec, template: nn.Module, model: Model) -> None:
        super().__init__(spec, template, model)
        self._trained = [p for p in self._module.parameters() if p.requires_grad]
        self._adam = torch.optim.Adam(self._trained, lr=spec.training.learning_rate)
        batch_norm = nn.modules.batchnorm._BatchNorm
        self._norms = [layer for layer in self._module.modules() if isinstance(layer, batch_norm)]
        self._steps = 0

    def predict(self, x: Array) -> Array:
        out: Array = self.outputs(x[None])[0]
        return out

    def step(self, x: Array, y: Array) -> None:
        self._steps += 1
        self._adam.zero_grad()
        self._module.train()
        for norm in self._norms:
            norm.train(len(y) > 1)  # one sample has no variance: use the running statistics
        try:
            with seeded(self._steps), torch.enable_grad():
                torch.autograd.backward(self._loss(self._forward(x), torch.tensor(y)))
        finally:
            self._module.eval()
        # One gradient that is infinite, or whose square is, would spoil the moments for good.
        if all(p.grad.square().sum().isfinite() for p in self._trained if p.grad is not None):
            self._adam.step()
        if self._steps % _SWEEP == 0:
            for state in self._adam.state.values():
                for moment in state["exp_avg"], state["exp_avg_sq"]:
                    moment.masked_fill_(moment.abs() < _NEGLIGIBLE, 0.0)

    def model(self) -> Model:
        return Model(weights=_weights(self._module), scaling=self._scaling)

    def _loss(self, out: Tensor, y: Tensor) -> Tensor:
        if self._task == "multiclass":
            return functional.cross_entropy(out, y.long())
        if self._task == "binary":
            return functional.binary_cross_entropy_with_logits(out[:, 0], y)
        if out.shape[1] == 2:  # The sum over an angle's sine and cosine is twice their mean.
            points = torch.from_numpy(angles.points(y.numpy()))
            return 2 * functional.huber_loss(out, points, delta=HUBER)
        target = (y - self._scaling.target_mean) / self._scaling.target_scale
        return functional.huber_loss(out[:, 0], target, delta=HUBER)


class TorchPanel:
    def __init__(self, spec: FleetSpec, networks: Sequence[_Network]) -> None:
        self._outputs = spec.data.outputs
        self._networks = networks

    def predict(self, x: Array) -> Array:
        return np.concatenate([network.outputs(x[None]) for network in self._networks])

    def predict_many(self, x: Array) -> Array:
        out = np.empty((len(self._networks), len(x), self._outputs))
        for network, rows in zip(self._networks, out, strict=True):
            for start in range(0, len(x), _ROWS):
                rows[start : start + _ROWS] = network.outputs(x[start : start + _ROWS])
        return out


class TorchBackend:
    def __init__(self, spec: FleetSpec, module: str | None) -> None:
        self._spec, self._module = spec, module
        # A fixed seed gives every device the same values in whatever does not travel.
        self._template = build(module, spec, seed=0) if module else _Mlp(spec)

    def initial_weights(self, rng: np.random.Generator) -> Weights:
        if not self._module:
            return initial_weights(self._spec, rng)
        return _weights(build(self._module, self._spec, seed=int(rng.integers(2**32))))

    def learner(self, model: Model) -> TorchLearner:
        return TorchLearner(self._spec, self._template, model)

    def panel(self, models: Sequence[Model], learners: Sequence[Learner] = ()) -> TorchPanel:
        frozen = [_Network(self._spec, self._template, model) for model in models]
        return TorchPanel(self._spec, [*frozen, *cast(Sequence[TorchLearner], learners)])


def backend(spec: FleetSpec, module: str | None = None) -> Backend:
    if spec.model.tensors and not module:
        raise UserError(
            "this fleet trains a custom torch module (model.tensors). Name it in this device's"
            ' configuration: under [learner], module = "package.module:callable"'
        )
    return TorchBackend(spec, module)
