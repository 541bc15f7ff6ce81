"""A coordinator's core with no broker, and devices for it: scripted ones, or real agents."""

import functools
import json

import numpy as np
from paho.mqtt.matcher import MQTTMatcher

from driftbus_agent.core.agent import Agent
from driftbus_agent.core.checkpoint import Checkpoint
from driftbus_agent.learning.learners import load_backend
from driftbus_coordinator.core.settings import CoordinatorSettings
from driftbus_coordinator.storage.store import Store
from driftbus_coordinator.storage.stored_coordinator import StoredCoordinator
from driftbus_shared import codec
from driftbus_shared import messages as m
from driftbus_shared.config import parse
from driftbus_shared.migration import fingerprint
from driftbus_shared.model import Model
from driftbus_shared.spec import FleetSpec, Scaling
from driftbus_shared.topics import Publication, Topics

TOPICS = Topics("plant")
WHY = m.Reason(test="test")
SPEC = {
    "fleet": "plant",
    "data": {"features": ["a", "b"], "target": "y", "task": "binary", "classes": ["no", "yes"]},
    "model": {"hidden": [4], "precision": "single"},
    "policy": {"name": "retrain"},
    "rounds": {"samples": 100},
}


@functools.cache
def matcher(patterns):
    """Building one for each message would take most of a large fleet's time."""
    made = MQTTMatcher()
    for pattern in patterns:
        made[pattern] = True
    return made


def make_spec(**changes):
    return parse(SPEC | changes, FleetSpec, "the test's spec")


LAYOUT = fingerprint(parse(SPEC, FleetSpec, "the test's spec").data)


def filled(spec, value):
    return {name: np.full(shape, value, np.float32) for name, shape in spec.shapes.items()}


def flat_model(spec, value=0.0, **scaling):
    scaling = Scaling(**{"mean": (0, 0), "scale": (1, 1), **scaling})
    return Model(weights=filled(spec, value), scaling=scaling)


class Hub:
    """`published` is all that the coordinator has let out. Keywords are its settings."""

    def __init__(self, spec=None, path=None, initial=None, now=0.0, **settings):
        self.spec, self.settings = spec or make_spec(), CoordinatorSettings(**settings)
        self.path, self.initial, self.now = path, initial, now
        self.published, self.store, self.may_fail = [], None, False
        self._random = np.random.default_rng(0).bytes
        self.restart()

    def restart(self):
        if self.store and self.path:
            self.store.close()
        if self.path or not self.store:
            self.store = Store(self.path)
        self.coordinator = StoredCoordinator(
            self.spec,
            self.settings,
            self.store,
            now=self.now,
            new_epoch=7,
            initial=self.initial,
            random=self._random,
        )
        self.core, self.state = self.coordinator.core, self.coordinator.core.fleet.state
        self.core.connected(self.now)
        self.flush()

    def flush(self):
        assert self.may_fail or not self.core.failed.counts
        new = self.coordinator.flush()
        self.published += new
        return new

    def receive(self, publication):
        self.core.receive(publication, self.now)
        return self.flush()

    def wait(self, seconds, *alive):
        """Let time pass, with heartbeats from the puppets in `alive`."""
        new, end = [], self.now + seconds
        while self.now < end:
            self.now = min(self.now + max(0.25, seconds / 400), end)
            for puppet in alive:
                puppet.send(m.Heartbeat, cluster=puppet.cluster, version=2**40, catalog=2**40)
            self.core.tick(self.now)
            new += self.flush()
        return new

    def events(self, *kinds):
        lines = (p.payload for p in self.published if "/events/" in p.topic)
        return [event for event in map(json.loads, lines) if event["type"] in kinds]

    def cluster_of(self, *names, value=0.0):
        """Puppets in a new cluster that the first founds, once the founding is long past."""
        founder, *others = puppets = [Puppet(self, name) for name in names]
        founder.found(value)
        for puppet in others:
            puppet.join(founder.cluster)
        self.wait(80, *(p for p in puppets))
        return puppets

    def weight(self, cluster=1):
        """The value of a model whose weights are all alike."""
        values = np.concatenate(list(self.state.clusters[cluster].model.weights.values()), None)
        assert np.ptp(values) < 1e-6
        return float(values[0])

    def play_round(self, deltas, **options):
        """A whole round, given each puppet's update."""
        self.wait(self.spec.rounds.min_interval)
        next(iter(deltas)).request()
        for puppet, delta in deltas.items():
            puppet.update(delta, **options)


def read(publications, kind):
    """The messages of one kind among these."""
    wanted = (p for p in publications if p.payload and "/events/" not in p.topic)
    return [codec.decode(p.payload, kind) for p in wanted if codec.kind_on(TOPICS, p.topic) is kind]


class Puppet:
    """A device that says exactly what the test tells it to. `last` is what it said last."""

    def __init__(self, hub, name, boot=1, stream=1):
        self.hub, self.name, self.boot, self.stream = hub, name, boot, stream
        self.seq = self.index = 0
        self.layout = hub.core.fleet.layout
        self.welcome = self.hello()

    @property
    def cluster(self):
        return self.hub.state.devices[self.name].cluster

    def make(self, kind, **fields):
        self.seq += 1
        fields = {"epoch": self.hub.state.epoch, "boot": self.boot, "seq": self.seq, **fields}
        return Publication(TOPICS.up(self.name, kind.kind), codec.encode(kind(**fields)))

    def send(self, kind, **fields):
        self.last = self.make(kind, **fields)
        return self.hub.receive(self.last)

    def hello(self, **fields):
        usual = {"stream": self.stream, "release": m.RELEASE, "layout": self.layout}
        return self.send(m.Hello, **usual | fields)

    def span(self, count):
        self.index += count
        return m.Span(first=self.index - count, last=self.index - 1, count=count)

    def found(self, value=0.0, **fields):
        usual = {
            "model": flat_model(self.hub.spec, value),
            "span": self.span(100),
            "tested": tuple(self.hub.state.clusters),
        }
        return self.send(m.Found, index=self.index, reason=WHY, **usual | fields)

    def join(self, cluster):
        return self.send(m.Join, index=self.index, reason=WHY, cluster=cluster)

    def drift(self):
        return self.send(m.Drift, index=self.index, reason=WHY)

    def request(self):
        version = self.hub.state.clusters[self.cluster].version
        return self.send(m.Request, cluster=self.cluster, version=version)

    def abstain(self):
        round = self.hub.state.clusters[self.cluster].rounds
        return self.send(m.Abstain, cluster=self.cluster, round=round)

    def update(self, value, count=100, loss=None, **fields):
        cluster = self.hub.state.clusters[fields.get("cluster", self.cluster)]
        score = {"cluster": cluster.id, "version": cluster.version, "count": count}
        usual = {
            "cluster": cluster.id,
            "round": cluster.rounds,
            "base": cluster.version,
            "delta": filled(self.hub.spec, value),
            "span": self.span(count),
            "scores": () if loss is None else (m.Score(loss=loss, **score),),
        }
        return self.send(m.Update, **usual | fields)


class Wire:
    """Real agents on a hub. Messages for which `hold(publication)` is true wait in `held`."""

    def __init__(self, hub, *names, policy=None):
        self.hub, self.policy = hub, policy
        self.hold, self.held, self.offline = lambda publication: False, [], set()
        self.agents, self._boots, self._seen = {}, 0, len(hub.published)
        self._rng = np.random.default_rng(0)
        for name in names:
            self.start(name)

    def start(self, name, checkpoint=None):
        self._boots += 1
        spec = self.hub.spec
        checkpoint = checkpoint and codec.decode(codec.encode(checkpoint), Checkpoint)
        options = {"boot": self._boots, "checkpoint": checkpoint, "policy": self.policy}
        options["random"] = np.random.default_rng(self._boots).bytes
        agent = self.agents[name] = Agent(spec, name, load_backend("numpy", spec), **options)
        self.connect(name)
        return agent

    def connect(self, name):
        self.offline.discard(name)
        self.agents[name].connected(self.hub.now)
        self.carry()

    def feed(self, count, *names, rule=lambda x: x[0] > x[1], x=None):
        """Ten samples a second to each of these agents, or to all."""
        for _ in range(count):
            self.hub.now += 0.1
            self.hub.core.tick(self.hub.now)
            for name, agent in self.agents.items():
                agent.tick(self.hub.now)
                if name in (names or self.agents):
                    sample = x(self._rng) if x else self._rng.normal(size=2)
                    agent.learn(agent.observe(list(map(float, sample))), float(rule(sample)))
            self.carry()

    def wait(self, seconds, step=0.5):
        for _ in range(round(seconds / step)):
            self.hub.now += step
            for agent in self.agents.values():
                agent.tick(self.hub.now)
            self.carry()
            self.hub.core.tick(self.hub.now)
            self.carry()

    def release(self):
        held, self.held, self.hold = self.held, [], lambda publication: False
        for publication in held:
            self.deliver(publication)
        self.carry()

    def carry(self):
        while True:
            self.hub.flush()
            batch, self._seen = self.hub.published[self._seen :], len(self.hub.published)
            for name, agent in self.agents.items():
                batch += [p for p in agent.drain() if name not in self.offline]
            if not batch:
                return
            for publication in batch:
                (self.held.append if self.hold(publication) else self.deliver)(publication)

    def deliver(self, publication):
        topic = publication.topic
        if "/up/" in topic:
            self.hub.receive(publication)
        for name, agent in self.agents.items():
            if name not in self.offline and any(matcher(agent.subscriptions).iter_match(topic)):
                agent.receive(topic, publication.payload, self.hub.now)
                assert self.hub.may_fail or not agent.failed.counts

    def contributions(self, name):
        parts = (p for event in self.hub.events("aggregation") for p in event["contributions"])
        return [(part["first"], part["last"]) for part in parts if part["device"] == name]
