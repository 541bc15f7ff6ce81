"""Long seeded sequences of well-formed messages with extreme values. No step may fail."""

import contextlib
import json
import os
import random

import numpy as np
import pytest
from pydantic import ValidationError

from driftbus_shared import codec
from driftbus_shared import messages as m
from driftbus_shared.findings import Finding, Moment, Symptom
from driftbus_shared.model import model_problem
from tests.faults.test_arbitrary_input import SPECS
from tests.protocol.kit import Hub, Puppet, Wire, flat_model

SEEDS = range(int(os.environ.get("DRIFTBUS_SEEDS", "9")))
COUNTS = (0, 1, 30, 100, 2**40)
SIZES = (0.0, 1e-300, 1e-20, 0.1, 1.0, 6e4, 1e29, 1e58)


class Liar(Puppet):
    """It keeps a habit for a long time, as the crashes that take many rounds need."""

    def __init__(self, hub, name, rng):
        super().__init__(hub, name)
        self.rng, self.habits = rng, {}

    def pick(self, what, choices):
        if what not in self.habits or self.rng.random() < 0.02:
            self.habits[what] = self.rng.choice(choices)
        return self.habits[what]

    def answer(self, cluster):
        loss, count = self.pick("loss", SIZES[:-1]), self.pick("scored", COUNTS)
        scores = [m.Score(c.id, c.version, loss, count) for c in self.hub.state.clusters.values()]
        delta = self.pick("delta", SIZES[:-2])
        self.update(delta, self.pick("count", COUNTS[2:]), scores=scores)

    def report(self):
        rng = self.rng
        moment = Moment(
            index=rng.choice(COUNTS),
            time=rng.choice([None, -1e12, 1e12]),
            ago=rng.choice([None, -1e12, 0]),
        )
        symptom = Symptom(rng.choice(["stuck", "deviates"]), rng.choice(["a", "", "{x}"]), "lower")
        finding = Finding(
            symptom=symptom,
            since=moment,
            opened=moment,
            closed=rng.choice([None, moment]),
            size=rng.choice(SIZES),
        )
        self.send(m.Health, findings=[finding][: rng.randrange(2)], signs=[symptom])

    def act(self):
        rng, clusters = self.rng, self.hub.state.clusters
        cluster = clusters.get(self.cluster)
        if cluster and rng.random() < 0.9:
            return self.answer(cluster) if cluster.round else self.request()
        beat = {
            "rows": rng.choice(COUNTS),
            "loss": rng.choice(SIZES[:-1]),
            "uncounted": rng.choice(SIZES),
        }
        return rng.choice(
            [
                lambda: self.found(self.pick("weights", SIZES[:-2]), loss=rng.choice(SIZES[:-1])),
                lambda: self.join(rng.choice([*clusters, 2**40])),
                lambda: self.send(
                    m.Heartbeat, cluster=self.cluster, borrowed=rng.choice([1, 99]), **beat
                ),
                lambda: self.send(m.Drift, index=0, reason=m.Reason(test="x"), at=1e12, ago=1e12),
                self.report,
                self.report,
            ]
        )()


@pytest.mark.parametrize("seed", SEEDS)
def test_liars_stop_neither_the_coordinator_nor_the_agents_beside_them(seed):
    rng, spec = random.Random(seed), SPECS[seed % len(SPECS)]
    hub = Hub(spec, initial=flat_model(spec, 0.1), messages_per_second=1e9)
    wire = Wire(hub, *["honest"][: seed % 2 + (seed % 3 == 0)])
    liars = [Liar(hub, f"liar{n}", rng) for n in range(rng.choice([1, 3]))]
    for _ in range(400):
        for liar in liars:
            with contextlib.suppress(ValidationError):  # It cannot even be said.
                liar.act()
        hub.wait(rng.choice([0.25, 0.25, 0.25, 9]))
        wire.carry(), wire.feed(5)
    assert len(hub.events("aggregation")) >= 24
    hub.restart()
    assert not any(model_problem(spec, c.model) for c in hub.state.clusters.values())
    json.dumps(hub.store.events(), allow_nan=False)
    for agent in wire.agents.values():
        assert not agent.failed.counts and np.isfinite(agent.observe([1.0, 1.0]).value)
        codec.encode(agent.checkpoint())
