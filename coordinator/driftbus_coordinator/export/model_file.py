"""A model in a safetensors file: what `driftbus export` writes and `initial_model` names.

The tensors are the model's weights. The metadata's `driftbus` entry is JSON with all else that it
takes to use them: the columns, the activation and the scaling.
"""

import json
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy
from pydantic import ValidationError

from driftbus_shared.config import Frozen, check_format, explain
from driftbus_shared.errors import UserError
from driftbus_shared.files import write_atomically
from driftbus_shared.messages import Count, Loss
from driftbus_shared.model import Model, Weights, model_problem
from driftbus_shared.scaling import starting_scaling
from driftbus_shared.spec import DataSpec, FleetSpec, ModelInput, Scaling

FORMAT = 1
KEY = "driftbus"


class Provenance(Frozen):
    fleet: str
    cluster: int
    version: Count


class Training(Frozen):
    """How many samples went into a cluster, and the loss that its members expected of it."""

    samples: Count = 0
    loss: Loss | None = None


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


def describe(spec: FleetSpec, model: Model, origin: Provenance | None = None) -> Description:
    activation = None if spec.model.tensors else spec.model.activation
    return Description(
        format=FORMAT,
        data=spec.data,
        activation=activation,
        scaling=model.scaling,
        origin=origin,
        inputs=tuple(map(_formula, spec.data.layout)),
    )


def _formula(one: ModelInput) -> str:
    cycle = f"2 pi * (Unix time mod the seconds of a {one.detail}) / those seconds"
    return {
        "value": f"{one.column}",
        "category": f"1 if {one.column} is {one.detail}, else 0",
        "change": f"{one.column} minus its value in the row before; 0 in the first row after a gap",
        "from mean": (
            f"{one.column} minus m; 0 in the first three rows after a gap. After the third, m is "
            f"the median of the three. After each later row, m moves 1/{one.detail} of the way to "
            "the median of the last three"
        ),
        "sin": f"sin({cycle})",
        "cos": f"cos({cycle})",
    }[one.kind]


def write_model(
    path: Path,
    spec: FleetSpec,
    model: Model,
    origin: Provenance | None = None,
    training: Training | None = None,
) -> None:
    tensors = {name: np.ascontiguousarray(t, np.float32) for name, t in model.weights.items()}
    description = describe(spec, model, origin).model_copy(update={"training": training})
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
        scaling = _scaling(path, spec, text)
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


def read_training(path: Path) -> tuple[Training, int]:
    """What a file that `read_model` accepts says of its training, and the version that it was."""
    _, text = _open(path)
    if text is None:
        return Training(), 0
    described = Description.model_validate_json(text)
    return described.training or Training(), described.origin.version if described.origin else 0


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


def _scaling(path: Path, spec: FleetSpec, text: str) -> Scaling:
    """The file's scaling, once its description is found to agree with the spec."""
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
    pairs["data.history"] = _derived(described.data), _derived(spec.data)
    if described.activation and not spec.model.tensors:
        pairs["model.activation"] = described.activation, spec.model.activation
    for key, (there, here) in pairs.items():
        if there != here:
            there, here = (json.dumps(value, ensure_ascii=False) for value in (there, here))
            raise UserError(f"{path}: {key} is {there} there, but {here} in this fleet")
    if spec.model.scaling != "auto" and described.scaling != starting_scaling(spec):
        raise UserError(
            f'{path} has its own scaling, which differs from model.scaling = "{spec.model.scaling}"'
            ' in this fleet. Set it to "auto" to use the file\'s'
        )
    return described.scaling


def _derived(data: DataSpec) -> list[str]:
    return [str(one) for one in data.layout if one.kind not in ("value", "category")]
