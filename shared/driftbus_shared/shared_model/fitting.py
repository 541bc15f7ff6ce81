"""A member's numbers for a recipe, and the next model from their sums.

A generation is one step of iteratively reweighted least squares, within the recipe's features: on
the Huber loss in regression, and on the log loss for classes.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from driftbus_shared import angles, privacy
from driftbus_shared.masked_sums import MAX_MEMBERS
from driftbus_shared.medians import median
from driftbus_shared.model import Array
from driftbus_shared.shared_model.model import LEAST_ERROR, SharedModel, outputs
from driftbus_shared.shared_model.recipe import Recipe, probes, root_mean_square

MEMORY = 2048
"""A part rests on at most so many labels."""
_LIMIT = 6.0
"""No feature and no residual is larger."""
LARGEST_NUMBER = 4.0 * MEMORY
"""A part with a larger number is weighted down. That leaves 11 binary places in 32 bits."""
_BLOCK = 128
"""Rows whose terms are held at once. Those of a whole memory would add 4 MiB to an agent."""

_RIDGE, _CLASS_RIDGE = 0.02, 1.0
_LEAST_CURVATURE = 0.05
_OFFSET_SHARED, _OFFSET_LABELS = 2.0, 8
"""A member's steady offset counts up to so many usual errors, once so many labels show it."""
_ODD = 3.0
"""A group is odd if its residuals are this many times as large as the median group's."""
_REACH = 10.0
"""A generation moves the scores by at most this many usual errors, on average over the inputs."""
_ERROR_GROWTH = 4.0
_ROUNDING = MAX_MEMBERS * 2.0**-12
"""No number of a sum is further off than this."""


class _Sum(NamedTuple):
    labels: float
    error: float
    gram: Array
    products: Array


def numbers(recipe: Recipe, x: Array, y: Array) -> Array:
    """One member's part, from at most `MEMORY` samples. `y` is as in the agent's `Sample`.

    An input that has had no reading is NaN, and counts as its mean.
    """
    base, scaling = recipe.base, recipe.base.scaling
    mean, scale = np.array(scaling.mean), np.array(scaling.scale)
    x = privacy.round_still_columns(np.where(np.isnan(x), mean, x), mean, scale)
    if base.task == "regression":
        target = np.array([[scaling.target_mean], [scaling.target_scale]])
        y = privacy.round_still_columns(y[:, None], *target)[:, 0]
    features, sizes, weights, pulls = factors(recipe, x, y)
    gram = (features.T * weights @ features)[np.triu_indices(recipe.features)]
    part = np.concatenate([[len(y), sizes.sum()], gram, features.T @ pulls], axis=None)
    return np.asarray(part / max(np.abs(part).max() / LARGEST_NUMBER, 1))


def factors(recipe: Recipe, x: Array, y: Array) -> tuple[Array, Array, Array, Array]:
    """Each sample's features, followed by what `_linearised` gives."""
    base, scaling = recipe.base, recipe.base.scaling
    reach = scaling.limit * np.array(scaling.scale)
    z = (x - scaling.mean).clip(-reach, reach) / scaling.scale
    features = np.empty((len(z), recipe.features))
    scores = np.empty((len(z), base.weights.shape[1]))
    for start in range(0, len(z), _BLOCK):
        rows = slice(start, start + _BLOCK)
        terms = base.terms(z[rows])
        features[rows], scores[rows] = terms @ recipe.directions, terms @ base.coefficients
    return features.clip(-_LIMIT, _LIMIT, features), *_linearised(base, scores, y)


def possible(recipe: Recipe, opened: Array) -> bool:
    """Whether any samples could give this sum."""
    return _read(recipe, opened) is not None


def solve(recipe: Recipe, sums: Sequence[Array]) -> SharedModel | None:
    """The next model, from each group's opened sum. None if no sum can be one of real parts."""
    base = recipe.base
    groups = [group for one in sums if (group := _read(recipe, one))]
    if not groups:
        return None
    usual = sorted(group.error for group in groups)[(len(groups) - 1) // 2]
    groups = [group for group in groups if group.error <= _ODD * max(usual, base.error / 2)]
    labels = sum(group.labels for group in groups)
    error = sum(group.labels * group.error for group in groups) / labels
    error = min(max(error, LEAST_ERROR), _ERROR_GROWTH * base.error)

    regression = base.task == "regression"
    ridge = (_RIDGE if regression else _CLASS_RIDGE) * np.eye(recipe.features)
    gram = sum((group.gram for group in groups), ridge)
    change = recipe.directions @ np.linalg.solve(gram, np.sum([g.products for g in groups], 0))
    reach = min(_REACH * error, _LIMIT) if regression else _LIMIT
    moved = root_mean_square(base.terms(probes(base, np.random.default_rng(0))) @ change)
    coefficients = base.coefficients + change * (reach / max(moved, reach))
    return base.with_coefficients(coefficients, labels=round(labels), error=error).for_wire()


def _linearised(model: SharedModel, scores: Array, y: Array) -> tuple[Array, Array, Array]:
    """Each sample's size of residual, its weight in the Gram matrix, and its pull on the scores."""
    if model.task == "regression":
        residuals = _residuals(model, scores, y).clip(-_LIMIT, _LIMIT)
        sizes = np.hypot.reduce(np.abs(residuals), axis=1)
        weights = 1 / np.maximum(sizes / model.error, 1)
        return sizes, weights, residuals * weights[:, None]
    chances = outputs(model.task, scores)
    classes = 1 if model.task == "binary" else np.arange(chances.shape[1])
    residuals = (y[:, None] == classes) - chances
    sizes = np.abs(residuals).max(axis=1)
    curvature = np.maximum((chances * (1 - chances)).max(axis=1), _LEAST_CURVATURE)
    return sizes, np.maximum(curvature, sizes / 4), residuals


def _residuals(model: SharedModel, scores: Array, y: Array) -> Array:
    """Two scores are an angle's sine and cosine. Its offset is a turn, which is measured in
    radians, since a small one is then as long as its residual."""
    if scores.shape[1] == 2:
        given = angles.directions(scores)
        turns = np.radians(angles.difference(y, given))
        return np.asarray(angles.points(given + np.degrees(_without_offset(turns, model))) - scores)
    labels = (y[:, None] - model.scaling.target_mean) / model.scaling.target_scale
    return _without_offset(labels - scores, model)


def _without_offset(residuals: Array, model: SharedModel) -> Array:
    """Labels at two levels would spoil the model for all. What most members have is still learned,
    step by step."""
    if not model.labels or len(residuals) < _OFFSET_LABELS:
        return residuals
    level = median(residuals.ravel())
    shared = _OFFSET_SHARED * max(median(abs(residuals - level).ravel()), model.error)
    return residuals - (level - min(max(level, -shared), shared))


def _read(recipe: Recipe, opened: Array) -> _Sum | None:
    """None if no samples could give it, as when a member's mask was wrong."""
    size, (labels, sizes) = recipe.features, opened[:2].tolist()
    counted = 1 <= labels <= MAX_MEMBERS * MEMORY + 1 and sizes >= -_ROUNDING
    if not (counted and np.abs(opened).max() <= (labels + 1) * _LIMIT**2):
        return None
    upper, products = np.split(opened[2:], [size * (size + 1) // 2])
    gram = np.zeros((size, size))
    gram[np.triu_indices(size)] = upper
    gram += np.triu(gram, 1).T
    if (lowest := np.linalg.eigvalsh(gram)[0]) < -size * _ROUNDING:
        return None
    gram -= min(lowest, 0) * np.eye(size)
    return _Sum(labels, sizes / labels, gram, products.reshape(size, -1))
