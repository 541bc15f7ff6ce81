"""The built-in MLP, or a shared model, as an ONNX graph from raw units to a prediction."""

import json
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from onnx import NodeProto, TensorProto, helper, numpy_helper

from driftbus_coordinator.export.model_file import KEY, Provenance, describe, write_whole
from driftbus_shared.model import Array, Model
from driftbus_shared.shared_model import SharedModel
from driftbus_shared.spec import FleetSpec, Scaling

_OPSET, _IR_VERSION = 13, 7
"""Old enough for the runtimes that devices have. The library would write its own newest."""


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def constant(self, name: str, value: ArrayLike, dtype: DTypeLike = np.float64) -> str:
        self.constants.append(numpy_helper.from_array(np.array(value, dtype), name))
        return name

    def node(self, operator: str, *inputs: str, name: str = "", **attributes: int) -> str:
        name = name or f"{operator.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name


def write_onnx(
    path: Path, spec: FleetSpec, model: Model | SharedModel, origin: Provenance | None = None
) -> None:
    data, graph = spec.data, _Graph()
    outputs: list[tuple[str, int, list[str | int]]]
    x = _scaled(graph, model.scaling)
    out = _layers(graph, spec, model, x) if isinstance(model, Model) else _scores(graph, model, x)
    if data.task == "regression":
        value = _angle(graph, out) if data.circular else _unscaled(graph, model.scaling, out)
        graph.node("Reshape", value, graph.constant("flat", [-1], np.int64), name="prediction")
        outputs = [("prediction", TensorProto.DOUBLE, ["samples"])]
    else:
        if data.task == "binary":  # σ(z) is the softmax of (0, z)
            out = graph.node("Mul", out, graph.constant("second_class", [0, 1], np.float32))
        graph.node("Softmax", out, axis=1, name="probabilities")
        best = graph.node("ArgMax", out, axis=1, keepdims=0)
        classes = graph.constant("classes", data.classes, object)
        graph.node("Gather", classes, best, name="prediction")
        outputs = [
            ("prediction", TensorProto.STRING, ["samples"]),
            ("probabilities", TensorProto.FLOAT, ["samples", len(data.classes)]),
        ]
    document = helper.make_model(
        helper.make_graph(
            graph.nodes,
            spec.fleet,
            [helper.make_tensor_value_info("x", TensorProto.DOUBLE, ["samples", data.inputs])],
            [helper.make_tensor_value_info(*output) for output in outputs],
            graph.constants,
        ),
        producer_name="driftbus",
        ir_version=_IR_VERSION,
        opset_imports=[helper.make_opsetid("", _OPSET)],
    )
    description = describe(spec, model, origin).model_dump_json()
    columns = json.dumps([str(one) for one in data.layout])
    helper.set_model_props(document, {KEY: description, "columns": columns})
    write_whole(path, document.SerializeToString())


def _scaled(graph: _Graph, scaling: Scaling) -> str:
    """In double precision: an odometer's or a clock's reading has more digits than float32."""
    x = graph.node("Sub", "x", graph.constant("mean", scaling.mean))
    x = graph.node("Div", x, graph.constant("scale", scaling.scale))
    x = graph.node("Cast", x, to=TensorProto.FLOAT)
    x = graph.node("Where", graph.node("IsNaN", x), graph.constant("missing", 0, np.float32), x)
    low = graph.constant("low", -scaling.limit, np.float32)
    return graph.node("Clip", x, low, graph.constant("high", scaling.limit, np.float32))


def _unscaled(graph: _Graph, scaling: Scaling, out: str) -> str:
    value = graph.node("Cast", out, to=TensorProto.DOUBLE)
    value = graph.node("Mul", value, graph.constant("target_scale", scaling.target_scale))
    return graph.node("Add", value, graph.constant("target_mean", scaling.target_mean))


def _angle(graph: _Graph, out: str) -> str:
    """Degrees in [0, 360), from the sine and the cosine. ONNX has no atan2."""
    sine, cosine = (
        graph.node("Gather", out, graph.constant(name, at, np.int64), axis=1)
        for at, name in enumerate(("sine", "cosine"))
    )
    zero, turn = graph.constant("zero", 0, np.float32), graph.constant("turn", 360)
    angle = graph.node("Atan", graph.node("Div", sine, cosine))
    angle = graph.node("Where", graph.node("IsNaN", angle), zero, angle)
    opposite = graph.node("Add", angle, graph.constant("pi", np.pi, np.float32))
    angle = graph.node("Where", graph.node("Less", cosine, zero), opposite, angle)
    angle = graph.node("Cast", angle, to=TensorProto.DOUBLE)
    angle = graph.node("Mul", angle, graph.constant("degrees", 180 / np.pi))
    return graph.node("Mod", graph.node("Add", angle, turn), turn, fmod=1)


def _scores(graph: _Graph, model: SharedModel, x: str) -> str:
    def affine(name: str, tensor: Array) -> str:
        slopes = graph.constant(name, tensor[:-1], np.float32)
        return graph.node("Gemm", x, slopes, graph.constant(f"{name}_bias", tensor[-1], np.float32))

    units = graph.node("Tanh", affine("units", model.units))
    weights = graph.constant("weights", model.weights, np.float32)
    return graph.node("Gemm", units, weights, affine("linear", model.linear))


def _layers(graph: _Graph, spec: FleetSpec, model: Model, x: str) -> str:
    for layer in range(len(spec.model.hidden) + 1):
        if layer:
            x = graph.node("Relu" if spec.model.activation == "relu" else "Tanh", x)
        names = f"w{layer}", f"b{layer}"
        x = graph.node("Gemm", x, *(graph.constant(n, model.weights[n], np.float32) for n in names))
    return x
