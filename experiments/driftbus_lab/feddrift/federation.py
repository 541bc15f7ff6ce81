"""FedDrift's clustering and training for one step.

Losses are error rates. Where the published algorithm is silent this follows its authors' program:
a new model starts from the client's best one and stays out of merging for a step, merging uses
complete linkage, and merged models are averaged by the amount of data behind them.

One change is in FedDrift's favour. A model that is wrong more often than right is no start: its
ReLUs die while it unlearns. New models then start from one shared set of random weights.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, count, product

import numpy as np

from driftbus_agent.learning.learners import Backend, Learner
from driftbus_lab.averaging import average
from driftbus_lab.plan import Stream
from driftbus_shared.model import Array, Model
from driftbus_shared.outputs import answers
from driftbus_shared.spec import Task


@dataclass(frozen=True)
class Effort:
    """At every step: `rounds` of FedAvg, each of `local_steps` Adam steps on `batch` samples."""

    rounds: int = 20
    local_steps: int = 25
    batch: int = 50


class Federation:
    """Clients keep every batch that they have seen, under the cluster that it was assigned to."""

    def __init__(
        self,
        backend: Backend,
        task: Task | None,
        model: Model,
        clients: Sequence[str],
        delta: float,
        rng: np.random.Generator,
    ) -> None:
        self._backend, self._task, self._delta, self._rng = backend, task, delta, rng
        self._ids = count(1)
        self._fresh = Model(weights=backend.initial_weights(rng), scaling=model.scaling)
        self.models = {0: model}
        self.assigned = dict.fromkeys(clients, 0)
        self._data: dict[int, dict[str, list[Stream]]] = {0: {}}
        self._best: dict[str, float] = {}

    def predict(self, cluster: int, x: Array) -> Array:
        return answers(self._task, self._backend.panel([self.models[cluster]]).predict_many(x)[0])

    def step(self, batches: Mapping[str, Stream], effort: Effort) -> None:
        first, known = not self._best, list(self.models)
        for client, batch in batches.items():
            if not first:
                self._assign(client, batch, known)
            self._data[self.assigned[client]].setdefault(client, []).append(batch)
        self._merge(known)
        for cluster in sorted(set(self.assigned.values())):
            self._train(cluster, effort)
        if first:
            self._best = {client: self._loss(0, batch) for client, batch in batches.items()}

    def _assign(self, client: str, batch: Stream, known: Sequence[int]) -> None:
        loss, cluster = min((self._loss(cluster, batch), cluster) for cluster in known)
        if loss > self._best[client] + self._delta:
            start = self._fresh if loss > 0.5 else self.models[cluster]
            cluster = next(self._ids)
            self.models[cluster], self._data[cluster] = start, {}
        self.assigned[client], self._best[client] = cluster, loss

    def _merge(self, known: Sequence[int]) -> None:
        data = {cluster: _joined(self._batches(cluster)) for cluster in known}
        loss = {(i, j): self._loss(i, data[j]) for i, j in product(known, known)}

        def distance(pair: tuple[list[int], list[int]]) -> float:
            return max(
                max(loss[i, j] - loss[i, i], loss[j, i] - loss[j, j], 0) for i, j in product(*pair)
            )

        groups = [[cluster] for cluster in known]
        while len(groups) > 1:
            kept, gone = min(combinations(groups, 2), key=distance)
            if distance((kept, gone)) >= self._delta:
                break
            self._absorb(kept[0], gone[0])
            groups.remove(gone)
            kept += gone

    def _absorb(self, kept: int, gone: int) -> None:
        sizes = [sum(len(batch.y) for batch in self._batches(c)) for c in (kept, gone)]
        old = self.models.pop(gone)
        weights = average([self.models[kept].weights, old.weights], sizes)
        self.models[kept] = Model(weights=weights, scaling=old.scaling)
        for client, batches in self._data.pop(gone).items():
            self._data[kept].setdefault(client, []).extend(batches)
        self.assigned = {c: kept if m == gone else m for c, m in self.assigned.items()}

    def _train(self, cluster: int, effort: Effort) -> None:
        """Every client that ever had data in the cluster takes part, with all of it."""
        model = self.models[cluster]
        data = [_joined(batches) for batches in self._data[cluster].values()]
        learners: list[Learner] = [self._backend.learner(model) for _ in data]
        for _ in range(effort.rounds):
            for learner, (x, y, _) in zip(learners, data, strict=True):
                learner.load(model)
                rows = self._rng.integers(len(y), size=(effort.local_steps, effort.batch))
                for inputs, labels in zip(x[rows], y[rows], strict=True):
                    learner.step(inputs, labels)
            trained = [learner.model().weights for learner in learners]
            weights = average(trained, [len(stream.y) for stream in data])
            model = Model(weights=weights, scaling=model.scaling)
        self.models[cluster] = model

    def _batches(self, cluster: int) -> list[Stream]:
        return [batch for batches in self._data[cluster].values() for batch in batches]

    def _loss(self, cluster: int, batch: Stream) -> float:
        return float((self.predict(cluster, batch.x) != batch.y).mean())


def _joined(batches: Sequence[Stream]) -> Stream:
    return Stream(np.concatenate([b.x for b in batches]), np.concatenate([b.y for b in batches]))
