"""From a model's outputs to answers and losses."""

import numpy as np

from driftbus_shared.model import Array
from driftbus_shared.spec import Task


def answer(task: Task | None, output: Array) -> float:
    """The class's position, or the value, that one output stands for."""
    if task == "multiclass":
        return float(output.argmax())
    value: float = output.item()
    return float(value > 0.5) if task == "binary" else value


def answers(task: Task | None, outputs: Array) -> Array:
    if task == "multiclass":
        classes: Array = outputs.argmax(axis=-1)
        return classes.astype(np.float64)
    return (outputs[..., 0] > 0.5).astype(np.float64) if task == "binary" else outputs[..., 0]


def losses(task: Task | None, outputs: Array, y: Array | float) -> Array:
    """1 for a wrong class and 0 for a right one; in regression, the absolute error."""
    difference: Array = np.abs(answers(task, outputs) - y)
    return difference if task == "regression" else np.minimum(difference, 1.0)
