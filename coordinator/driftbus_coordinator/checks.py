"""What a device's message must satisfy under the fleet's spec, beyond being well formed."""

from driftbus_shared import messages as m
from driftbus_shared import scaling
from driftbus_shared.model import model_problem, weights_problem
from driftbus_shared.spec import MIN_SAMPLES, FleetSpec

_LARGEST = 1e30


def problem(spec: FleetSpec, message: m.Up) -> str | None:
    if isinstance(message, m.Join | m.Found | m.Update) and not spec.policy.shares:
        return "this fleet's policy shares nothing"
    match message:
        case m.Found():
            return model_problem(spec, message.model) or _work_problem(spec, message)
        case m.Update():
            return weights_problem(spec, message.delta) or _work_problem(spec, message)
    return None


def _work_problem(spec: FleetSpec, message: m.Found | m.Update) -> str | None:
    moments = message.moments
    if min(message.span.count, moments.count) < MIN_SAMPLES:
        return f"it rests on fewer than {MIN_SAMPLES} samples"
    if not len(moments.mean) == len(moments.variance) == scaling.columns(spec):
        return "its moments do not match the spec's columns"
    if max(map(abs, moments.mean)) > _LARGEST or max(moments.variance) > _LARGEST**2:
        return "its moments are out of range"
    return None
