"""Running FedDrift on the same streams, MLP and learning rate as a Driftbus plan."""

import numpy as np

from driftbus_agent.learning.learners import load_backend
from driftbus_lab.feddrift.federation import Effort, Federation
from driftbus_lab.plan import Plan, Stream, Trace
from driftbus_lab.scenarios.schema import FedDriftSettings
from driftbus_shared import scaling
from driftbus_shared.errors import UserError
from driftbus_shared.model import Model


def run_feddrift(
    plan: Plan, settings: FedDriftSettings, effort: Effort | None = None
) -> dict[str, Trace]:
    """Each client answers a step with the model that it was assigned after the step before."""
    spec, step = plan.spec, settings.step
    length = min(len(stream.y) for stream in plan.streams.values())
    if spec.data.task == "regression":
        raise UserError("FedDrift compares error rates, so it needs a classification scenario")
    if length <= step:
        raise UserError(f"FedDrift needs more than one step of {step} samples")
    rng = np.random.default_rng(plan.seed)
    backend = load_backend(plan.learner, spec)
    model = plan.initial
    if model is None:
        scale = scaling.starting_scaling(spec)
        if spec.model.scaling == "auto":
            moments = [
                scaling.measure(spec, x[:step], y[:step]) for x, y, _ in plan.streams.values()
            ]
            scale = scaling.scaling_for(spec, sum(moments[1:], moments[0]))
        model = Model(weights=backend.initial_weights(rng), scaling=scale)

    federation = Federation(backend, spec.data.task, model, list(plan.streams), settings.delta, rng)
    traces = {
        device: Trace(y[:length], np.empty(length), np.empty(length, int))
        for device, (_, y, _) in plan.streams.items()
    }
    for start in range(0, length, step):
        rows = slice(start, min(start + step, length))
        batches = {device: Stream(x[rows], y[rows]) for device, (x, y, _) in plan.streams.items()}
        for device, cluster in federation.assigned.items():
            traces[device].prediction[rows] = federation.predict(cluster, batches[device].x)
            traces[device].cluster[rows] = cluster
        federation.step(batches, effort or Effort())
    return traces
