"""`local`: each device learns alone."""

from driftbus_agent.member import Member
from driftbus_agent.samples import Sample
from driftbus_shared.model import Array


class Local:
    def __init__(self, member: Member) -> None:
        self.member = member

    def predict(self, x: Array) -> tuple[Array, object]:
        output = self.member.live.learner.predict(x)
        return output, output

    def learn(self, sample: Sample, memo: object) -> None:
        self.member.learn(sample)


policy = Local
