"""When a generation is due, how many features its sum may have, and drawing them.

The coordinator has no samples. Where it needs some to shape a feature, it takes `probes`: random
points that are spread as the scaling says.
"""

import math
from functools import cached_property, lru_cache
from typing import Self

import numpy as np
from numpy.random import Generator
from pydantic import Field, model_validator

from driftbus_shared.config import Frozen
from driftbus_shared.model import Array
from driftbus_shared.shared_model.model import HalfTensor, SharedModel, half, to_digits
from driftbus_shared.spec import MIN_SAMPLES, DataSpec, FleetSpec, Scaling

SHARE = 0.25
"""A sum holds at most this share of as many numbers as its new samples do."""

_FEWEST_FEATURES, _MOST_FEATURES = 2, 32
_MOST_UNITS = 128
_GROWTH, _MATURE = 0.15, 20_000
"""A generation is due when the labels have grown by this share, or twice that once so many."""
_WIDTHS = (0.5, 1.0, 1.5)
"""How far a unit's argument moves with one standard deviation of the inputs."""
_HISTORY = 0.25
"""What an input from earlier rows counts beside a reading, until a model shows more."""
_PROBES = 512
_OVERLAP = 0.03
"""A novel feature keeps what earlier units could give only with large weights: a ridge."""


class Recipe(Frozen):
    """The members sum the residuals of `base` against the features `base.terms(z) @ directions`.

    Those are the `plain` ones, which are a constant and some slopes, then the last `fresh` units,
    and if it `refits`, the base's own score. `rolled_back` is as in the cluster's versions.
    """

    base: SharedModel
    plain: HalfTensor
    fresh: int = Field(ge=0)
    refits: bool
    rolled_back: int | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        base, plain = self.base, self.plain
        if not (
            plain.shape[:-1] == (len(base.linear),)
            and np.isfinite(plain).all()
            and self.fresh <= len(base.weights) <= _MOST_UNITS
            and self.refits <= (base.linear.shape[1] == 1)
        ):
            raise ValueError("the recipe's features do not fit its model")
        return self

    @cached_property
    def directions(self) -> Array:
        """Each side works them out, since they would be most of an invitation."""
        coefficients, inputs = self.base.coefficients, len(self.plain) - 1
        plain = np.vstack([self.plain, np.zeros((len(self.base.weights), self.plain.shape[1]))])
        terms = self.base.terms(_fixed_probes(inputs))
        directions = [plain, _novel(terms, inputs + 1, self.fresh)]
        if self.refits:
            directions.append(coefficients / max(root_mean_square(terms @ coefficients), 1))
        return np.hstack(directions)

    @property
    def features(self) -> int:
        return int(self.plain.shape[1]) + self.fresh + self.refits

    @property
    def length(self) -> int:
        """Of a part, and of a sum."""
        return _length(self.features, self.base.linear.shape[1])

    @property
    def new_labels(self) -> int:
        """A sum may be opened only if at least so many of its labels are new."""
        return _labels_for(self.length, len(self.base.scaling.mean))


def fewest_labels(data: DataSpec) -> int:
    """The new labels that the smallest recipe needs: 30, unless classes far outnumber inputs."""
    return _labels_for(_length(_FEWEST_FEATURES, data.outputs), data.inputs)


def due(data: DataSpec, new: int, total: int, *, idle: bool) -> bool:
    """Whether a generation is worth its traffic, with `new` labels among a cluster's `total`."""
    earlier = total - new
    growth = _GROWTH * (1 + min(earlier / _MATURE, 1))
    return new >= fewest_labels(data) and (idle or new >= growth * earlier)


def make_recipe(
    spec: FleetSpec, previous: SharedModel | None, scaling: Scaling, seed: int, new_labels: int
) -> Recipe:
    """`new_labels` are those of the group that has the fewest: at least `fewest_labels`."""
    data, rng = spec.data, np.random.default_rng(seed)
    count = _MOST_FEATURES
    while count > _FEWEST_FEATURES and (
        _labels_for(_length(count, data.outputs), data.inputs) > new_labels
    ):
        count -= 1
    refits = previous is not None and data.outputs == 1 and count > 4
    free = count - 1 - refits
    slopes = min(data.inputs, free // 3 if previous else free - 1)
    fresh = free - slopes

    base = previous.rescaled(scaling) if previous else _blank(data, scaling)
    base = _thinned(base, _MOST_UNITS - fresh, rng)
    axes, widths = _axes(data, base, free, rng), np.resize(rng.permutation(_WIDTHS), fresh)
    units = _coarse(np.vstack([axes[:, slopes:], rng.normal(size=fresh)]) * widths)
    coefficients = np.vstack([base.coefficients, np.zeros((fresh, data.outputs))])
    base = base.with_coefficients(coefficients, units=np.hstack([base.units, units]))
    plain = np.zeros((data.inputs + 1, 1 + slopes))
    plain[-1, 0], plain[:-1, 1:] = 1, np.linalg.qr(axes[:, :slopes])[0]
    return Recipe(base=base.for_wire(), plain=half(plain), fresh=fresh, refits=refits)


def probes(model: SharedModel, rng: Generator) -> Array:
    return rng.normal(size=(_PROBES, len(model.scaling.mean)))


@lru_cache(maxsize=1)
def _fixed_probes(inputs: int) -> Array:
    """Unlike a `Generator`, this gives the same numbers under every version of NumPy."""
    return np.random.RandomState(0).normal(size=(_PROBES, inputs))


def root_mean_square(values: Array) -> float:
    return math.sqrt(np.square(values).mean())


def _length(features: int, outputs: int) -> int:
    """A count, the residuals' size, half a Gram matrix, and the products with the residuals."""
    return 2 + features * (features + 1) // 2 + features * outputs


def _labels_for(length: int, inputs: int) -> int:
    return max(math.ceil(length / SHARE / (inputs + 1)), MIN_SAMPLES)


def _blank(data: DataSpec, scaling: Scaling) -> SharedModel:
    assert data.task
    zeros = np.zeros((data.inputs + 1, data.outputs), "f4")
    return SharedModel(
        task=data.task, scaling=scaling, linear=zeros, units=zeros[:, :0], weights=zeros[:0]
    )


def _thinned(model: SharedModel, count: int, rng: Generator) -> SharedModel:
    """With the `count` units of most weight. They take over what the others did."""
    if len(model.weights) <= count:
        return model
    linear, coefficients = len(model.linear), model.coefficients
    units = np.argsort(-np.abs(model.weights).max(axis=1))[:count]
    kept = np.concatenate([np.arange(linear), linear + units])
    terms = model.terms(probes(model, rng) * rng.uniform(0.5, 2, (_PROBES, 1)))
    lost = terms @ coefficients - terms[:, kept] @ coefficients[kept]
    taken_over = _regress(terms[:, kept], lost, 1e-4)
    return model.with_coefficients(coefficients[kept] + taken_over, units=model.units[:, units])


def _axes(data: DataSpec, model: SharedModel, count: int, rng: Generator) -> Array:
    """Random unit vectors of the inputs, which lean to where the model has found a slope."""
    counts = [1.0 if one.is_reading else _HISTORY for one in data.layout]
    anywhere = rng.normal(size=(data.inputs, count)) * np.array(counts)[:, None]
    steepness = 1 - model.terms(probes(model, rng))[:, data.inputs + 1 :] ** 2
    mix = rng.normal(size=(data.outputs, _PROBES))
    gradients = model.linear[:-1] @ mix + model.units[:-1] @ (steepness.T * (model.weights @ mix))
    found = gradients @ rng.normal(size=(_PROBES, count))
    axes = anywhere / root_mean_square(anywhere) + found / (root_mean_square(found) or 1)
    return np.asarray(axes / np.linalg.norm(axes, axis=0))


def _coarse(units: Array) -> Array:
    """Rounded to the high byte of a `HalfTensor`, which halves their traffic. They are random, and
    their weights are fitted afterwards, so three binary digits serve as well as eleven."""
    return half(to_digits(units, 3))


def _novel(terms: Array, linear: int, fresh: int) -> Array:
    """Directions for the last `fresh` terms, each less what the `linear` ones give of it.

    Every other one is also less what the earlier units give. A small sum cannot fit those again,
    and would otherwise spend its few features on what has been learned already.
    """
    earlier = terms.shape[1] - fresh
    directions = np.eye(terms.shape[1], fresh, -earlier)
    for start, known in enumerate((earlier, linear)):
        own = terms[:, earlier + start :: 2]
        directions[:known, start::2] = -_regress(terms[:, :known], own, _OVERLAP)
    return directions


def _regress(terms: Array, targets: Array, ridge: float) -> Array:
    gram = terms.T @ terms + ridge * len(terms) * np.eye(terms.shape[1])
    return np.linalg.solve(gram, terms.T @ targets)
