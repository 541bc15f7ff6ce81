"""`global`: plain FedAvg. One cluster, and no attention to drift."""

from driftbus_agent.learning.samples import Sample
from driftbus_agent.policies.local import Local
from driftbus_shared.messages import Reason


class Global(Local):
    def learn(self, sample: Sample, memo: object) -> None:
        membership = self.membership
        membership.train(sample)
        if membership.cluster is not None or membership.waiting:
            return
        if membership.cache.models:
            membership.join(min(membership.cache.models), sample.index, Reason(test="only cluster"))
        elif membership.cache.clusters:
            membership.refresh()
        elif membership.can_found:
            membership.found(sample.index, Reason(test="first cluster"))


policy = Global
