"""The shared model itself: its predictions, and its form under another scaling or spec."""

import math
from collections.abc import Callable
from typing import Annotated, Self, TypeAlias

import numpy as np
from pydantic import Field, PlainSerializer, model_validator

from driftbus_shared import migration
from driftbus_shared.config import Frozen
from driftbus_shared.model import Array, Model, Tensor
from driftbus_shared.scaling import rescale
from driftbus_shared.spec import DataSpec, FleetSpec, Scaling, Task
from driftbus_shared.tensors import pack_deflated

LEAST_ERROR = 0.01
"""A model's `error` is taken to be at least this, so that it can still follow a change."""
_LARGEST_HALF = 1e4


def half(tensor: Array) -> Array:
    """Rounded as a `HalfTensor` travels."""
    return tensor.clip(-_LARGEST_HALF, _LARGEST_HALF).astype("f2").astype("f4")


def to_digits(tensor: Array, digits: int) -> Array:
    """Rounded to so many significant binary digits. The zeros after those cost little to send."""
    fraction, exponent = np.frexp(tensor)
    return np.asarray(np.ldexp(np.rint(np.ldexp(fraction, digits)), exponent - digits))


HalfTensor: TypeAlias = Annotated[Tensor, PlainSerializer(lambda t: pack_deflated(t, "f2"))]
_SingleTensor: TypeAlias = Annotated[Tensor, PlainSerializer(lambda t: pack_deflated(t, "f4"))]


class SharedModel(Frozen):
    """With z the scaled inputs followed by a 1, its scores are `z @ linear + tanh(z @ units) @
    weights`. They are the scaled target, an angle's sine and cosine, or the classes' logits.

    `labels` stood behind its last generation, and `error` is the mean size of their residuals
    before it, in the scaled target or in probability. The arrays are shared: never write to them.
    """

    task: Task
    scaling: Scaling
    linear: Tensor
    units: HalfTensor
    weights: _SingleTensor
    labels: int = Field(0, ge=0)
    error: float = Field(1.0, gt=0)

    @model_validator(mode="after")
    def _check(self) -> Self:
        arrays, rows = (self.linear, self.units, self.weights), len(self.scaling.mean) + 1
        if (
            any(tensor.ndim != 2 for tensor in arrays)
            or not len(self.linear) == len(self.units) == len(self.scaling.scale) + 1 == rows
            or self.weights.shape != (self.units.shape[1], self.linear.shape[1])
        ):
            raise ValueError("the shared model's tensors do not fit each other or its scaling")
        if not all(np.isfinite(tensor).all() for tensor in arrays):
            raise ValueError("a weight of the shared model is not finite")
        return self

    def fits(self, data: DataSpec) -> bool:
        return (self.task, *self.linear.shape) == (data.task, data.inputs + 1, data.outputs)

    def predict(self, x: Array) -> Array:
        """For one row or many, as the learners give it: the value, or probabilities."""
        return self.predictor()(x)

    def predictor(self) -> Callable[[Array], Array]:
        """`predict`, prepared for row after row."""
        task, scaling, count = self.task, self.scaling, self.units.shape[1]
        mean, scale = np.array(scaling.mean), np.array(scaling.scale)
        reach = scaling.limit * scale
        low, high = mean - reach, mean + reach
        gain, level = (
            (scaling.target_scale, scaling.target_mean) if task == "regression" else (1, 0)
        )
        first = np.hstack([self.units, self.linear.astype(float) * gain])
        slopes, bias = first[:-1] / scale[:, None], first[-1]
        bias[count:] += level
        last = np.vstack([self.weights.astype(float) * gain, np.eye(self.weights.shape[1])])

        def predict(x: Array) -> Array:
            terms = (np.minimum(np.maximum(x, low), high) - mean).dot(slopes) + bias
            hidden = terms[..., :count]
            np.tanh(hidden, hidden)
            return outputs(task, terms.dot(last))

        return predict

    @property
    def coefficients(self) -> Array:
        """The scores are `terms(z) @ coefficients`."""
        return np.vstack([self.linear, self.weights])

    def terms(self, z: Array) -> Array:
        """For rows of scaled inputs: those, a 1, and each unit's value."""
        z = np.hstack([z, np.ones((len(z), 1))])
        units = z @ self.units
        return np.hstack([z, np.tanh(units, units)])

    def with_coefficients(self, coefficients: Array, **changes: object) -> Self:
        linear, weights = np.split(coefficients.astype("f4"), [len(self.linear)])
        return self.model_copy(update={"linear": linear, "weights": weights, **changes})

    def for_wire(self) -> Self:
        """With weights that fit three bytes, which moves each by less than a 65,000th."""
        return self.model_copy(update={"weights": to_digits(self.weights, 16)})

    def rescaled(self, scaling: Scaling) -> Self:
        """The same function under `scaling`, as far as `scaling.rescale` keeps a network's."""
        count, first = self.units.shape[1], np.hstack([self.units, self.linear])
        layers = {"w0": first[:-1], "b0": first[-1], "w1": np.ones(1), "b1": np.zeros(1)}
        layers = rescale(Model(weights=layers, scaling=self.scaling), scaling).weights
        first, gain = np.vstack([layers["w0"], layers["b0"]]), float(layers["w1"][0])
        linear = first[:, count:] * gain
        linear[-1] += layers["b1"]
        return self.with_coefficients(
            np.vstack([linear, self.weights * gain]),
            scaling=scaling,
            units=half(first[:, :count]),
            error=max(self.error * gain, LEAST_ERROR),
        )


def outputs(task: Task, scores: Array) -> Array:
    """Probabilities from logits. A regression's scores stay as they are."""
    if task == "regression":
        return scores
    if task == "binary" and scores.shape == (1,):  # The same for one row, in a third of the time.
        return np.array([0.5 + 0.5 * math.tanh(0.5 * scores.item())])
    if task == "binary":
        return np.asarray(0.5 + 0.5 * np.tanh(0.5 * scores))
    odds = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return np.asarray(odds / odds.sum(axis=-1, keepdims=True))


def convert(model: SharedModel, old: DataSpec, spec: FleetSpec) -> SharedModel:
    """The model of `old` as one of `spec`, by the rules of `migration.convert_model`."""
    new = spec.data
    if not migration.needed(old, new):
        return model

    def with_inputs(tensor: Array) -> Array:
        layer = migration.convert_first_layer(tensor[:-1], tensor[-1], model.scaling, old, new)
        return np.vstack(layer)

    linear, weights = with_inputs(model.linear), model.weights
    if (old.task, old.classes) != (new.task, new.classes):
        rows = np.vstack([linear[:-1], weights])
        rows, bias = migration.convert_last_layer(rows, linear[-1], old, new)
        linear, weights = np.vstack([rows[: new.inputs], bias]), rows[new.inputs :]
    return model.model_copy(
        update={
            "task": new.task,
            "scaling": migration.convert_scaling(model.scaling, old, spec),
            "linear": linear.astype("f4"),
            "units": half(with_inputs(model.units)),
            "weights": weights.astype("f4"),
        }
    )
