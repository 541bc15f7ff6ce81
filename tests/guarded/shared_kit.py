"""Real agents that sum whichever labels a test gives them, for whichever cluster it says."""

import numpy as np

from driftbus_shared import shared_model
from driftbus_shared.masked_sums import Addend, Samples, Subject
from tests.protocol.kit import Hub, Puppet, Wire, make_spec

DATA = {"features": ["a", "b"], "target": "y", "task": "regression"}
PROBE = np.random.default_rng(1).uniform(-2, 2, (200, 2))


def spec_with(**data):
    fixed = {"mean": [0, 0], "scale": [1, 1]}
    model = {"hidden": [4], "scaling": "fixed", "fixed": fixed}
    return make_spec(data=DATA | data, policy={"name": "guarded"}, model=model)


def truth(x):
    return np.sin(x[:, 0]) + 0.5 * x[:, 1]


def error(model):
    return np.abs(model.predict(PROBE).ravel() - truth(PROBE)).mean()


def answers(model, x=PROBE):
    return model.predict(x).ravel().tolist()


class Labels:
    """`damage` is applied to each part."""

    def __init__(self, cluster):
        self.cluster, self.count, self.used, self.damage = cluster, 0, 0, lambda part: part
        self.x, self.y = np.zeros((0, 2)), np.zeros(0)

    def news(self):
        samples = Samples(min(self.count - self.used, len(self.y)), len(self.y))
        return {Subject("model", self.cluster): samples}

    def numbers(self, subject, recipe):
        part = shared_model.numbers(recipe.read(shared_model.Recipe), self.x, self.y)
        return Addend(self.damage(part), self.news()[subject], self.count)

    def spent(self, subject, mark):
        self.used = mark


class SharingFleet(Wire):
    """d0, d1 and so on take part in `cluster`, which a puppet founds. `sent` is all traffic."""

    def __init__(self, devices=4, cluster=1, hub=None):
        self.hub = hub = hub or Hub(spec_with())
        if cluster:
            self.founder = self.found("founder")
        self.labels = {f"d{n}": Labels(cluster) for n in range(devices)}
        self.sent = []
        super().__init__(hub, *self.labels, policy=lambda membership: object())

    def found(self, name):
        puppet = Puppet(self.hub, name)
        puppet.found()
        return puppet

    def start(self, name, checkpoint=None):
        agent = super().start(name, checkpoint)
        agent.sums.summands = {"model": self.labels[name]} if name in self.labels else {}
        return agent

    def deliver(self, publication):
        self.sent.append(publication)
        super().deliver(publication)

    def give(self, count, *names, rule=truth, memory=shared_model.MEMORY):
        """So many labels to each, and time for a generation that is due at once."""
        for labels in (self.labels[name] for name in names or self.labels):
            x = self._rng.uniform(-2, 2, (count, 2))
            labels.x = np.vstack([labels.x, x])[-memory:]
            labels.y = np.append(labels.y, rule(x))[-memory:]
            labels.count += count
        self.wait(3)

    def wait(self, seconds, step=1.0):
        super().wait(seconds, step)

    def solved(self, cluster=1):
        return self.hub.core.fleet.shared_model(cluster)

    def served(self, name, cluster=1):
        """What the device has once it has asked for it."""
        membership = self.agents[name].membership
        membership.shared_model(cluster)
        self.carry()
        return membership.shared_model(cluster)

    def count(self, kind):
        return sum(publication.topic.endswith(f"/{kind}") for publication in self.sent)
