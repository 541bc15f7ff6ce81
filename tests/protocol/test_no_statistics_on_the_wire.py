"""Record all traffic of a fleet, and look for any device's means, spreads and correlations."""

import itertools

import numpy as np
import pytest

from driftbus_agent.learning.trainer import Trainer
from driftbus_shared import masks, normal_sum, scaling_sum
from driftbus_shared import messages as m
from tests.protocol.kit import Hub, Wire, make_spec, read
from tests.protocol.test_privacy import fields_in, numbers

DATA = {"features": ["a", "b"], "target": "y", "task": "regression"}
DEVICES = {"d0": (7310.0, 23.0, 0.9), "d1": (9170.0, 61.0, -0.7), "d2": (15890.0, 113.0, 0.2)}
"""The mean and spread of each one's b, and its correlation with a."""


def recorded(policy):
    wire, traffic = Wire(Hub(make_spec(data=DATA, policy={"name": policy})), *DEVICES), []
    wire.hold, rng = traffic.append, np.random.default_rng(0)
    for _ in range(150):
        for name, (mean, spread, correlation) in DEVICES.items():
            for a, other in rng.normal(size=(4, 2)).tolist():
                b = mean + spread * (correlation * a + (1 - correlation**2) ** 0.5 * other)
                wire.agents[name].learn(wire.agents[name].observe([a, b]), a)
        wire.feed(2, "nobody")
    assert read(traffic, m.Found) and read(traffic, m.Update) and read(traffic, m.FleetNormal)
    return [p for p in traffic if p.payload and "/events/" not in p.topic]


def vectors(traffic):
    """Each part and each group's sum, less the masks whose seeds were revealed."""
    recipes = {one.group: one.recipe for one in read(traffic, m.Invitation)}
    seeds, totals = {one.part: one.seed for one in read(traffic, m.Reveal)}, {}
    for part in read(traffic, m.Part):
        if part.part in seeds:
            recipe, key = recipes[part.group], (part.subject.kind, part.group)
            vector = masks.without_own_mask(part.numbers, seeds[part.part], recipe)
            totals[key] = masks.add(totals.get(key, bytes(recipe.size)), vector, recipe)
            yield part.subject.kind, recipe, vector
    for (kind, group), total in totals.items():
        yield kind, recipes[group], total


def statistics(traffic):
    """Where b's mean, spread and correlation could be read, and as what. NaN is not there."""
    for kind, recipe, vector in vectors(traffic):
        if kind == "scaling":
            terms, total = recipe.read(scaling_sum.Terms), masks.fractions(vector, recipe)
            sums, _ = scaling_sum.opened("ab", total, terms.bounds)
            yield kind, sums.mean[1], sums.variance[1] ** 0.5, np.nan
        elif kind == "normal":
            terms, total = recipe.read(normal_sum.Terms), masks.doubles(vector, recipe)
            normal = normal_sum.opened(total, terms, 1)[0].normal
            (aa, ab), (_, bb) = normal.relations.covariance[:2, :2]
            yield kind, normal.levels.mean[1], bb**0.5, ab / max(aa * bb, 1e-300) ** 0.5


def exposed(traffic):
    """Pairs of a kind of message or sum, and a device whose figures it shows."""
    found = set()
    for (name, (mean, spread, correlation)), (kind, *figures) in itertools.product(
        DEVICES.items(), list(statistics(traffic))
    ):
        near = np.abs(np.subtract(figures, (mean, spread, correlation)))
        if near[0] < spread and (near[1] < spread / 4 or near[2] < 0.1):
            found.add((kind, name))
    for topic, payload, _ in traffic:
        plain = np.array([*numbers(fields_in(topic, payload))], float)
        for name, (mean, spread, _) in DEVICES.items():
            if (np.abs(plain - mean) < spread).any() and (np.abs(plain / spread - 1) < 0.25).any():
                found.add((topic.rpartition("/")[2], name))
    return found


@pytest.mark.parametrize("policy", ["guarded", "retrain", "global"])
def test_no_message_and_no_sum_shows_a_devices_figures(policy):
    traffic = recorded(policy)
    assert {kind for kind, *_ in statistics(traffic)} == {"scaling", "normal"}
    assert not exposed(traffic)


def test_the_search_finds_them_all_once_the_pairs_masks_are_taken_out(monkeypatch):
    def own_mask_only(vector, recipe, seed, private, keys, invitation):
        return masked(vector, recipe, seed, private, [masks.public_key(private)], invitation)

    masked = masks.masked
    monkeypatch.setattr(masks, "masked", own_mask_only)
    assert exposed(recorded("global")) == set(itertools.product(["scaling", "normal"], DEVICES))


def test_the_search_finds_a_founders_once_it_sends_the_model_that_it_trained(monkeypatch):
    monkeypatch.setattr(Trainer, "retrained", lambda self, under, count: self)
    assert "found" in {kind for kind, _ in exposed(recorded("global"))}


def test_a_founders_weights_were_never_under_a_scaling_of_its_own():
    """A conversion from the founder's narrow range would have shrunk b's weights to a hundredth."""
    (found, *_) = read(recorded("global"), m.Found)
    of_a, of_b = np.linalg.norm(found.model.weights["w0"], axis=1)
    assert found.model.scaling.scale[1] > 2000 and of_b > 0.3 * of_a
