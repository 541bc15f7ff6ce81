"""A coordinator with its web server in the test's own loop, and two ways to give it devices."""

import asyncio
import contextlib
import itertools
import json
from types import SimpleNamespace

import aiohttp
import numpy as np

from driftbus_agent.core.agent import Agent
from driftbus_agent.learning.learners import load_backend
from driftbus_agent.runtime.connection import Connection
from driftbus_coordinator.config import WebSettings
from driftbus_coordinator.core.settings import CoordinatorSettings
from driftbus_coordinator.observe import web
from driftbus_coordinator.runtime.service import CoordinatorService, steady_wall_clock
from driftbus_coordinator.storage.store import Store
from driftbus_coordinator.storage.stored_coordinator import StoredCoordinator
from driftbus_shared import codec
from driftbus_shared import messages as m
from driftbus_shared.broker import BrokerSettings
from driftbus_shared.findings import Finding, Moment, Symptom
from driftbus_shared.model import Model, initial_weights
from driftbus_shared.spec import FleetSpec, Scaling
from driftbus_shared.topics import Publication
from tests.links import running, until
from tests.processes import PATIENCE

FLEET = {
    "fleet": "plant",
    "data": {"features": ["a", "b"], "target": "y", "task": "binary", "classes": ["0", "1"]},
    "model": {"hidden": [8]},
    "policy": {"name": "retrain"},
    "rounds": {"samples": 100, "min_interval": 0.0, "retry": 0.3, "heartbeat": 600.0},
}
SPEC = FleetSpec(**FLEET)
MODEL = Model(
    weights=initial_weights(SPEC, np.random.default_rng(0)),
    scaling=Scaling(mean=(0, 0), scale=(1, 1)),
)

MARKUP = "<img src=x onerror=\"document.title='run'\">"
ESCAPES = "\x1b[2J\nERROR forged\x9b\u202e"


class Clock:
    def __init__(self, now=1000.0):
        self.now = now

    def __call__(self):
        return self.now


def new_service(url="mqtt://127.0.0.1:1", store=None, spec=SPEC, clock=None, **settings):
    """It does not connect until it is run."""
    clock = clock or steady_wall_clock()
    settings = CoordinatorSettings(**settings)
    coordinator = StoredCoordinator(spec, settings, store or Store(None), now=clock(), new_epoch=7)
    return CoordinatorService(coordinator, BrokerSettings(url=url), clock)


@contextlib.asynccontextmanager
async def site(service, **settings):
    async with (
        web.serving(service, WebSettings(**{"port": 0} | settings)) as url,
        aiohttp.ClientSession() as session,
    ):

        async def get(path, method="GET", **options):
            async with session.request(method, url + path, **options) as answer:
                text = await answer.text()
                return SimpleNamespace(status=answer.status, headers=answer.headers, text=text)

        async def view(**query):
            return json.loads((await get("page/view", params=query)).text)

        yield SimpleNamespace(url=url, get=get, view=view)


@contextlib.asynccontextmanager
async def on_air(service):
    async with running(service, wait=False):
        await until(lambda: service.link.connected and service.link.idle)
        yield


class Script:
    """Plays devices' parts by handing their encoded messages to the core."""

    def __init__(self, service):
        self.follow(service)
        self._seq = itertools.count(1)

    def follow(self, service):
        """The devices go on with a coordinator that has restarted."""
        self.service, self.state = service, service.coordinator.core.fleet.state

    def send(self, name, kind, flush=True, **fields):
        core = self.service.coordinator.core
        message = kind(**{"epoch": 7, "boot": 1, "seq": next(self._seq)} | fields)
        topic = core.fleet.topics.up(name, kind.kind)
        core.receive(Publication(topic, codec.encode(message)), self.service.clock())
        if flush:
            self.service.flush()

    def hello(self, *names, **fields):
        layout = self.service.coordinator.core.fleet.layout
        usual = {"stream": 1, "release": m.RELEASE, "layout": layout}
        for name in names:
            self.send(name, m.Hello, flush=False, **usual | fields)
        self.service.flush()

    def found(self, name, test="first cluster"):
        work = {"model": MODEL, "span": self._span(name)}
        tested = tuple(self.state.clusters)
        self.send(name, m.Found, index=99, reason=m.Reason(test=test), tested=tested, **work)

    def join(self, name, cluster, test="selection", **fields):
        self.send(name, m.Join, cluster=cluster, index=200, reason=m.Reason(test=test), **fields)

    def drift(self, name, test="loss rose", values=None, **fields):
        reason = m.Reason(test=test, values=values or {})
        self.send(name, m.Drift, index=150, reason=reason, **fields)

    def shows(self, name, *symptoms, **fields):
        """Report these as all that is open. A symptom is a kind and a column."""
        now, findings = self.service.clock(), []
        for symptom in symptoms:
            since, opened = (
                Moment(index=50, time=now - 600),
                Moment(index=next(self._seq), time=now),
            )
            findings.append(
                Finding(symptom=Symptom(*symptom), since=since, opened=opened, **fields)
            )
        self.send(name, m.Health, findings=findings)

    def round(self, id, loss):
        cluster = self.state.clusters[id]
        names = [name for name in sorted(cluster.members) if self.state.devices[name].online]
        self.send(names[0], m.Request, cluster=id, version=cluster.version)
        fields = {
            "cluster": id,
            "round": cluster.round.id,
            "base": cluster.version,
            "delta": {name: np.zeros_like(tensor) for name, tensor in MODEL.weights.items()},
            "scores": [m.Score(cluster=id, version=cluster.version, loss=loss, count=100)],
        }
        for name in names:
            self.send(name, m.Update, span=self._span(name), **fields)

    def _span(self, name):
        first = self.state.devices[name].spent
        return m.Span(first=first, last=first + 99, count=100)


class Devices:
    """Real agents on a broker. Those named in `flipped` see the labels reversed."""

    def __init__(self, url, *names):
        backend = load_backend("numpy", SPEC)
        self.connections = {
            name: Connection(Agent(SPEC, name, backend, boot=1, seed=n), BrokerSettings(url=url))
            for n, name in enumerate(names)
        }
        self.flipped = set()
        self._rng = np.random.default_rng(0)

    def running(self):
        return running(*self.connections.values(), wait=False)

    async def learn_until(self, condition):
        await until(lambda: all(c.agent.outbox.welcomed for c in self.connections.values()))
        async with asyncio.timeout(PATIENCE):
            while not condition():
                for name, connection in self.connections.items():
                    x, agent = self._rng.uniform(-1, 1, 2), connection.agent
                    agent.learn(
                        agent.observe(list(map(float, x))),
                        float((x[0] > x[1]) != (name in self.flipped)),
                    )
                    connection.flush()
                await asyncio.sleep(0.001)

    async def share_a_cluster(self, state):
        """Learn until all are in one trained cluster, and return its id."""

        def shared():
            trained = (c for c in state.clusters.values() if c.version >= 3)
            return next((c.id for c in trained if c.members == set(self.connections)), None)

        await self.learn_until(shared)
        return shared()
