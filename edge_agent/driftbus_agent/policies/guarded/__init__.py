"""`guarded`: watch frozen models, share only cleared samples, and serve a blend.

`Decisions` chooses the cluster (docs/guarded.md), and `Predictor` what is served
(docs/predictions.md).
"""

from driftbus_agent.learning.samples import Sample
from driftbus_agent.policies import Membership, PolicyHooks, PolicyState
from driftbus_agent.policies.guarded.decisions import Decisions
from driftbus_agent.policies.guarded.prediction import Predictor
from driftbus_shared.model import Array


class Guarded(PolicyHooks):
    def __init__(self, membership: Membership) -> None:
        self._membership = membership
        self._cache = membership.cache
        self._decisions = Decisions(membership)
        self._predictor = Predictor(membership)
        self._revision = -1

    def predict(self, x: Array) -> tuple[Array, object]:
        if self._cache.revision != self._revision:
            self._catch_up()
        return self._predictor.predict(x)

    def learn(self, sample: Sample, memo: object) -> None:
        if self._cache.revision != self._revision:
            self._catch_up()
        self._decisions.learn(sample, self._predictor.learn(sample, memo))
        self._predictor.rehearse()

    def adapt(self, sample: Sample, memo: object) -> None:
        if self._cache.revision != self._revision:
            self._catch_up()
        self._predictor.learn(sample, memo)

    def reconsider(self, index: int) -> None:
        if self._cache.revision != self._revision:
            self._catch_up()
        self._decisions.reconsider(index)

    def state(self) -> PolicyState:
        return self._predictor.state()

    def resume(self, state: PolicyState) -> None:
        self._predictor.resume(state)

    def _catch_up(self) -> None:
        """Follow what has changed: a new version, another library, or another cluster."""
        self._revision = self._cache.revision
        self._decisions.follow()
        self._predictor.follow()


policy = Guarded
