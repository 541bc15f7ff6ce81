"""`global`: plain FedAvg. One cluster, and no attention to drift."""

from driftbus_agent.learning.samples import Sample
from driftbus_agent.policies.local import Local
from driftbus_shared.messages import Reason


class Global(Local):
    def learn(self, sample: Sample, memo: object) -> None:
        self.membership.train(sample)
        self.reconsider(sample.index)

    def reconsider(self, index: int) -> None:
        """The fleet's scaling, which a founding needs, may come after the last sample."""
        membership = self.membership
        if membership.cluster is not None or membership.waiting:
            return
        if membership.cache.models:
            membership.join(min(membership.cache.models), index, Reason(test="only cluster"))
        elif not membership.cache.complete:
            membership.refresh()
        elif membership.can_found:
            membership.found(index, Reason(test="first cluster"))


policy = Global
