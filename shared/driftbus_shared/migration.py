"""Carrying a model over to a spec with other inputs, more classes or other kinds of column.

The coordinator and every agent convert their own copies with these functions, and so agree on each
version without sending it. Inputs are matched by `DataSpec.layout`, and classes by name.
"""

import json
import zlib
from collections.abc import Sequence

import numpy as np

from driftbus_shared import scaling
from driftbus_shared.model import Array, Model
from driftbus_shared.spec import DataSpec, FleetSpec, ModelInput, Scaling
from driftbus_shared.sums import LARGEST

_HANDICAP = 5.0
"""An added class's logit starts this far below the mean of the others: under 0.4% probability."""


def fingerprint(data: DataSpec) -> int:
    """Equal for two specs exactly when a model means the same under both."""
    meaning = [data.layout, data.target, data.task, data.classes, data.horizon]
    if form := data.form(data.target):
        meaning.append(form)
    return zlib.crc32(json.dumps(meaning).encode())


def announced(spec: FleetSpec) -> int:
    """What a device says of its spec in `hello`. It is behind if the fleet's gives another."""
    return fingerprint(spec.data) + 2**32 * spec.masks_weights


def needed(old: DataSpec, new: DataSpec) -> bool:
    return fingerprint(old) != fingerprint(new)


def recast(old: DataSpec, new: DataSpec) -> list[str]:
    """The columns that have become, or have stopped being, an angle or a counter."""
    return [name for name in _kept(new.columns, old.columns) if old.form(name) != new.form(name)]


def recounted(old: DataSpec, new: DataSpec) -> list[str]:
    """Those of `recast` whose readings are other numbers now: rates for totals, or the reverse."""
    return [name for name in recast(old, new) if "counter" in (old.form(name), new.form(name))]


def relearns_target(old: DataSpec, new: DataSpec) -> bool:
    """Whether the outputs mean something else now, so that only the hidden layers carry over."""
    return new.target in recast(old, new)


def obstacles(old: DataSpec, spec: FleetSpec) -> list[str]:
    """The keys of `[data]` whose change no model of `old` can be carried over."""
    new = spec.data
    if not needed(old, new):
        return []
    grows = (old.task, new.task) == ("binary", "multiclass")
    fixed = {
        "target": old.target != new.target,
        "horizon": old.horizon != new.horizon,
        "task": old.task != new.task and not grows,
        "classes": _kept(new.classes, old.classes) != list(old.classes),
        "features": not (set(old.layout) & set(new.layout) or {*recast(old, new)} & {*new.sources}),
    }
    if spec.model.tensors:  # Which of a custom module's weights belong to an input is not known.
        shaping = ("features", "classes", "categories", "history")
        fixed |= {key: getattr(old, key) != getattr(new, key) for key in shaping}
        fixed["kinds"] = bool(recast(old, new))
    return [key for key, changed in fixed.items() if changed]


def convert_label(label: float | None, old: DataSpec, new: DataSpec) -> float | None:
    """A class is its position in the list."""
    if label is None or old.classes == new.classes:
        return label
    return new.classes.index(old.classes[int(label)])


def changes(old: DataSpec, new: DataSpec) -> str:
    """What a conversion does, in words."""
    lists = {
        "adding the inputs": _lacking(new.layout, old.layout),
        "dropping the inputs": _lacking(old.layout, new.layout),
        "adding the classes": _lacking(new.classes, old.classes),
    }
    parts = [f"{what} {_some(names)}" for what, names in lists.items() if names]
    if relearns_target(old, new):
        parts.append(f"learning {new.target!r} afresh, since its kind has changed")
    return "; ".join(parts) or "rearranging the inputs or outputs"


def convert_model(model: Model, old: DataSpec, spec: FleetSpec) -> Model:
    """The model of `old` as one of `spec`, between which there are no `obstacles`.

    An added input has no weight, and an added class never wins, so the answers stay the same. A
    dropped input is held at its mean, or at 0 if it is one of several categories that remain.
    A target of another kind gets a blank last layer.
    """
    new = spec.data
    if not needed(old, new):
        return model
    weights, was = dict(model.weights), model.scaling
    weights["w0"], weights["b0"] = convert_first_layer(weights["w0"], weights["b0"], was, old, new)
    w, b = f"w{len(spec.model.hidden)}", f"b{len(spec.model.hidden)}"
    if relearns_target(old, new):
        weights[w], weights[b] = np.zeros(spec.shapes[w]), np.zeros(spec.shapes[b])
    elif (old.task, old.classes) != (new.task, new.classes):
        weights[w], weights[b] = convert_last_layer(weights[w], weights[b], old, new)
    return Model(
        weights={name: tensor.astype(np.float32) for name, tensor in weights.items()},
        scaling=convert_scaling(was, old, spec),
    )


def convert_first_layer(
    weights: Array, bias: Array, was: Scaling, old: DataSpec, new: DataSpec
) -> tuple[Array, Array]:
    still_words = {one.column for one in new.layout if one.kind == "category"}
    absent = {one for one in set(old.layout) - set(new.layout) if one.kind == "category"}
    zeroed = [one in absent and one.column in still_words for one in old.layout]
    held = np.clip(-np.divide(was.mean, was.scale), -was.limit, was.limit) * zeroed
    rows = np.vstack([weights, np.zeros_like(weights[0])])[_sources(old, new)]
    return rows, bias + held @ weights


def convert_last_layer(
    weights: Array, bias: Array, old: DataSpec, new: DataSpec
) -> tuple[Array, Array]:
    return _logits(weights, old, new, 0.0), _logits(bias, old, new, _HANDICAP)


def convert_scaling(was: Scaling, old: DataSpec, spec: FleetSpec) -> Scaling:
    """Until an added input has been measured, its scale is so large that it is 0 to the model."""
    sources, start = _sources(old, spec.data), scaling.starting_scaling(spec)
    unknown = (LARGEST,) * len(sources) if spec.rescales else start.scale
    mean, scale = _arranged(was.mean, sources, start.mean), _arranged(was.scale, sources, unknown)
    kept = start if relearns_target(old, spec.data) else was
    return kept.model_copy(update={"mean": mean, "scale": scale})


def _sources(old: DataSpec, new: DataSpec) -> list[int]:
    """Where each new input was among the old ones, or -1."""
    places = {one: at for at, one in enumerate(old.layout)}
    return [places.get(one, -1) for one in new.layout]


def _arranged(
    values: Sequence[float], sources: list[int], added: Sequence[float]
) -> tuple[float, ...]:
    return tuple(new if at < 0 else values[at] for at, new in zip(sources, added, strict=True))


def _logits(tensor: Array, old: DataSpec, new: DataSpec, handicap: float) -> Array:
    """The last layer's tensor, whose last axis runs over the classes."""
    if old.task == "binary":
        tensor = np.concatenate([-tensor, tensor], axis=-1) / 2
    added = tensor.mean(axis=-1, keepdims=True) - handicap
    places = [old.classes.index(name) if name in old.classes else -1 for name in new.classes]
    return np.concatenate([tensor, added], axis=-1)[..., places]


def _kept(names: Sequence[str], among: Sequence[str]) -> list[str]:
    return [name for name in names if name in among]


def _lacking(these: Sequence[ModelInput | str], among: Sequence[ModelInput | str]) -> list[str]:
    known = set(among)
    return [str(one) for one in these if one not in known]


def _some(names: list[str], most: int = 12) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + rest
