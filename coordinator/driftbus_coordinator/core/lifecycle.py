"""The end of clusters and of versions: merging, pruning and rolling back."""

import math
from collections import deque
from collections.abc import Mapping
from statistics import median
from typing import NamedTuple

from driftbus_coordinator.aggregation.pending_update import PendingUpdate
from driftbus_coordinator.core.fleet import Fleet
from driftbus_coordinator.core.model_publisher import ModelPublisher
from driftbus_coordinator.core.records import SHARED
from driftbus_coordinator.core.state import Cluster
from driftbus_shared.messages import Score
from driftbus_shared.model import Model

_EVIDENCE = 600
_ROUNDS_KEPT = 20
_SETTLED_VERSION = 4
_RELATIVE_TOLERANCE = 0.1
_ERROR_RATE_TOLERANCE = 0.005


class Comparison(NamedTuple):
    """What one cluster's members found on their samples: its loss, and how much more another's."""

    own: float
    excess: float
    samples: float
    devices: int


class Lifecycle:
    def __init__(self, fleet: Fleet, publisher: ModelPublisher) -> None:
        self._fleet = fleet
        self._publisher = publisher
        self._evidence: dict[tuple[int, int], deque[Comparison]] = {}

    def on_round(self, cluster: Cluster, updates: Mapping[str, PendingUpdate]) -> None:
        """Note how the members scored other clusters' models, and merge if one is a twin."""
        policy, clusters = self._fleet.spec.policy, self._fleet.state.clusters
        if not policy.traits.curated or "merging" in policy.guarded.without:
            return
        if cluster.version <= _SETTLED_VERSION:  # Any model is as good as an untrained one.
            return
        pairs: dict[int, list[tuple[float, float, int]]] = {}
        for update in updates.values():
            scores = {score.cluster: score for score in map(Score._make, update.scores)}
            if own := scores.pop(cluster.id, None):
                for other in scores.keys() & clusters.keys():
                    pair = own.loss, scores[other].loss - own.loss, own.count
                    pairs.setdefault(other, []).append(pair)
        for other, reports in sorted(pairs.items()):
            loss, excess, count = map(median, zip(*reports, strict=True))
            rounds = self._evidence.setdefault((cluster.id, other), deque(maxlen=_ROUNDS_KEPT))
            rounds.append(Comparison(loss, excess, count * len(reports), len(reports)))
            if self._merge_if_twins(cluster, clusters[other]):
                return

    def make_room(self) -> bool:
        """Whether another cluster may be founded, if need be by pruning the least recently used."""
        fleet = self._fleet
        limit = min(fleet.spec.policy.traits.max_clusters or math.inf, fleet.settings.max_clusters)
        while len(fleet.state.clusters) >= limit:
            empty = [c for c in fleet.state.clusters.values() if not self._attended(c)]
            if not empty or not fleet.spec.policy.traits.curated:
                return False
            oldest = min(empty, key=lambda cluster: (bool(cluster.members), cluster.used))
            self.prune(oldest)
        return True

    def prune(self, cluster: Cluster) -> None:
        self._remove(cluster, into=None)
        self._fleet.event("pruned", cluster=cluster.id, version=cluster.version)

    def roll_back(self, cluster: Cluster, version: int, model: Model, loss: float | None) -> None:
        """Publish an old model as the next version. An open round was on another base, and ends.

        The shared model goes back to one that has none of the labels since that version.
        """
        fleet = self._fleet
        if fleet.spec.has_shared_models:
            shared = fleet.records(SHARED).get(str(cluster.id))
            fleet.set_shared(cluster.id, shared.before(version) if shared else None)
        cluster.round, cluster.loss = None, loss
        fleet.add_version(cluster, model, "rollback", {})
        fleet.event("rolled_back", cluster=cluster.id, version=cluster.version, to=version)
        self._forget(cluster)
        self._publisher.publish(cluster)

    def _attended(self, cluster: Cluster) -> bool:
        return any(self._fleet.state.devices[name].online for name in cluster.members)

    def _compare(self, cluster: Cluster, other: Cluster) -> Comparison | None:
        """The newest rounds that together give enough evidence, if there are any."""
        recent: list[Comparison] = []
        total = 0.0
        for comparison in reversed(self._evidence.get((cluster.id, other.id), ())):
            recent.append(comparison)
            total += comparison.samples
            if (total >= _EVIDENCE and len(recent) >= 2) or len(recent) >= _ROUNDS_KEPT:
                own = sum(c.own * c.samples for c in recent) / total
                excess = sum(c.excess * c.samples for c in recent) / total
                return Comparison(own, excess, total, max(c.devices for c in recent))
        return None

    def _within(self, loss: float, reference: float) -> bool:
        floor = 0.0 if self._fleet.spec.data.task == "regression" else _ERROR_RATE_TOLERANCE
        return loss <= floor + (1 + _RELATIVE_TOLERANCE) * reference

    def _merge_if_twins(self, cluster: Cluster, other: Cluster) -> bool:
        """Twins differ at most in training: one model serves both clusters' members as well as
        their own, and the other is no worse away than at home. An empty cluster has no say."""
        here, there = self._compare(cluster, other), self._compare(other, cluster)
        attended = self._attended(other)
        if here is None or (attended and there is None):
            return False
        at_home = there.own if there and attended else other.loss or 0.0
        other_serves = self._within(here.own + here.excess, here.own)
        if not (other_serves or self._within(here.own + here.excess, at_home)):
            return False
        if there and attended:
            serves = self._within(there.own + there.excess, there.own)
            if not (serves or (other_serves and self._within(there.own + there.excess, here.own))):
                return False
            keep_other = not serves or (other_serves and other.samples > cluster.samples)
        else:
            # One device's word is not enough to discard a model that has had more training.
            trusted = here.devices > 1 or cluster.samples >= other.samples
            if not (trusted or other_serves):
                return False
            keep_other = not trusted or here.excess <= 0
        kept, gone = (other, cluster) if keep_other else (cluster, other)
        values = {f"excess loss of {other.id} in {cluster.id}": here.excess}
        if there:
            values[f"excess loss of {cluster.id} in {other.id}"] = there.excess
        members = sorted(gone.members)
        self._remove(gone, into=kept)
        reason = {"test": "cross loss", "values": {"loss": here.own, **values}}
        self._fleet.event("merged", cluster=gone.id, into=kept.id, members=members, reason=reason)
        self._publisher.publish(kept)
        return True

    def _remove(self, cluster: Cluster, into: Cluster | None) -> None:
        self._fleet.remove_cluster(cluster, into)
        self._forget(cluster)

    def _forget(self, cluster: Cluster) -> None:
        self._evidence = {p: e for p, e in self._evidence.items() if cluster.id not in p}
