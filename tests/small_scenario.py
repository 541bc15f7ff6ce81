"""A scenario that runs in a moment, for the tests of the lab's commands."""

import tomli_w

from driftbus_lab.scenarios import Scenario
from driftbus_shared.config import parse

SMALL = {
    "format": 1,
    "samples": 1500,
    "pretrain": 1000,
    "concepts": {"A": {"kind": "sine1"}, "B": {"kind": "sine1", "flipped": True}},
    "schedule": {"staggered": {"devices": 3, "order": ["A", "B"], "first": 400, "stagger": 300}},
    "model": {"hidden": [8]},
    "rounds": {"samples": 100},
}


def small(**changes):
    return parse(SMALL | changes, Scenario, "small")


def write_small(folder, name="small", **changes):
    path = folder / f"{name}.toml"
    path.write_text(tomli_w.dumps(SMALL | changes))
    return path
