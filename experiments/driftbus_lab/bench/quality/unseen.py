"""Scenarios drawn at random, to show whether the defaults are fitted to the shipped ones."""

import numpy as np

from driftbus_lab.scenarios import Scenario
from driftbus_shared.config import parse
from driftbus_shared.spec import Task


def random_scenario(task: Task, inputs: int, seed: int) -> Scenario:
    """Three smooth random concepts, from a cold start, with units that differ by 10^8."""
    rng = np.random.default_rng([seed, inputs])
    widths = 10.0 ** rng.uniform(-4, 4, inputs + 1)
    starts = widths * rng.uniform(-10, 10, inputs + 1)
    target: dict[str, object] = {"task": task}
    if task == "regression":
        target |= {"offset": starts[-1], "scale": widths[-1]}
    elif task == "multiclass":
        target["classes"] = ["a", "b", "c", "d"]
    values = {
        "format": 1,
        "name": f"{task}, {inputs} inputs",
        "samples": 12_000,
        "noise": 0.03,
        "inputs": {f"x{i}": (starts[i], starts[i] + widths[i]) for i in range(inputs)},
        "target": target,
        "concepts": {name: {"kind": "waves", "seed": int(rng.integers(2**31))} for name in "ABC"},
        "schedule": {
            "staggered": {
                "devices": 8,
                "order": ["A", "B", "C", "A"],
                "first": 2500,
                "stagger": 150,
                "period": 3000,
            }
        },
    }
    return parse(values, Scenario, "a random scenario")
