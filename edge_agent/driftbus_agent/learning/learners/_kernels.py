"""The numba learner's compiled arithmetic. Importing this compiles it, or loads it from the cache.

The kernels allocate nothing, and address flat arrays by offset:

- `layout`: the task, whether the activation is tanh, then the size of each layer, inputs first.
- `model`: the scaling table, then the weights (see `_flat`).
- `work`: for a block of n samples, each layer's activations as (units + 1, n). The extra row holds
  ones for the bias. After them come the loss's gradients by those activations, laid out likewise.

Samples lie along the rows, so the innermost loops run over them and become vector instructions.
A single sample has its units side by side, and there the loops run over those instead.

numba notices only changes to this file: change it with any constant that it imports.
"""

import logging
import math
import pickle
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np

from driftbus_agent.learning.learners import HUBER
from driftbus_agent.learning.learners._flat import BETA1, BETA2, EPSILON, NEGLIGIBLE
from driftbus_shared.model import Array

TASKS = {"binary": 0, "multiclass": 1, "regression": 2}
_BINARY, _MULTICLASS, _REGRESSION = TASKS.values()
BLOCK = 32
"""A longer batch is taken in blocks of this many samples."""

F = TypeVar("F", bound=Callable[..., Any])
_OPTIONS = {"fastmath": {"contract", "reassoc", "nsz"}, "error_model": "numpy"}
_at = np.uint64
"""An unsigned index spares the test for a negative one, which would prevent vectorisation."""


def _part(function: F) -> F:
    return cast(F, numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function))


def _compile(function: F, signature: Any, cache: bool) -> F:
    """Nothing is allocated, so no reference needs counting. That takes a quarter off `predict`."""
    try:
        return cast(F, numba.njit(signature, cache=cache, _nrt=False, **_OPTIONS)(function))
    except KeyError:  # The option is private, so a later numba may not know it.
        return cast(F, numba.njit(signature, cache=cache, **_OPTIONS)(function))


def _kernel(*arguments: Any) -> Callable[[F], F]:
    def compile_(function: F) -> F:
        signature = numba.void(*arguments)
        try:
            return _compile(function, signature, cache=True)
        except (RuntimeError, OSError, EOFError, pickle.UnpicklingError) as error:
            logging.getLogger(__name__).info(
                "compiling without numba's cache; NUMBA_CACHE_DIR names another folder: %s", error
            )
            return _compile(function, signature, cache=False)

    return compile_


def _given(dimensions: int) -> Any:
    """The caller's samples may be read-only."""
    return numba.types.Array(numba.float64, dimensions, "C", readonly=True)


_LAYOUT, _VECTOR = numba.int64[::1], numba.float64[::1]


@_part
def _combine(
    work: Array, to: int, rows: Array, row: int, width: int,
    factors: Array, factor: int, stride: int, count: int,
) -> None:  # fmt: skip
    """Write the sum of `count` rows of `width` values, each times its factor, to `work[to:]`."""
    a = factors[_at(factor)]
    for j in range(width):
        work[_at(to + j)] = a * rows[_at(row + j)]
    k = 1
    while k + 4 <= count:  # four rows at a time: a quarter of the loads and stores of the sum
        f, r = factor + k * stride, row + k * width
        a, b = factors[_at(f)], factors[_at(f + stride)]
        c, d = factors[_at(f + 2 * stride)], factors[_at(f + 3 * stride)]
        for j in range(width):
            ab = a * rows[_at(r + j)] + b * rows[_at(r + width + j)]
            cd = c * rows[_at(r + 2 * width + j)] + d * rows[_at(r + 3 * width + j)]
            work[_at(to + j)] += ab + cd
        k += 4
    for rest in range(k, count):
        a, r = factors[_at(factor + rest * stride)], row + rest * width
        for j in range(width):
            work[_at(to + j)] += a * rows[_at(r + j)]


@_part
def _dot(left: Array, i: int, right: Array, j: int, count: int) -> float:
    total = 0.0
    for k in range(count):
        total += left[_at(i + k)] * right[_at(j + k)]
    return total


@_part
def _forward(layout: Array, model: Array, work: Array, x: Array, start: int, n: int) -> int:
    """Run the n samples from `start` of the flattened `x`. Returns where the outputs lie."""
    inputs = layout[2]
    for i in range(inputs):
        low, high = model[i], model[inputs + i]
        mean, scale = model[2 * inputs + i], model[3 * inputs + i]
        for s in range(n):
            value = x[_at((start + s) * inputs + i)]
            work[_at(i * n + s)] = (min(max(value, low), high) - mean) / scale
    below, matrix = 0, 4 * inputs + 2
    for layer in range(3, len(layout)):
        rows, units = layout[layer - 1] + 1, layout[layer]
        above = below + rows * n
        for j in range(above - n, above):
            work[_at(j)] = 1.0
        if n == 1:
            _combine(work, above, model, matrix, units, work, below, 1, rows)
        else:
            for u in range(units):
                _combine(work, above + u * n, work, below, n, model, matrix + u, units, rows)
        if layer < len(layout) - 1:
            for j in range(above, above + units * n):
                work[_at(j)] = math.tanh(work[_at(j)]) if layout[1] else max(work[_at(j)], 0.0)
        below, matrix = above, matrix + rows * units

    end = below + layout[-1] * n
    for j in range(below, below + n):
        if layout[0] == _REGRESSION:
            work[j] = work[j] * model[4 * inputs + 1] + model[4 * inputs]
        elif layout[0] == _BINARY:
            work[j] = 1.0 / (1.0 + math.exp(min(-work[j], 700.0)))
        else:
            top, total = work[j], 0.0
            for k in range(j, end, n):
                top = max(top, work[k])
            for k in range(j, end, n):
                work[k] = math.exp(work[k] - top)
                total += work[k]
            for k in range(j, end, n):
                work[k] /= total
    return below


@_part
def _backward(layout: Array, model: Array, work: Array, gradient: Array, top: int, n: int) -> None:
    """From the gradient by the outputs, which lie at `top`, add up that by each weight."""
    half, above, matrix = len(work) // 2, top, len(model)
    for layer in range(len(layout) - 1, 2, -1):
        rows, units = layout[layer - 1] + 1, layout[layer]
        below, delta = above - rows * n, half + above
        matrix -= rows * units
        for i in range(rows):
            row, activation = matrix + i * units, below + i * n
            if n == 1:
                a = work[_at(activation)]
                for u in range(units):
                    gradient[_at(row + u)] += a * work[_at(delta + u)]
            else:
                for u in range(units):
                    gradient[_at(row + u)] += _dot(work, activation, work, delta + u * n, n)
        if layer == 3:
            return
        for i in range(rows - 1):
            row, to = matrix + i * units, half + below + i * n
            if n == 1:
                work[_at(to)] = _dot(model, row, work, delta, units)
            else:
                _combine(work, to, work, delta, n, model, row, 1, units)
        for j in range(below, above - n):
            a = work[_at(j)]
            work[_at(half + j)] *= 1.0 - a * a if layout[1] else 1.0 if a > 0.0 else 0.0
        above = below


@_kernel(_LAYOUT, _VECTOR, _VECTOR, _given(1), _VECTOR)
def predict(layout: Array, models: Array, work: Array, x: Array, out: Array) -> None:
    """Fill the flattened (models, samples, outputs), from models and samples laid end to end."""
    inputs, outputs = layout[2], layout[-1]
    size = 4 * inputs + 2
    for layer in range(3, len(layout)):
        size += (layout[layer - 1] + 1) * layout[layer]
    count, samples = len(models) // size, len(x) // inputs
    if samples * inputs != len(x) or count * samples * outputs != len(out):
        raise ValueError("a sample does not have the spec's number of inputs")
    for m in range(count):
        for start in range(0, samples, BLOCK):
            n = min(BLOCK, samples - start)
            top = _forward(layout, models[m * size : (m + 1) * size], work, x, start, n)
            for s in range(n):
                for k in range(outputs):
                    out[(m * samples + start + s) * outputs + k] = work[top + k * n + s]


@_kernel(_LAYOUT, _VECTOR, _VECTOR, _VECTOR, _given(2), _given(1), numba.int64, numba.float64)
def learn(
    layout: Array, model: Array, work: Array, adam: Array,
    x: Array, y: Array, step: int, rate: float,
) -> None:  # fmt: skip
    """Adam's step number `step`. `adam` is the gradient and both moments, each like `model`."""
    inputs, samples, size = layout[2], len(y), len(model)
    if samples == 0 or x.shape != (samples, inputs):
        raise ValueError("a batch needs one label and the spec's number of inputs for each sample")
    half, target_scale = len(work) // 2, model[4 * inputs + 1]
    for start in range(0, samples, BLOCK):
        n = min(BLOCK, samples - start)
        top = _forward(layout, model, work, x.reshape(x.size), start, n)
        for k in range(layout[-1]):
            for s in range(n):
                out, label = work[top + k * n + s], y[start + s]
                if layout[0] == _REGRESSION:
                    if layout[-1] == 2:  # an angle
                        label = math.radians(label)
                        label = math.cos(label) if k else math.sin(label)
                    error = min(max((out - label) / target_scale, -HUBER), HUBER)
                elif layout[0] == _MULTICLASS:
                    error = out - (label == k)
                else:
                    error = out - label
                work[half + top + k * n + s] = error / samples
        _backward(layout, model, work, adam, top, n)

    correction = math.sqrt(1.0 - BETA2 ** float(step))
    stride = rate * correction / (1.0 - BETA1 ** float(step))
    gradient, first, second = adam[:size], adam[size : 2 * size], adam[2 * size :]
    for i in range(_at(4 * inputs + 2), _at(size)):
        g, gradient[i] = gradient[i], 0.0
        m = BETA1 * first[i] + (1.0 - BETA1) * g
        v = BETA2 * second[i] + (1.0 - BETA2) * g * g
        first[i] = m if abs(m) > NEGLIGIBLE else 0.0
        second[i] = v if v > NEGLIGIBLE else 0.0
        model[i] -= stride * m / (math.sqrt(v) + EPSILON * correction)
