"""A model is named tensors plus the scaling that they expect."""

import math
from typing import Annotated, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic import PlainSerializer, PlainValidator

from driftbus_shared import tensors
from driftbus_shared.config import Frozen
from driftbus_shared.spec import FleetSpec, Scaling

Array: TypeAlias = NDArray[Any]
Weights: TypeAlias = dict[str, Array]

_WIDEST_START, _WIDE_UP_TO = 3.0, 6
_HALF_MAX = float(np.finfo(np.float16).max)

Tensor: TypeAlias = Annotated[Array, PlainValidator(tensors.unpack), PlainSerializer(tensors.pack)]
"""Travels as [form, shape, bytes], and always arrives as float32."""
Tensors: TypeAlias = Annotated[
    Weights, PlainValidator(tensors.unpack_weights), PlainSerializer(tensors.pack_weights)
]
Change: TypeAlias = Annotated[Tensors, PlainSerializer(tensors.pack_change)]
"""What training has added to a model's tensors."""


class Model(Frozen):
    """The arrays are shared between holders: never write to them."""

    weights: Tensors
    scaling: Scaling


def initial_weights(spec: FleetSpec, rng: np.random.Generator) -> Weights:
    """A fresh MLP, uniform in ±1/√fan-in like torch's `nn.Linear`.

    On a few scaled inputs the first layer starts wider, and learns a curved boundary sooner. On
    more, the samples are too sparse to smooth out such a rough start.
    """
    shapes = spec.shapes
    weights = {}
    for name, shape in shapes.items():
        bound = shapes[f"w{name[1:]}"][0] ** -0.5
        if name[1:] == "0" and spec.model.hidden and spec.model.scaling != "off":
            bound *= min(max(_WIDE_UP_TO / spec.data.inputs, 1.0), _WIDEST_START)
        weights[name] = rng.uniform(-bound, bound, shape).astype(np.float32)
    return weights


def add(a: Weights, b: Weights) -> Weights:
    return {name: tensor + b[name] for name, tensor in a.items()}


def subtract(a: Weights, b: Weights) -> Weights:
    return {name: tensor - b[name] for name, tensor in a.items()}


def flatten(spec: FleetSpec, weights: Weights) -> Array:
    """One vector, in the order of the spec's tensors."""
    return np.concatenate([weights[name] for name in spec.shapes], axis=None)


def unflatten(spec: FleetSpec, vector: Array) -> Weights:
    """The spec's tensors, as views of `vector`."""
    weights, start = {}, 0
    for name, shape in spec.shapes.items():
        end = start + math.prod(shape)
        weights[name] = vector[start:end].reshape(shape)
        start = end
    return weights


def largest(weights: Weights) -> float:
    """The greatest magnitude, or NaN if any weight is."""
    return float(np.maximum.reduce(np.abs(np.concatenate(list(weights.values()), axis=None))))


def for_wire(spec: FleetSpec, weights: Weights) -> Weights:
    """Round to the spec's precision, except for tensors that half precision cannot hold."""
    if spec.model.precision == "single":
        return weights
    all_fit = largest(weights) < _HALF_MAX
    return {
        name: tensor.astype(np.float16) if all_fit or np.abs(tensor).max() < _HALF_MAX else tensor
        for name, tensor in weights.items()
    }


def weights_problem(spec: FleetSpec, weights: Weights, limit: float = math.inf) -> str | None:
    """Why `weights` cannot be used under `spec`, if they cannot."""
    if {name: tensor.shape for name, tensor in weights.items()} != spec.shapes:
        return "the tensors' names or shapes differ from the spec's"
    if not math.isfinite(size := largest(weights)):
        return "a weight is not finite"
    if size > limit:
        return f"a weight is beyond ±{limit:g}"
    return None


def model_problem(spec: FleetSpec, model: Model, limit: float = math.inf) -> str | None:
    """Why `model` cannot be used under `spec`, if it cannot."""
    if not len(model.scaling.mean) == len(model.scaling.scale) == spec.data.inputs:
        return f"the scaling does not cover the spec's {spec.data.inputs} inputs"
    return weights_problem(spec, model.weights, limit)
