"""What a round keeps of an update until it closes."""

from dataclasses import dataclass

from driftbus_shared.member_state import MemberState
from driftbus_shared.messages import Update
from driftbus_shared.model import Array, flatten
from driftbus_shared.spec import FleetSpec


@dataclass(slots=True)
class PendingUpdate:
    """The update's fields as numbers, plain tuples and vectors.

    The garbage collector follows none of those. Thousands of whole messages would make it walk the
    heap several times in each round.
    """

    boot: int
    seq: int
    first: int
    last: int
    count: int
    delta: Array
    scores: tuple[tuple[int, int, float, int], ...]
    """Each in the order of `Score`: cluster, version, loss and count."""
    share: float = 1.0
    """How much of `delta` is applied."""
    state: MemberState = MemberState.AWAITS_VERSION

    def covered(self, update: Update) -> bool:
        """Whether `update` offers these samples again."""
        return update.span.first <= self.last

    @classmethod
    def of(cls, spec: FleetSpec, update: Update) -> "PendingUpdate":
        span = update.span
        return cls(
            update.boot,
            update.seq,
            span.first,
            span.last,
            span.count,
            flatten(spec, update.delta),
            tuple([score[:] for score in update.scores]),
        )
