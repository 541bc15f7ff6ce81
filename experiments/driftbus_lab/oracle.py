"""The `oracle` baseline: devices that are told their concept, and learn as any others do.

It shows what is left of the error once detection and selection are perfect. There is one cluster
per concept. A device moves at the first sample of a drift. During a gradual drift it answers each
sample with the model of that sample's concept, and trains only on those of the new one.
"""

from bisect import bisect_right

from driftbus_agent.learning.samples import Sample
from driftbus_agent.policies import Membership
from driftbus_lab.truth import Truth
from driftbus_shared.messages import Reason
from driftbus_shared.model import Array

_REASON = Reason(test="oracle")


class Oracle:
    """Serves as `Plan.policy`. The devices of a run share what it knows about their clusters.

    `initial` is the concept of the plan's initial model, if it has one.
    """

    def __init__(self, truth: Truth, initial: int | None) -> None:
        self.truth = truth
        self.initial = initial
        self.clusters: dict[int, int] = {}
        self.founders: dict[int, str] = {}
        self._devices: set[str] = set()

    def __call__(self, device: str, membership: Membership) -> "OraclePolicy":
        if device in self._devices and membership.cluster is None:  # The plan is being run again.
            self.clusters, self.founders, self._devices = {}, {}, set()
        self._devices.add(device)
        return OraclePolicy(self, device, membership)


class OraclePolicy:
    def __init__(self, oracle: Oracle, device: str, membership: Membership) -> None:
        self._oracle, self._device, self._membership = oracle, device, membership
        self._concepts: list[int] = oracle.truth.concept[device].tolist()
        self._drifts = oracle.truth.drifts[device]
        self._index = 0
        self._concept = self._concepts[0]
        membership.follows_library = True

    def predict(self, x: Array) -> tuple[Array, object]:
        membership, index = self._membership, self._index
        self._index += 1
        if index in self._drifts:
            self._leave(index)
        self._settle(index)
        if self._concepts[index] != self._concept:
            cluster = self._oracle.clusters.get(self._concepts[index], -1)
            if held := membership.cache.models.get(cluster):
                return membership.backend.panel([held.model]).predict(x)[0], None
        return membership.live.learner.predict(x), None

    def learn(self, sample: Sample, memo: object) -> None:
        if self._concepts[sample.index] == self._concept:
            self._membership.train(sample)

    def _leave(self, index: int) -> None:
        founders = self._oracle.founders
        if founders.get(self._concept) == self._device:
            del founders[self._concept]
        self._membership.alarm(index, _REASON)
        self._membership.start_over()
        following = bisect_right(self._drifts, index)
        end = self._drifts[following] if following < len(self._drifts) else len(self._concepts)
        self._concept = self._concepts[end - 1]

    def _settle(self, index: int) -> None:
        """Get into the concept's cluster. The first device to need one founds it."""
        oracle, membership, concept = self._oracle, self._membership, self._concept
        if membership.cluster is not None and membership.cluster not in oracle.clusters.values():
            founded = oracle.founders.get(concept) == self._device
            if (owner := concept if founded else oracle.initial) is not None:
                oracle.clusters.setdefault(owner, membership.cluster)
        home = oracle.clusters.get(concept)
        if home is not None:
            if membership.cluster != home and home in membership.cache.models:
                membership.join(home, index, _REASON)
        elif membership.cluster is not None:  # It was handed the initial model of another concept.
            membership.alarm(index, _REASON)
            membership.start_over()
        elif (
            membership.can_found
            and oracle.founders.setdefault(concept, self._device) == self._device
        ):
            membership.found(index, _REASON)
