"""FedDrift, as a baseline. It works in synchronous steps, and so needs no bus.

Jothimurugesan, Hsieh, Wang, Joshi and Gibbons, "Federated Learning under Distributed Concept
Drift", 2023.
"""

from driftbus_lab.feddrift.metric import NextStep, next_step, prequential
from driftbus_lab.feddrift.steps import FedDriftResult, run_feddrift

__all__ = ["FedDriftResult", "NextStep", "next_step", "prequential", "run_feddrift"]
