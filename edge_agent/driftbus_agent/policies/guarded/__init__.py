"""`guarded`: test frozen models for drift, share a sample only once it has passed, serve a blend.

A device is either a member of a cluster, under a `DriftTest`, or in `Probation` (docs/guarded.md).
In both phases a `Predictor` decides what is served (docs/predictions.md).
"""

from driftbus_agent.learning.samples import Sample
from driftbus_agent.policies import Membership, PolicyState
from driftbus_agent.policies.guarded.decisions.drift_test import Alarm, DriftTest
from driftbus_agent.policies.guarded.decisions.probation import Found, Join, Probation
from driftbus_agent.policies.guarded.prediction.predictor import Predictor
from driftbus_shared.model import Array


class Guarded:
    def __init__(self, membership: Membership) -> None:
        membership.follows_library = self._has_clusters = membership.spec.has_clusters
        self._membership, self._cache = membership, membership.cache
        self._predictor = Predictor(membership)
        self._phase: DriftTest | Probation
        self._ranking: list[int] = []
        self._turn = 0
        self._revision = -1
        self._begin_probation(None)

    def predict(self, x: Array) -> tuple[Array, object]:
        if self._cache.revision != self._revision:
            self._catch_up()
        return self._predictor.predict(x)

    def learn(self, sample: Sample, memo: object) -> None:
        if self._cache.revision != self._revision:
            self._catch_up()
        given = self._predictor.learn(sample, memo)
        phase, labels = self._phase, self._membership.labels
        labels.add(sample)
        if not self._has_clusters:  # Under a privacy budget, there is none to find.
            self._membership.train(sample)
            labels.release()
        elif isinstance(phase, Probation):
            phase.add(sample)
            if not labels.apart or self._membership.cluster is not None:
                labels.release()
            self._review_probation(phase, sample.index)
        elif alarm := phase.update(sample, given):
            self._leave(alarm, sample.index)
        self._predictor.rehearse()

    def adapt(self, sample: Sample, memo: object) -> None:
        self._catch_up()
        self._predictor.learn(sample, memo)

    def reconsider(self, index: int) -> None:
        """The second review before a founding needs no new sample."""
        self._catch_up()
        if isinstance(self._phase, Probation):
            self._review_probation(self._phase, index)

    def state(self) -> PolicyState:
        return self._predictor.state()

    def resume(self, state: PolicyState) -> None:
        self._predictor.resume(state)
        self._keep_labels_apart()

    def _keep_labels_apart(self) -> None:
        """A member's labels must go to no other cluster untested, also if its own is pruned."""
        self._membership.labels.apart |= self._membership.cluster is not None

    def _catch_up(self) -> None:
        """Take up what has changed: a new version, another library, or another cluster."""
        membership = self._membership
        if membership.cache.revision == self._revision:
            return
        self._revision = membership.cache.revision
        self._keep_labels_apart()
        if membership.base and isinstance(self._phase, Probation):
            held = self._verdict.samples if isinstance(self._verdict, Join) else []
            membership.labels.release(but=len(held))
            won = isinstance(self._verdict, Found) and self._phase.window.long_enough
            won &= not membership.spec.masks_weights  # The cluster's model is then no challenger.
            self._phase = DriftTest(membership, held, self._phase.window if won else None)
        elif not membership.base and isinstance(self._phase, DriftTest):
            self._begin_probation(None)
        membership.watched = self._to_watch()
        self._predictor.ranking = self._ranking
        self._predictor.follow()

    def _leave(self, alarm: Alarm, index: int) -> None:
        """After a change the live model knows the wrong concept, so a fresh one takes its place."""
        membership = self._membership
        membership.alarm(index, alarm.reason)
        membership.labels.keep_newest(len(alarm.since_change))
        if alarm.window is None:
            membership.start_over()
        membership.refresh()
        self._begin_probation(alarm)

    def _begin_probation(self, alarm: Alarm | None) -> None:
        self._phase = Probation(self._membership, alarm)
        self._verdict: Join | Found | None = None
        self._fetched = False

    def _review_probation(self, probation: Probation, index: int) -> None:
        """Founding takes two reviews in a row, the second with freshly fetched models."""
        membership = self._membership
        second_review = self._fetched and membership.can_found
        if not (probation.review_due or second_review):
            return
        before, verdict = probation.length, probation.review()
        if (
            kept := len(verdict.samples) if isinstance(verdict, Join) else probation.length
        ) < before:
            membership.labels.keep_newest(kept)
        if probation.ranking != self._ranking:
            self._ranking = probation.ranking
            membership.cache.revision += 1
        if probation.contrary or (isinstance(verdict, Found) and probation.ranking):
            membership.labels.apart = True
        self._fetched = isinstance(verdict, Found)
        if verdict is None or (self._fetched and membership.cluster is not None):
            return
        if self._fetched and not second_review:
            if not membership.waiting:
                membership.refresh()
            return
        if self._verdict is None:
            membership.stable(index, verdict.reason)
        self._verdict = verdict
        if isinstance(verdict, Found):
            membership.found(index, verdict.reason, verdict.best, verdict.loss)
        else:
            membership.join(verdict.cluster, index, verdict.reason)

    def _to_watch(self) -> list[int]:
        """The other clusters that did best, with one place left for the rest to take in turn."""
        membership = self._membership
        places = membership.spec.policy.guarded.watched
        others = [cluster for cluster in membership.cache.models if cluster != membership.cluster]
        if len(others) <= places or not places:
            return others[:places]
        rank = {cluster: place for place, cluster in enumerate(self._ranking)}
        others.sort(key=lambda cluster: (rank.get(cluster, len(rank)), cluster))
        rest = sorted(others[places - 1 :])
        self._turn = next((cluster for cluster in rest if cluster > self._turn), rest[0])
        return [*sorted(others[: places - 1]), self._turn]


policy = Guarded
