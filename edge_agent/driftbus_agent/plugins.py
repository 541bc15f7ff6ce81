"""The names that a plug-in builds on. docs/plugins.md says which of their members are public."""

from driftbus_agent.inputs import Input
from driftbus_agent.learning.learners import Backend, Learner, Panel
from driftbus_agent.learning.samples import Sample
from driftbus_agent.policies import Membership, Policy
from driftbus_agent.policies.retrain.detectors import Detector, Signal
from driftbus_shared.messages import Reason
from driftbus_shared.model import Model
from driftbus_shared.policies import PolicyTraits

__all__ = [
    "Backend",
    "Detector",
    "Input",
    "Learner",
    "Membership",
    "Model",
    "Panel",
    "Policy",
    "PolicyTraits",
    "Reason",
    "Sample",
    "Signal",
]
