"""Keeping a model's scaling in step with the data, without losing what it has learned."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from driftbus_shared.masked_sums import Kind
from driftbus_shared.model import Array, Model, Weights, subtract
from driftbus_shared.spec import MIN_SAMPLES, FleetSpec, Scaling
from driftbus_shared.sums import LARGEST, Sums

NO_SPREAD = 1e-9
"""A spread below this share of its mean is rounding error."""

WILD = 20.0
"""A value is wild if it lies this many times its column's usual range outside that range."""

TARGET = "target"
_TARGET_RATE = "target rate"
_INPUT_GAIN, _TARGET_GAIN = 3.0, 1.5
_HARMLESS_EXCESS, _HOPELESS_EXCESS = 4.0, 64.0
"""A network learns a target whose scale is too wide by the first factor, but not by the second."""


def columns(spec: FleetSpec) -> tuple[str, ...]:
    """The names of a model's inputs, followed by the target's if that is scaled.

    An input has the same name under every spec, and no two can have the same.
    """
    inputs = tuple(ascii(tuple(one)) for one in spec.data.layout)
    target = _TARGET_RATE if spec.data.form(spec.data.target) == "counter" else TARGET
    return (*inputs, target) if spec.data.scales_target else inputs


def columns_by_kind(spec: FleetSpec) -> dict[Kind, tuple[str, ...]]:
    """Those of each masked sum. The target has its own, since its floor counts labels."""
    names, inputs = columns(spec), spec.data.inputs
    kinds: dict[Kind, tuple[str, ...]] = {"scaling": names[:inputs], "target": names[inputs:]}
    return {kind: own for kind, own in kinds.items() if own and spec.has_clusters}


def measure(spec: FleetSpec, x: Array, y: Array, unread: Sequence[int] = ()) -> Sums:
    """Of samples, `without_wild` values. The inputs in `unread` hold no readings."""
    return measure_columns(columns(spec), x, y, unread)


def measure_columns(names: Sequence[str], x: Array, y: Array, unread: Sequence[int] = ()) -> Sums:
    """`measure`, for a caller that keeps the spec's `columns`."""
    rows = np.concatenate([x, y[:, None]], 1) if len(names) > x.shape[1] else x.astype(np.float64)
    if unread:
        rows[:, list(unread)] = np.nan
    return without_wild(names, rows)


def without_wild(names: Sequence[str], rows: Array) -> Sums:
    """A wild value counts as if it lay 20 times its column's usual range outside that range.

    Of `MIN_SAMPLES` or more, each extreme counts as its neighbour, so a lone value leaves no trace.
    NaN is a missing cell.
    """
    values = np.minimum(np.maximum(rows, -LARGEST / 2), LARGEST / 2)
    if len(values) >= 4:
        values.sort(axis=0)
        count: Any = len(values)
        each: Any = slice(None)
        if np.count_nonzero(np.isnan(values[-1])):  # Else all columns have their ends in one row.
            count, each = (values == values).sum(0), np.arange(len(names))
        lone, outer = 1 * (count >= MIN_SAMPLES), (count // 20 + (count < 20)) * (count >= 4)
        low, high = values[outer, each], values[count - 1 - outer, each]
        margin = np.where(high > low, WILD * (high - low), np.inf)
        low = np.maximum(values[lone, each], low - margin)
        high = np.minimum(values[count - 1 - lone, each], high + margin)
        values = np.minimum(np.maximum(values, low), high)
    return Sums.of(names, values)


def starting_scaling(spec: FleetSpec) -> Scaling:
    """The scaling of a model that has seen no data."""
    zeros, ones = (0.0,) * spec.data.inputs, (1.0,) * spec.data.inputs
    if spec.model.scaling == "off":
        return Scaling(mean=zeros, scale=ones, limit=1e6)
    return spec.model.fixed or Scaling(mean=zeros, scale=ones)


def scaling_for(spec: FleetSpec, moments: Sums) -> Scaling:
    """Standardise. A column that has not moved yet is scaled by its size, for want of a spread.

    Such an input has nothing to teach, and training on it would show on which side of its rounded
    mean it lies. So if it is larger than a flag, and the scaling can follow later, it is hidden.
    An unmeasured column is hidden too: under a scale of `LARGEST` a model sees only 0.

    An angle's sine and cosine have one scale, so that it does not matter where north is.
    """
    scale, means, scaled = [], moments.mean.tolist(), spec.data.scales_target
    inputs = len(means) - scaled
    spreads = np.where(moments.count > 0, np.sqrt(moments.variance), LARGEST).tolist()
    for at, one in enumerate(spec.data.layout if spec.data.kinds else ()):
        if one.kind == "sin" and one.column:
            spreads[at : at + 2] = [math.hypot(*spreads[at : at + 2])] * 2
    for at, (mean, spread) in enumerate(zip(means, spreads, strict=True)):
        size = abs(mean) or 1.0
        if spread <= NO_SPREAD * size:
            spread = LARGEST if at < inputs and size > 1 and spec.rescales else size
        scale.append(min(max(spread, 2 / LARGEST), LARGEST))
    return Scaling(
        mean=means[:inputs],
        scale=scale[:inputs],
        target_mean=means[-1] if scaled else 0.0,
        target_scale=scale[-1] if scaled else 1.0,
    )


def moments_of(spec: FleetSpec, scaling: Scaling, count: float) -> Sums:
    """The reverse of `scaling_for`: trust `scaling` as if `count` samples stood behind it."""
    names = columns(spec)
    mean = np.array((*scaling.mean, scaling.target_mean)[: len(names)])
    scale = np.array((*scaling.scale, scaling.target_scale)[: len(names)])
    return Sums.from_variance(names, (scale < LARGEST) * float(count), mean, scale * scale)


def towards(wanted: Scaling, old: Scaling) -> Scaling:
    """The next scaling of a model that has `old`. An input that `wanted` hides stays as it is.

    A target's scale that narrows at once would have `rescale` flatten the model. So it narrows in
    steps, and only while it is harmful, unless the model can have learned nothing under it.
    """
    hidden = np.array(wanted.scale) >= LARGEST
    mean, scale = np.where(hidden, [old.mean, old.scale], [wanted.mean, wanted.scale]).tolist()
    target_scale = wanted.target_scale
    if _TARGET_GAIN < (excess := old.target_scale / target_scale) < _HOPELESS_EXCESS:
        target_scale = old.target_scale / (_TARGET_GAIN if excess >= _HARMLESS_EXCESS else 1)
    changes = {"mean": tuple(mean), "scale": tuple(scale), "target_scale": target_scale}
    return wanted.model_copy(update=changes)


def outdated(old: Scaling, new: Scaling) -> bool:
    """Whether any column has moved by a quarter of its scale. Less is not worth a conversion."""
    means = zip((*old.mean, old.target_mean), (*new.mean, new.target_mean), strict=True)
    scales = zip((*old.scale, old.target_scale), (*new.scale, new.target_scale), strict=True)
    return any(
        max(abs(mean - old_mean), abs(scale - old_scale)) > 0.25 * min(old_scale, scale)
        for (old_mean, mean), (old_scale, scale) in zip(means, scales, strict=True)
    )


def rescale(model: Model, new: Scaling) -> Model:
    """The same MLP under another scaling, by folding the change into its first and last layers.

    The function is unchanged, unless an input's weights would have to more than triple, or the last
    layer's grow by over half. That happens when a range opens up, as when a parked truck drives
    off. The slopes learned on the narrow range say nothing about the wide one, so they are
    flattened around the old mean instead of extrapolated. One odd member of a small fleet can
    double a spread, and that must not spoil the model for the others.
    """
    old = model.scaling
    if old == new:
        return model
    weights = {name: tensor.astype(np.float64) for name, tensor in model.weights.items()}
    growth = np.divide(new.scale, old.scale)
    gain = np.minimum(growth, _INPUT_GAIN**2 / growth)
    old_centre = np.clip(np.subtract(old.mean, new.mean) / new.scale, -new.limit, new.limit)
    weights["w0"] *= gain[:, None]
    weights["b0"] -= old_centre @ weights["w0"]

    last = len(weights) // 2 - 1
    target_gain = min(old.target_scale / new.target_scale, _TARGET_GAIN)
    target_centre = target_gain * (old.target_mean - new.target_mean) / old.target_scale
    weights[f"w{last}"] *= target_gain
    weights[f"b{last}"] *= target_gain
    weights[f"b{last}"] += min(max(target_centre, -new.limit), new.limit)
    return Model(weights={n: t.astype(np.float32) for n, t in weights.items()}, scaling=new)


def convert(delta: Weights, old: Scaling, new: Scaling) -> Weights:
    """A change of weights that was made under `old`, as the same change under `new`."""
    if old == new:
        return delta
    zero = {name: np.zeros_like(tensor) for name, tensor in delta.items()}
    moved, unmoved = (rescale(Model(weights=w, scaling=old), new).weights for w in (delta, zero))
    return subtract(moved, unmoved)
