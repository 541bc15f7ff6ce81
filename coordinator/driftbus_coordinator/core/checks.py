"""What a device's message must satisfy under the fleet's spec, beyond being well formed."""

import math

import numpy as np

from driftbus_shared import masks
from driftbus_shared import messages as m
from driftbus_shared.findings import (
    CURVE_POINTS,
    LONGEST_VALUE,
    MAX_FINDINGS,
    MAX_UNJUDGED,
    PATTERN_COLUMNS,
)
from driftbus_shared.model import Model, model_problem, weights_problem
from driftbus_shared.spec import MIN_SAMPLES, FleetSpec
from driftbus_shared.sums import LARGEST
from driftbus_shared.topics import MAX_PAYLOAD

_LARGEST_OUTPUT = 1e36
_LARGEST_WEIGHT = 1e6
_LARGEST_CUSTOM = 1e18
"""A custom module's tensors include statistics in raw units, such as a running variance."""


def largest_message(spec: FleetSpec) -> int:
    """Twice the bytes of a founding in single precision, which leaves room for later fields, and
    those of a full report: the column and rival of each finding and note, the patterns and curves,
    the signs, the unjudged columns, and the notes' values, with up to four bytes to a character."""
    tensors = sum(len(name) + 64 + 4 * math.prod(shape) for name, shape in spec.shapes.items())
    longest = max(len(name.encode()) for name in spec.data.columns)
    names = ((5 + PATTERN_COLUMNS) * MAX_FINDINGS + MAX_UNJUDGED) * longest
    names += MAX_FINDINGS * (4 * LONGEST_VALUE + 10 * (CURVE_POINTS + 2 * PATTERN_COLUMNS))
    return min(2 * (tensors + 18 * spec.data.inputs + 32_768) + names, MAX_PAYLOAD)


def problem(spec: FleetSpec, message: m.Up) -> str | None:
    if isinstance(message, m.Join | m.Found | m.Update) and not spec.has_clusters:
        if spec.privacy.epsilon:
            return "a fleet with a privacy budget shares no weights"
        return "this fleet's policy shares nothing" if spec.data.target else "there is no target"
    match message:
        case m.Request() | m.Update() if spec.masks_weights:
            return "updates travel in masked sums here (privacy.mask_weights)"
        case m.Part(span=span, samples=samples):
            count = samples.total if message.subject.kind == "weights" else 0
            if (span.count if span else 0) != count:
                return "its span does not fit its samples"
            return _span_problem(spec, span, message.scores or ()) if span else None
        case m.Found():
            return (
                version_problem(spec, message.model)
                or _span_problem(spec, message.span, message.scores or ())
                or _loss_problem(spec, [message.loss or 0.0])
            )
        case m.News(key=bytes(key)) if not masks.usable(key):
            return "no secret can be agreed with its key"
        case m.Errors() if not spec.data.target:
            return "there is no target"
        case m.Errors():
            return _loss_problem(spec, [max(p.loss, p.baseline) for p in message.periods])
        case m.Update():
            unusable = weights_problem(spec, message.delta, _weight_limit(spec))
            return unusable or _span_problem(spec, message.span, message.scores)
    return None


def version_problem(spec: FleetSpec, model: Model) -> str | None:
    """Every device may run a published model, so no input may make it overflow."""
    if found := model_problem(spec, model, _weight_limit(spec)):
        return found
    s = model.scaling
    scales = (*s.scale, s.target_scale)
    if max(*map(abs, s.mean), abs(s.target_mean), *scales, 1 / min(scales), s.limit) > LARGEST:
        return "its scaling is out of range"
    if not spec.model.tensors:
        reach = np.full(spec.data.inputs, s.limit)
        for layer in range(len(model.weights) // 2):
            reach = reach @ np.abs(model.weights[f"w{layer}"]) + np.abs(model.weights[f"b{layer}"])
            if reach.max() > _LARGEST_OUTPUT:
                return "its outputs could overflow"
    return None


def _weight_limit(spec: FleetSpec) -> float:
    return _LARGEST_CUSTOM if spec.model.tensors else _LARGEST_WEIGHT


def _span_problem(spec: FleetSpec, span: m.Span, scores: tuple[m.Score, ...]) -> str | None:
    if span.count < MIN_SAMPLES:
        return f"it rests on fewer than {MIN_SAMPLES} samples"
    if found := _loss_problem(spec, [score.loss for score in scores]):
        return found
    if any(not 1 <= score.count <= span.count for score in scores):
        return "a score rests on no samples, or on more than the update does"
    return None


def _loss_problem(spec: FleetSpec, losses: list[float]) -> str | None:
    if spec.data.task != "regression" and max(losses, default=0.0) > 1:
        return "it reports an error rate above 1"
    return None
