"""`global`: plain FedAvg. One cluster, and no attention to drift."""

from driftbus_agent.policies.local import Local
from driftbus_agent.samples import Sample
from driftbus_shared.messages import Reason


class Global(Local):
    def learn(self, sample: Sample, memo: object) -> None:
        member = self.member
        member.learn(sample)
        if member.cluster is not None or member.waiting:
            return
        if member.library.models:
            member.join(min(member.library.models), sample.position, Reason(test="only cluster"))
        elif member.library.clusters:
            member.refresh()
        elif member.can_found:
            member.found(sample.position, Reason(test="first cluster"))


policy = Global
