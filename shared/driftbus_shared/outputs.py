"""From a model's outputs to answers and losses.

A regression with two outputs predicts an angle: they are its sine and cosine.
"""

import numpy as np

from driftbus_shared import angles
from driftbus_shared.model import Array
from driftbus_shared.spec import Task


def answer(task: Task | None, output: Array) -> float:
    """The class's position, or the value, that one output stands for."""
    if task == "multiclass":
        return float(output.argmax())
    if output.size == 2:
        return angles.direction(*output.tolist())
    value: float = output.item()
    return float(value > 0.5) if task == "binary" else value


def answers(task: Task | None, outputs: Array) -> Array:
    if task == "multiclass":
        classes: Array = outputs.argmax(axis=-1)
        return classes.astype(np.float64)
    if outputs.shape[-1] == 2:
        return angles.directions(outputs)
    return (outputs[..., 0] > 0.5).astype(np.float64) if task == "binary" else outputs[..., 0]


def losses(task: Task | None, outputs: Array, y: Array | float) -> Array:
    """1 for a wrong class and 0 for a right one; in regression, the absolute error."""
    minus = angles.subtraction(task == "regression" and outputs.shape[-1] == 2)
    difference: Array = np.abs(minus(answers(task, outputs), y))
    return difference if task == "regression" else np.minimum(difference, 1.0)
