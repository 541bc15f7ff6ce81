"""CPU time per sample: a bare torch step, river, the built-in learners, and the whole agent.

Each contender is a function that works for a while and returns its seconds per sample. They take
turns, so that a change in the machine's speed falls on all alike.
"""

from collections.abc import Callable, Sequence
from statistics import median
from time import thread_time
from typing import TypeAlias

import numpy as np

from driftbus_agent.learning.learners import load_backend
from driftbus_lab.bench.speed.job import CONCEPTS, draw, job_spec, untrained
from driftbus_lab.fleet.memory import MemoryFleet
from driftbus_lab.plan import Plan, Stream
from driftbus_shared.errors import DriftbusError
from driftbus_shared.model import Array
from driftbus_shared.spec import DataSpec, FleetSpec

Contender: TypeAlias = Callable[[], float]

_SETTLING = 6000
_BLOCK = 50


def race(ours: Contender, theirs: Contender, turns: int = 15) -> tuple[float, float]:
    """Each one's median, after a first turn that does not count."""
    _, *times = ((ours(), theirs()) for _ in range(1 + turns))
    return median(time for time, _ in times), median(time for _, time in times)


def torch_step(samples: int = 300) -> Contender:
    """As one would write it, on tensors that are ready: no scaling and no conversion."""
    import torch
    from torch import nn

    torch.set_num_threads(1)
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(2, 16), nn.ReLU(), nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 1))
    adam, loss = torch.optim.Adam(net.parameters(), lr=0.01), nn.BCEWithLogitsLoss()
    rng = np.random.default_rng(0)

    def turn() -> float:
        xs, ys = (torch.tensor(a, dtype=torch.float32) for a in draw(rng, samples))
        pairs = list(zip(xs[:, None], ys[:, None, None], strict=True))
        start = thread_time()
        for x, y in pairs:
            with torch.inference_mode():
                net(x)
            adam.zero_grad()
            loss(net(x), y).backward()
            adam.step()
        return (thread_time() - start) / samples

    return turn


def learner_step(name: str, samples: int = 5000) -> Contender:
    spec, rng = job_spec(), np.random.default_rng(0)
    learner = load_backend(name, spec).learner(untrained(spec))

    def turn() -> float:
        xs, ys = draw(rng, samples)
        triples = list(zip(xs, xs[:, None], ys[:, None], strict=True))
        start = thread_time()
        for x, batch, y in triples:
            learner.predict(x)
            learner.step(batch, y)
        return (thread_time() - start) / samples

    return turn


class TimedFleet(MemoryFleet):
    """It plays its plan at once, untimed. A turn then times all that the agents do, with findings,
    rounds, sums and heartbeats, and leaves out the bus and the coordinator."""

    def __init__(self, plan: Plan, connect: bool = True) -> None:
        super().__init__(plan, connect=connect)
        while not self.simulation.finished:
            self.step()
        self._seconds = 0.0
        self._agents = [player.agent for player in self.simulation.players.values()]
        for agent in self._agents:
            agent.receive = self._timed(agent.receive)  # type: ignore[method-assign]

    def time(self, streams: Sequence[tuple[Array, Array]]) -> float:
        """Seconds per sample, for inputs and labels of one length for each agent."""
        simulation, count, self._seconds = self.simulation, len(streams[0][1]), 0.0
        for first in range(0, count, _BLOCK):
            simulation.steps += _BLOCK
            rows = slice(first, first + _BLOCK)
            for agent, (xs, ys) in zip(self._agents, streams, strict=True):
                pairs = list(zip(xs[rows].tolist(), ys[rows].tolist(), strict=True))
                start = thread_time()
                agent.tick(simulation.now)
                for x, y in pairs:
                    if made := agent.observe(x):
                        agent.learn(made, y)
                self._seconds += thread_time() - start
            self._exchange()
        return self._seconds / (count * len(streams))

    def _exchange(self) -> None:
        for agent in self._agents:
            self.flush_agent(agent)
        self.simulation.coordinator.core.tick(self.simulation.now)
        self.flush_coordinator()
        self.deliver()

    def _timed(self, function: Callable[..., None]) -> Callable[..., None]:
        def timed(*arguments: object) -> None:
            start = thread_time()
            function(*arguments)
            self._seconds += thread_time() - start

        return timed


class GuardedFleet(TimedFleet):
    """Four devices, each alone in the cluster of its concept, and watching the other three."""

    def __init__(self, learner: str, samples: int = 1500) -> None:
        self._rng, self._samples = np.random.default_rng(0), samples
        streams = {f"device-{c}": Stream(*draw(self._rng, _SETTLING, c)) for c in range(CONCEPTS)}
        super().__init__(Plan(job_spec(), streams, learner=learner))
        for agent in self._agents:
            if (known := len(agent.membership.cache.models)) < CONCEPTS:
                raise DriftbusError(f"{agent.device} knows {known} clusters, not {CONCEPTS}")

    def __call__(self) -> float:
        return self.time([draw(self._rng, self._samples, c) for c in range(CONCEPTS)])


def against_river(spec: FleetSpec, x: Array, y: Array, turn: int = 500) -> list[float]:
    """Seconds per row with NumPy for a lone agent, which has no broker, and for a fleet's only
    member. Then the same for river's forest and half-space trees.

    All start cold and take turns on the same rows. Every row counts, also the costly first ones.
    """
    plan = Plan(spec, {"device": Stream(x[:1], y[:1])}, learner="numpy")
    fleets, river = (TimedFleet(plan, connect=False), TimedFleet(plan)), _river(spec.data)
    river(x[:1], y[:1])
    seconds = np.zeros(3)
    for first in range(1, len(y), turn):
        xs, ys = x[first : first + turn], y[first : first + turn]
        seconds += [*(fleet.time([(xs, ys)]) * len(ys) for fleet in fleets), river(xs, ys)]
    for fleet in fleets:
        fleet.simulation.close()
    return [total / (len(y) - 1) for total in seconds.tolist()]


def _river(data: DataSpec) -> Callable[[Array, Array], float]:
    """Gives the seconds for some rows. Like the agent's monitor, the trees watch the target too."""
    from river import anomaly, forest, preprocessing

    regressor = forest.ARFRegressor(seed=0)
    scaler, trees = preprocessing.MinMaxScaler(), anomaly.HalfSpaceTrees(seed=0)

    def play(xs: Array, ys: Array) -> float:
        rows = [dict(zip(data.features, x, strict=True)) for x in xs.tolist()]
        triples = [(x, y, x | {data.target: y}) for x, y in zip(rows, ys.tolist(), strict=True)]
        start = thread_time()
        for x, y, readings in triples:
            regressor.predict_one(x)
            regressor.learn_one(x, y)
            scaler.learn_one(readings)
            scaled = scaler.transform_one(readings)
            trees.score_one(scaled)
            trees.learn_one(scaled)
        return thread_time() - start

    return play


def young_agent(learner: str, samples: int = 150) -> Contender:
    """The most expensive phase: a regression fleet's first labels, ten features with history.

    It is timed whole, with its coordinator and bus.
    """
    features, rng = [f"x{n}" for n in range(10)], np.random.default_rng(0)
    spec = job_spec(data={"features": features, "target": "y", "task": "regression", "history": {}})

    def turn() -> float:
        x = rng.standard_normal((samples, len(features)))
        fleet = MemoryFleet(Plan(spec, {"device": Stream(x, np.sin(x).sum(1))}, learner=learner))
        start = thread_time()
        while not fleet.simulation.finished:
            fleet.step()
        seconds = thread_time() - start
        fleet.simulation.close()
        return seconds / samples

    return turn
