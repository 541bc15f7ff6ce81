"""The line that the thesis lacks: a Driftbus fleet, which goes on learning after the rotation."""

import numpy as np

from driftbus_lab.fleet import run_fleet
from driftbus_lab.plan import Plan, Stream
from driftbus_lab.scoring.prediction import mean_error
from driftbus_lab.shift import hyperplane
from driftbus_lab.shift.hyperplane import Boundary
from driftbus_shared.spec import DataSpec, FleetSpec

DEVICES = 4
BEFORE, AFTER = 500, 500
"""How many labelled samples each device sees on either side of the rotation."""


def plan_fleet(boundary: Boundary, degrees: float, noisy: int, rng: np.random.Generator) -> Plan:
    """Every setting is the default. Devices start with no model, and are not told of the turn."""
    features = ("x1", "x2", *(f"noise{number + 1}" for number in range(noisy)))
    data = DataSpec(features=features, target="y", task="binary", classes=("0", "1"))
    streams = {}
    for device in range(DEVICES):
        x = hyperplane.with_noisy_features(rng.random((BEFORE + AFTER, 2)), noisy, rng)
        y = np.concatenate(
            [boundary.label(x[:BEFORE]), boundary.rotated(degrees).label(x[BEFORE:])]
        )
        streams[f"device-{device}"] = Stream(x.astype(np.float64), y.astype(np.float64))
    return Plan(FleetSpec(fleet="shift", data=data), streams, seed=int(rng.integers(2**32)))


def accuracy_after(
    boundary: Boundary, degrees: float, noisy: int, rng: np.random.Generator
) -> float:
    """Over every sample from the rotation on, each predicted before its label was seen."""
    record = run_fleet(plan_fleet(boundary, degrees, noisy, rng), transport="memory")
    return 1 - mean_error(record.traces.values(), "binary", BEFORE)
