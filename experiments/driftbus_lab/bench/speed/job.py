"""The job that every row measures: two inputs, two classes, and the default 2-16-16-1 network."""

from typing import Any

import numpy as np

from driftbus_shared import scaling
from driftbus_shared.config import parse
from driftbus_shared.model import Array, Model, initial_weights
from driftbus_shared.spec import FleetSpec

CONCEPTS = 4
CLUSTER = 1
_NOISE = 0.05


def job_spec(**tables: dict[str, Any]) -> FleetSpec:
    """Default settings, but for these tables of `fleet.toml`."""
    data = {"features": ["a", "b"], "target": "y", "task": "binary", "classes": ["0", "1"]}
    return parse({"fleet": "bench", "data": data, **tables}, FleetSpec, "the benchmark")


def round_spec(masked: bool) -> FleetSpec:
    """Plain FedAvg, in which every member answers every round, and no pause between rounds."""
    privacy = {"mask_weights": masked}
    return job_spec(policy={"name": "global"}, rounds={"min_interval": 0}, privacy=privacy)


def draw(rng: np.random.Generator, count: int, concept: int = 0) -> tuple[Array, Array]:
    """The concepts are SINE1, SINE2 and their opposites, with a twentieth of the labels wrong."""
    x = rng.random((count, 2))
    boundary = np.sin(x[:, 0]) if concept < 2 else 0.5 + 0.3 * np.sin(3 * np.pi * x[:, 0])
    y = (x[:, 1] < boundary) ^ bool(concept % 2) ^ (rng.random(count) < _NOISE)
    return x, y.astype(float)


def csv_rows(x: Array, y: Array) -> bytes:
    rows = zip(x.tolist(), y.tolist(), strict=True)
    return "".join(f"{a:.5f},{b:.5f},{label:.0f}\n" for (a, b), label in rows).encode()


def untrained(spec: FleetSpec) -> Model:
    rng = np.random.default_rng(0)
    scale = scaling.scaling_for(spec, scaling.measure(spec, *draw(rng, 1000)))
    return Model(weights=initial_weights(spec, rng), scaling=scale)
