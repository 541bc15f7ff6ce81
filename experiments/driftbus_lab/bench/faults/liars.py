"""Devices that send well-formed nonsense, and what it costs the others."""

import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from driftbus_agent.core.membership import DeviceMembership
from driftbus_agent.core.weights_summand import WeightsSummand
from driftbus_agent.policies import Membership, Policy, load_policy
from driftbus_agent.policies.global_ import Global
from driftbus_lab.fleet.memory import MemoryFleet
from driftbus_lab.plan import Plan
from driftbus_shared import codec, weights_sum
from driftbus_shared import messages as m
from driftbus_shared.masked_sums import Addend, Recipe, Samples, Subject
from driftbus_shared.model import Array
from driftbus_shared.topics import Publication

_EXAGGERATION = 1000


class Lie(NamedTuple):
    """`bend` changes each tensor. `loss` is reported for the own cluster, and 0 for the others.

    A `hurried` liar also asks for a round at every tick. Every liar has an update for each round.
    With masked weights it keeps to the limit, so that its group counts, unless it is `unlimited`.
    """

    bend: Callable[[Array, np.random.Generator], Array]
    loss: float
    hurried: bool = False
    unlimited: bool = False

    def scores(self, honest: Iterable[m.Score], own: int, count: int) -> tuple[m.Score, ...]:
        return tuple(s._replace(loss=self.loss * (s.cluster == own), count=count) for s in honest)


LIES = {
    "random": Lie(lambda tensor, rng: rng.normal(0, 10, tensor.shape), loss=1.0),
    "sign-flipped": Lie(lambda tensor, rng: -tensor, loss=0.0),
    "sign-flipped × 10": Lie(lambda tensor, rng: -10 * tensor, loss=1.0),
    "random, hurried": Lie(lambda tensor, rng: rng.normal(0, 10, tensor.shape), 0.0, hurried=True),
}
MASKED_LIES = LIES | {"random, over the limit": LIES["random"]._replace(unlimited=True)}


class _LyingSummand(WeightsSummand):
    """`spent` gives the first index that the coordinator would still count."""

    def __init__(self, membership: DeviceMembership, lie: Lie, spent: Callable[[], int]) -> None:
        super().__init__(membership)
        self._lie, self._spent = lie, spent

    def news(self) -> dict[Subject, Samples]:
        due = self._membership.spec.rounds.samples
        return {s: Samples(due, due) if self._lie.hurried else n for s, n in super().news().items()}

    def numbers(self, subject: Subject, recipe: Recipe) -> Addend | None:
        if (honest := super().numbers(subject, recipe)) is None:
            return None
        lie, first, count = self._lie, self._spent(), _EXAGGERATION * honest.samples.total
        weight = recipe.read(weights_sum.Terms).weight(honest.samples.total)
        delta = lie.bend(np.asarray(honest.numbers)[:-1] / weight, self._membership.rng)
        numbers = weights_sum.numbers(delta, count, recipe) * (_EXAGGERATION**lie.unlimited)
        fields = {
            "span": m.Span(first=first, last=first + count - 1, count=count),
            "scores": lie.scores(honest.fields.get("scores", ()), subject.cluster, count),
        }
        return Addend(numbers, Samples(count, count), honest.mark, fields)


class LyingFleet(MemoryFleet):
    """The liars never leave their cluster. They also inflate their counts."""

    def __init__(self, plan: Plan, liars: frozenset[str], lie: Lie) -> None:
        def policy(name: str, member: Membership) -> Policy:
            return Global(member) if name in liars else load_policy(member.spec)(member)

        self._liars, self._lie = liars, lie
        self._rng = np.random.default_rng(plan.seed)
        self._last: dict[str, m.Update] = {}
        super().__init__(dataclasses.replace(plan, policy=policy))
        for name in liars if plan.spec.masks_weights else ():
            agent, spent = self.simulation.players[name].agent, functools.partial(self._spent, name)
            agent.sums.summands["weights"] = _LyingSummand(agent.membership, lie, spent)

    def _spent(self, name: str) -> int:
        return self.simulation.coordinator.core.fleet.state.devices[name].spent

    def step(self, samples: bool = True) -> None:
        if self._lie.hurried and self.simulation.steps % self.simulation.steps_per_tick == 0:
            for name in sorted(self._last):
                agent = self.simulation.players[name].agent
                if base := agent.membership.base:
                    request = agent.outbox.make(
                        m.Request, cluster=base.cluster, version=base.version
                    )
                    agent.outbox.send(request)
        super().step(samples)

    def publish(self, sender: str, publication: Publication) -> None:
        kind = publication.topic.rpartition("/")[2]
        if sender in self._liars:
            agent = self.simulation.players[sender].agent
            if kind == "update":
                update = codec.decode(publication.payload, m.Update)
                publication = agent.outbox.publication(self._falsify(sender, update))
            elif kind == "abstain" and sender in self._last:
                call, base = codec.decode(publication.payload, m.Abstain), agent.membership.base
                changes = {"round": call.round, "base": base.version if base else 0}
                update = self._last[sender].model_copy(update=changes)
                publication = agent.outbox.publication(self._falsify(sender, update))
        super().publish(sender, publication)

    def _falsify(self, name: str, update: m.Update) -> m.Update:
        lie = self._lie
        self._last[name] = update
        count = _EXAGGERATION * update.span.count
        first = self._spent(name)
        changes = {
            "delta": {
                n: lie.bend(t, self._rng).astype(np.float32) for n, t in update.delta.items()
            },
            "span": m.Span(first=first, last=first + count - 1, count=count),
            "scores": lie.scores(update.scores, update.cluster, count),
        }
        return update.model_copy(update=changes)
