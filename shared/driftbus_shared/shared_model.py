"""A cluster's shared model, which is solved from its members' summed statistics.

It is a linear term plus tanh units whose inner weights are random. A ridge regression on such
features needs only their Gram matrix, which adds up over devices (Fanì and others, "Accelerating
Heterogeneous Federated Learning with Closed-form Classifiers", 2024).

A Gram matrix of many features gives its samples away, so a sum has few: see `SHARE`. Instead the
generations build on each other. Each fits what the one before leaves unexplained, with fresh units.

    recipe = make_recipe(spec, previous, scaling, seed, new_labels)    # coordinator
    part = numbers(recipe, x, y)                                       # each member
    model = solve(recipe, [sum of one group's parts, ...])             # coordinator
"""

import math
from collections.abc import Sequence
from typing import Annotated, Self

import numpy as np
from pydantic import Field, PlainSerializer, model_validator

from driftbus_shared import migration
from driftbus_shared.config import Frozen
from driftbus_shared.model import Array, Tensor
from driftbus_shared.spec import MIN_SAMPLES, DataSpec, FleetSpec, Scaling, Task

SHARE = 0.25
"""A sum holds at most this share of as many numbers as its new samples do."""
MEMORY = 2048
"""A part rests on at most so many labels."""
_LIMIT = 6.0
"""No feature and no residual is larger."""
LARGEST_NUMBER = MEMORY * _LIMIT**2
"""No number of a part is larger in magnitude."""

_MOST_FEATURES = 64
_MOST_UNITS = 192
_GROWTH = 0.3
_RIDGE = 0.03
_LARGEST_WEIGHT = 1e4


def _pack_half(tensor: Array) -> tuple[str, tuple[int, ...], bytes]:
    return "f2", tensor.shape, tensor.astype("<f2").tobytes()


class SharedModel(Frozen):
    """With z the scaled inputs followed by a 1, its scores are `z @ linear + tanh(z @ units) @
    weights`. They are the scaled target, the second class's logit, or each class's logit.

    `labels` stood behind its last generation, and `error` is the mean size of their residuals
    before it, in the scaled target or in probability. The arrays are shared: never write to them.
    """

    task: Task
    scaling: Scaling
    linear: Tensor
    units: Annotated[Tensor, PlainSerializer(_pack_half)]
    weights: Tensor
    labels: int = Field(0, ge=0)
    error: float = Field(1.0, gt=0)

    @model_validator(mode="after")
    def _check(self) -> Self:
        tensors, rows = (self.linear, self.units, self.weights), len(self.scaling.mean) + 1
        if (
            any(tensor.ndim != 2 for tensor in tensors)
            or not len(self.linear) == len(self.units) == len(self.scaling.scale) + 1 == rows
            or self.weights.shape != (self.units.shape[1], self.linear.shape[1])
        ):
            raise ValueError("the shared model's tensors do not fit each other or its scaling")
        if not all(np.isfinite(tensor).all() for tensor in tensors):
            raise ValueError("a weight of the shared model is not finite")
        return self

    def fits(self, data: DataSpec) -> bool:
        return (self.task, *self.linear.shape) == (data.task, data.inputs + 1, data.outputs)

    def predict(self, x: Array) -> Array:
        """For one row or many, as the learners give it: the value, or probabilities."""
        outputs = _outputs(self.task, _scores(self, _scaled(self.scaling, x)))
        if self.task == "regression":
            return outputs * self.scaling.target_scale + self.scaling.target_mean
        return outputs


class Recipe(Frozen):
    """What the members of one generation sum: the residuals of `base`, against some features.

    Those are a constant, `slopes` directions of the inputs, and the last `fresh` units of `base`,
    which have no weight yet.
    """

    base: SharedModel
    seed: int = Field(ge=0)
    slopes: int = Field(ge=0, le=_MOST_FEATURES)
    fresh: int = Field(ge=0, le=_MOST_FEATURES)

    @property
    def features(self) -> int:
        return 1 + self.slopes + self.fresh

    @property
    def length(self) -> int:
        """Of a part, and of a sum."""
        return _length(self.features, self.base.linear.shape[1])

    @property
    def new_labels(self) -> int:
        """A sum may be opened only if at least so many of its labels are new."""
        return max(math.ceil(self.length / SHARE / len(self.base.linear)), MIN_SAMPLES)


def fewest_labels(data: DataSpec) -> int:
    """The new labels that the smallest recipe needs: 30, unless classes far outnumber inputs."""
    return max(math.ceil(_length(2, data.outputs) / SHARE / (data.inputs + 1)), MIN_SAMPLES)


def due(data: DataSpec, new: int, total: int, *, idle: bool) -> bool:
    """Whether a generation is worth its traffic, with `new` labels among a cluster's `total`."""
    return new >= fewest_labels(data) and (idle or new >= _GROWTH * (total - new))


def make_recipe(
    spec: FleetSpec, previous: SharedModel | None, scaling: Scaling, seed: int, new_labels: int
) -> Recipe:
    """`new_labels` are those of the group that has the fewest: at least `fewest_labels`."""
    data, rng = spec.data, np.random.default_rng(seed)
    assert data.task
    room = SHARE * new_labels * (data.inputs + 1)
    count = max(
        k for k in range(2, _MOST_FEATURES + 1) if k == 2 or _length(k, data.outputs) <= room
    )
    slopes = min(data.inputs, count // 2)
    fresh = count - 1 - slopes
    units = rng.normal(size=(data.inputs + 1, max(fresh, 1))) / math.sqrt(data.inputs)
    linear, weights = (
        np.zeros((data.inputs + 1, data.outputs)),
        np.zeros((units.shape[1], data.outputs)),
    )
    base = SharedModel(
        task=data.task, scaling=scaling, linear=linear, units=_half(units), weights=weights
    )
    return Recipe(base=base, seed=seed, slopes=slopes, fresh=fresh)


def numbers(recipe: Recipe, x: Array, y: Array) -> Array:
    """One member's part, from at most `MEMORY` samples. `y` is as in the agent's `Sample`."""
    base = recipe.base
    z = _scaled(base.scaling, x)
    residuals = np.clip(_targets(base, y) - _outputs(base.task, _scores(base, z)), -_LIMIT, _LIMIT)
    fresh = base.units[:, base.units.shape[1] - recipe.fresh :]
    features = np.hstack([np.clip(z @ _directions(recipe), -_LIMIT, _LIMIT), np.tanh(z @ fresh)])
    gram = (features.T @ features)[np.triu_indices(recipe.features)]
    sizes = np.abs(residuals).max(axis=1)
    return np.concatenate([[len(x), sizes.sum()], gram, features.T @ residuals], axis=None)


def solve(recipe: Recipe, sums: Sequence[Array]) -> SharedModel | None:
    """The next model, from each group's opened sum. None if no sum can be one of real parts."""
    base, k = recipe.base, recipe.features
    total = np.sum(sums, axis=0)
    if not total[0] >= 1:
        return None
    gram = np.zeros((k, k))
    gram[np.triu_indices(k)] = total[2 : 2 + k * (k + 1) // 2]
    gram += np.triu(gram, 1).T
    step = np.linalg.solve(gram + _RIDGE * np.eye(k), total[2 + k * (k + 1) // 2 :].reshape(k, -1))
    weights = base.weights.copy()
    weights[len(weights) - recipe.fresh :] += step[1 + recipe.slopes :]
    return base.model_copy(
        update={
            "linear": (base.linear + _directions(recipe) @ step[: 1 + recipe.slopes]).astype("f4"),
            "weights": weights.astype("f4"),
            "labels": round(total[0]),
            "error": max(float(total[1] / total[0]), 1e-6),
        }
    )


def convert(model: SharedModel, old: DataSpec, spec: FleetSpec) -> SharedModel:
    """The model of `old` as one of `spec`, by the rules of `migration.convert_model`."""
    if not migration.needed(old, spec.data):
        return model

    def with_inputs(tensor: Array) -> Array:
        rows, bias = migration.convert_first_layer(
            tensor[:-1], tensor[-1], model.scaling, old, spec.data
        )
        return np.vstack([rows, bias])

    linear, weights = with_inputs(model.linear), model.weights
    if (old.task, old.classes) != (spec.data.task, spec.data.classes):
        rows, bias = migration.convert_last_layer(
            np.vstack([linear[:-1], weights]), linear[-1], old, spec.data
        )
        linear, weights = np.vstack([rows[: len(linear) - 1], bias]), rows[len(linear) - 1 :]
    return model.model_copy(
        update={
            "task": spec.data.task,
            "scaling": migration.convert_scaling(model.scaling, old, spec),
            "linear": linear.astype("f4"),
            "units": _half(with_inputs(model.units)),
            "weights": weights.astype("f4"),
        }
    )


def _length(features: int, outputs: int) -> int:
    return 2 + features * (features + 1) // 2 + features * outputs


def _half(tensor: Array) -> Array:
    return tensor.clip(-_LARGEST_WEIGHT, _LARGEST_WEIGHT).astype("f2").astype("f4")


def _directions(recipe: Recipe) -> Array:
    inputs = len(recipe.base.linear) - 1
    directions = np.zeros((inputs + 1, 1 + recipe.slopes))
    directions[-1, 0] = 1
    drawn = np.random.default_rng([recipe.seed, 1]).normal(size=(inputs, recipe.slopes))
    directions[:-1, 1:] = np.linalg.qr(drawn)[0]
    return directions


def _scaled(scaling: Scaling, x: Array) -> Array:
    z = np.ones((*x.shape[:-1], x.shape[-1] + 1))
    z[..., :-1] = np.clip((x - scaling.mean) / scaling.scale, -scaling.limit, scaling.limit)
    return z


def _scores(model: SharedModel, z: Array) -> Array:
    return np.asarray(z @ model.linear + np.tanh(z @ model.units) @ model.weights)


def _outputs(task: Task, scores: Array) -> Array:
    if task == "regression":
        return scores
    if task == "binary":
        return np.asarray((1 + np.tanh(scores / 2)) / 2)
    odds = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return np.asarray(odds / odds.sum(axis=-1, keepdims=True))


def _targets(model: SharedModel, y: Array) -> Array:
    if model.task == "regression":
        return ((y - model.scaling.target_mean) / model.scaling.target_scale)[:, None]
    if model.task == "binary":
        return y[:, None]
    return np.asarray(y[:, None] == np.arange(model.linear.shape[1]), float)
