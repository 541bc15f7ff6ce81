"""What a device does about drift. Each module here has a `policy` function of a `Member`."""

from typing import Protocol

from driftbus_agent.member import Member
from driftbus_agent.samples import Sample
from driftbus_shared import plugins
from driftbus_shared.model import Array


class Policy(Protocol):
    """The bus may change the member between any two calls, so a policy looks before it acts."""

    def predict(self, x: Array) -> tuple[Array, object]:
        """The output to serve, and a memo that comes back with the label. Learns nothing."""

    def learn(self, sample: Sample, memo: object) -> None: ...


def load_policy(member: Member) -> Policy:
    policy: Policy = plugins.load(__name__, member.spec.policy.name, "policy").policy(member)
    return policy
