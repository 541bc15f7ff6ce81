"""A policy's optional methods are called whatever it inherits from."""

import numpy as np

from driftbus_lab.fleet.memory import MemoryFleet
from driftbus_lab.plan import Plan, Stream
from driftbus_shared.spec import FleetSpec

DATA = {"features": ["a"], "target": "y", "task": "regression", "ranges": {"y": [-10, 10]}}


class Bare:
    state = "an attribute, which is not the method of that name"

    def __init__(self, device, membership):
        self.learned = []

    def predict(self, x):
        return np.zeros(1), None

    def learn(self, sample, memo):
        self.learned.append(sample.index)


class Full(Bare):
    def __init__(self, device, membership):
        self.learned, self.adapted, self.reconsidered, self.resumed = [], [], [], None

    def adapt(self, sample, memo):
        self.adapted.append(sample.index)

    def reconsider(self, index):
        self.reconsidered.append(index)

    def state(self):
        return {"learned": (len(self.learned),)}

    def resume(self, state):
        self.resumed = state


def before_and_after_a_restart(policy):
    """The target's sensor sticks at row 300. After row 599 the device is parked."""
    x = np.random.default_rng(0).normal(size=(600, 1))
    y, made = np.where(np.arange(600) < 300, x[:, 0], 1.5), []

    def make(*given):
        made.append(policy(*given))
        return made[-1]

    fleet = MemoryFleet(Plan(FleetSpec(fleet="plant", data=DATA), {"d": Stream(x, y)}, policy=make))
    for _ in range(700):
        fleet.step()
    fleet.simulation.new_agent("d", fleet.simulation.players["d"].agent.checkpoint())
    return made


def test_they_need_no_base_class():
    before, after = before_and_after_a_restart(Full)
    assert before.learned + before.adapted == list(range(600))
    assert 300 <= len(before.learned) < 500
    assert set(before.reconsidered) == {599}
    assert after.resumed == {"learned": (len(before.learned),)}


def test_a_policy_without_them_gets_no_label_from_a_failed_sensor():
    before, _ = before_and_after_a_restart(Bare)
    assert 300 <= len(before.learned) < 500
