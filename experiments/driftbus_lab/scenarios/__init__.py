"""Synthetic fleets whose drifts are known. The shipped scenarios are the TOML files in `files/`."""

from driftbus_lab.scenarios.building import build
from driftbus_lab.scenarios.catalog import load_scenario, scenario_names, scenario_path
from driftbus_lab.scenarios.schema import Scenario

__all__ = ["Scenario", "build", "load_scenario", "scenario_names", "scenario_path"]
