"""A model in a safetensors file: what `driftbus export` writes and `initial_model` names.

The tensors are the model's weights. The metadata's `driftbus` entry is JSON with all else that it
takes to use them: the columns, the activation and the scaling. It also holds the cluster's
shared model, so the tensors stay those of the network. A fleet without clusters has no network.
"""

import json
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import safetensors
import safetensors.numpy
from pydantic import BeforeValidator, PlainSerializer, ValidationError

from driftbus_coordinator.core.state import InitialCluster
from driftbus_shared.config import Frozen, check_format, explain
from driftbus_shared.errors import UserError
from driftbus_shared.files import write_atomically
from driftbus_shared.messages import Count, Loss
from driftbus_shared.model import Model, Weights, model_problem
from driftbus_shared.scaling import starting_scaling
from driftbus_shared.shared_model import SharedModel
from driftbus_shared.spec import DataSpec, FleetSpec, ModelInput, Scaling

FORMAT = 2
"""A file without a shared model is still written as format 1."""
KEY = "driftbus"


class Provenance(Frozen):
    fleet: str
    cluster: int
    version: Count


class Training(Frozen):
    """How many samples went into a cluster, and the loss that its members expected of it."""

    samples: Count = 0
    loss: Loss | None = None


def _from_lists(fields: object) -> object:
    if not isinstance(fields, dict):
        return fields
    try:
        return {k: np.array(v, "f4") if isinstance(v, list) else v for k, v in fields.items()}
    except TypeError:
        raise ValueError("expected lists of numbers") from None


def _to_lists(model: SharedModel) -> dict[str, Any]:
    return {name: one.tolist() if isinstance(one, np.ndarray) else one for name, one in model}


class Description(Frozen):
    format: int
    data: DataSpec
    activation: str | None
    """Of the built-in MLP. A custom module has none."""
    scaling: Scaling
    origin: Provenance | None = None
    training: Training | None = None
    inputs: tuple[str, ...] = ()
    """How to compute each of the model's inputs, in order."""
    shared: (
        Annotated[SharedModel, BeforeValidator(_from_lists), PlainSerializer(_to_lists)] | None
    ) = None


def describe(
    spec: FleetSpec, model: Model | SharedModel, origin: Provenance | None = None
) -> Description:
    activation = None if spec.model.tensors else spec.model.activation
    return Description(
        format=1,
        data=spec.data,
        activation=activation if isinstance(model, Model) else None,
        scaling=model.scaling,
        origin=origin,
        inputs=tuple(map(_formula, spec.data.layout)),
    )


def _formula(one: ModelInput) -> str:
    cycle = f"2 pi * (Unix time mod the seconds of a {one.detail}) / those seconds"
    if one.column:
        cycle = f"{one.column} * pi / 180"
    rate = f"the rate of the counter {one.column}"
    value = rate if "rate" in one.kind else one.column
    minus = "minus, the short way round the circle," if "turn" in one.kind else "minus"
    change = f"{value} {minus} its value in the row before; 0 in the first row after a gap"
    from_mean = (
        f"{value} {minus} m; 0 in the first three rows after a gap. After the third, m is "
        f"the median of the three. After each later row, m moves 1/{one.detail} of the way to "
        "the median of the last three"
    )
    return {
        "value": f"{one.column}",
        "category": f"1 if {one.column} is {one.detail}, else 0",
        "rate": rate,
        **dict.fromkeys(("change", "change of rate", "turn"), change),
        **dict.fromkeys(("from mean", "rate from mean", "turn from mean"), from_mean),
        "sin": f"sin({cycle})",
        "cos": f"cos({cycle})",
    }[one.kind]


def write_model(
    path: Path,
    spec: FleetSpec,
    model: Model | None,
    origin: Provenance | None = None,
    training: Training | None = None,
    shared: SharedModel | None = None,
) -> None:
    described, weights = model or shared, model.weights if model else {}
    assert described
    tensors = {name: np.ascontiguousarray(t, np.float32) for name, t in weights.items()}
    more = {"training": training, "shared": shared, "format": FORMAT if shared else 1}
    description = describe(spec, described, origin).model_copy(update=more)
    metadata = {KEY: description.model_dump_json()}
    write_whole(path, safetensors.numpy.save(tensors, metadata))


def write_whole(path: Path, content: bytes) -> None:
    """An application that watches `path` sees the old file or the new one, never a part."""
    try:
        write_atomically(path, content, mode=0o644)
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from None


def read_model(path: Path, spec: FleetSpec) -> Model:
    """The model in `path`, which must fit `spec`.

    A plain state dict is accepted too, if the spec says how its inputs are scaled.
    """
    weights, text = _open(path)
    if text is not None:
        scaling = _description(path, spec, text).scaling
        if spec.model.scaling != "auto" and scaling != starting_scaling(spec):
            raise UserError(
                f"{path} has its own scaling, which differs from model.scaling ="
                f' "{spec.model.scaling}" in this fleet. Set it to "auto" to use the file\'s'
            )
    elif spec.model.scaling != "auto":
        scaling = starting_scaling(spec)
    else:
        raise UserError(
            f"{path} was not written by Driftbus, so it does not say how its inputs are scaled."
            ' Say so in fleet.toml, with model.scaling = "fixed" or "off"'
        )
    for name in spec.shapes | weights:
        found = list(weights[name].shape) if name in weights else "absent"
        wanted = list(spec.shapes[name]) if name in spec.shapes else "absent"
        if found != wanted:
            raise UserError(f"{path}: tensor {name!r} is {found} there, but {wanted} in this fleet")
    model = Model(weights={name: weights[name] for name in spec.shapes}, scaling=scaling)
    if problem := model_problem(spec, model):
        raise UserError(f"{path}: {problem}")
    return model


def read_cluster(path: Path, spec: FleetSpec) -> InitialCluster:
    """All that `path` holds, which must fit `spec`."""
    model, (_, text) = None if only_shared(path) else read_model(path, spec), _open(path)
    if text is None:
        return InitialCluster(model)
    described = _description(path, spec, text)
    if not (model or described.shared):
        raise UserError(f"{path} holds no model")
    training, origin = described.training or Training(), described.origin
    version = origin.version if origin else 0
    return InitialCluster(model, training.loss, training.samples, version, described.shared)


def only_shared(path: Path) -> bool:
    """Whether it is from a fleet that had no cluster."""
    weights, text = _open(path)
    return text is not None and not weights


def _open(path: Path) -> tuple[Weights, str | None]:
    """The floating-point tensors, and our metadata."""
    try:
        path.open("rb").close()  # safetensors does not tell why it cannot open a file
        with safetensors.safe_open(path, "numpy") as file:
            names, weights = file.keys(), {}
            for name in names:
                kind = file.get_slice(name).get_dtype()
                if kind in ("F16", "F32", "F64"):
                    weights[name] = np.atleast_1d(file.get_tensor(name)).astype(np.float32)
                elif not kind.startswith(("I", "U", "BOOL")):
                    raise UserError(f"{path}: tensor {name!r} is {kind}; save it as float32")
            text = (file.metadata() or {}).get(KEY)
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror or error}") from None
    except safetensors.SafetensorError as error:
        raise UserError(f"{path} is not a safetensors file: {error}") from None
    return {name: tensor for name, tensor in weights.items() if tensor.size}, text


def _description(path: Path, spec: FleetSpec, text: str) -> Description:
    """Once it is found to agree with the spec."""
    try:
        values = json.loads(text)
        check_format(values, path, FORMAT)
        described = Description.model_validate(values)
    except ValueError as error:
        cause = explain(error) if isinstance(error, ValidationError) else error
        raise UserError(f"{path} has damaged metadata: {cause}") from None
    pairs = {
        f"data.{key}": (getattr(described.data, key), getattr(spec.data, key))
        for key in ("features", "target", "task", "classes", "categories")
    }
    pairs["data.horizon"] = described.data.horizon, spec.data.horizon
    pairs["data.kinds"] = _forms(described.data), _forms(spec.data)
    pairs["data.history"] = _derived(described.data), _derived(spec.data)
    if described.activation and not spec.model.tensors:
        pairs["model.activation"] = described.activation, spec.model.activation
    for key, (there, here) in pairs.items():
        if there != here:
            there, here = (json.dumps(value, ensure_ascii=False) for value in (there, here))
            raise UserError(f"{path}: {key} is {there} there, but {here} in this fleet")
    if described.shared and not described.shared.fits(spec.data):
        raise UserError(f"{path} has damaged metadata: its shared model does not fit its columns")
    return described


def _derived(data: DataSpec) -> list[str]:
    return [str(one) for one in data.layout if not one.is_reading]


def _forms(data: DataSpec) -> dict[str, str]:
    return {name: form for name in data.columns if (form := data.form(name))}
