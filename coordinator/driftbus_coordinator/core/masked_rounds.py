"""Rounds under `privacy.mask_weights`: each is a generation of its cluster's sum "weights".

A group's sum counts as one update, so clipping and the aggregator compare groups.
"""

import logging
import math
from collections.abc import Sequence
from statistics import median_low

import numpy as np

from driftbus_coordinator.aggregation.pending_update import PendingUpdate
from driftbus_coordinator.core.fleet import Fleet
from driftbus_coordinator.core.records import BLANK, UPDATE_LIMITS, PartWork, UpdateLimit
from driftbus_coordinator.core.rounds import Rounds
from driftbus_coordinator.core.state import Cluster
from driftbus_coordinator.core.sum_news import SumNews
from driftbus_coordinator.core.summation import Group, OpenedSum
from driftbus_shared import weights_sum
from driftbus_shared.masked_sums import Recipe, Subject
from driftbus_shared.member_state import round_length
from driftbus_shared.tally import Tally

log = logging.getLogger(__name__)

_GRACE = 0.1
"""Of a deadline: how long a round waits for members at work that have too few samples yet."""
_LEAST_GROWTH, _UNCLIPPED_GROWTH = 1.5, 16.0
"""The limit is `coordinator.clip` times the usual length, but it must be able to grow."""
_LEAST_STEPS = 0.01
_MESSAGES = 4
"""From each member in a round: two news, a part and a reveal."""


class _Terms(weights_sum.Terms):
    opened: float


class MaskedRounds:
    def __init__(self, fleet: Fleet, news: SumNews, rounds: Rounds) -> None:
        self._fleet, self._news, self._rounds = fleet, news, rounds
        self._due_since: dict[int, float] = {}
        self._damaged = Tally(log, "left out a sum of updates in which a member broke the limit")

    def plan(self, subject: Subject, groups: Sequence[Group]) -> Recipe | None:
        fleet, timing = self._fleet, self._fleet.spec.rounds
        if (cluster := fleet.state.clusters.get(subject.cluster)) is None:
            return None
        ready = {name: own.total for group in groups for name, own in group.members.items()}
        if max(ready.values()) < round_length(fleet.spec, cluster.version):
            self._due_since.pop(cluster.id, None)
            return None
        waited = abs(fleet.now - self._due_since.setdefault(cluster.id, fleet.now))
        lately = (n for n in cluster.members if fleet.lately(fleet.state.devices[n].contributed))
        lacking = sum(self._news.present(name) for name in lately if name not in ready)
        if lacking > (len(ready) if waited >= _GRACE * timing.deadline else 0):
            return None
        if fleet.now < cluster.last_round + timing.min_interval:
            return None
        terms = _Terms(version=cluster.version, most_samples=fleet.most_samples, opened=fleet.now)
        return weights_sum.recipe(fleet.spec, terms, self._limit(cluster))

    def take(self, subject: Subject, recipe: Recipe, sums: Sequence[OpenedSum]) -> None:
        """Sums on a version that a rollback has replaced meanwhile are dropped."""
        fleet, terms = self._fleet, recipe.read(_Terms)
        cluster = fleet.state.clusters[subject.cluster]
        cluster.last_round = fleet.now
        self._due_since.pop(cluster.id, None)
        if terms.version != cluster.version:
            return
        groups, lengths = [], []
        members: dict[str, PendingUpdate] = {}
        for one in sums:
            counts = [samples.total for samples in one.members.values()]
            if (opened := weights_sum.opened(one.numbers, counts, recipe)) is None:
                self._damaged.add("damaged", f"cluster {cluster.id}: {' '.join(one.members)}")
                continue
            count = sum(map(fleet.believed, counts))
            groups.append(PendingUpdate(0, 0, 0, 0, count, opened[0], ()))
            lengths.append(opened[1])
            members |= {name: self._without_delta(one.work[name]) for name in one.members}
        if not groups:
            return
        for name in members:  # However fast the rounds are, they cost a member nothing.
            fleet.state.devices[name].messages.used -= _MESSAGES
        fleet.put(UPDATE_LIMITS, str(cluster.id), UpdateLimit(usual=median_low(lengths)))
        cluster.rounds += 1
        model = self._rounds.combined(cluster, groups, [group.count for group in groups])
        if not self._rounds.unusable(cluster, cluster.rounds, model):
            fleet.drop(BLANK, str(cluster.id))
            members = dict(sorted(members.items()))
            self._rounds.publish(
                cluster, model, members, cluster.rounds, min(terms.opened, fleet.now)
            )

    def _limit(self, cluster: Cluster) -> float:
        """At most what training can do: a full step of each weight for every batch. A custom
        module's running statistics may move further."""
        fleet, spec = self._fleet, self._fleet.spec
        step = spec.training.learning_rate * math.sqrt(spec.weight_count)
        most = step * max(fleet.most_samples / spec.training.batch, 1)
        if (record := fleet.records(UPDATE_LIMITS).get(str(cluster.id))) is None:
            return most
        growth = max(fleet.settings.clip or _UNCLIPPED_GROWTH, _LEAST_GROWTH)
        limit = max(growth * record["usual"], _LEAST_STEPS * step)
        return min(limit, float(np.finfo(np.float32).max) if spec.model.tensors else most)

    def _without_delta(self, work: PartWork) -> PendingUpdate:
        """No cluster is merged into a blank one, whatever a member says of it."""
        blank = self._fleet.records(BLANK)
        scores = tuple(score for score in work["scores"] if str(score[0]) not in blank)
        return PendingUpdate(0, 0, work["first"], work["last"], work["count"], np.empty(0), scores)
