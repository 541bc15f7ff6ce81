"""The states of a cluster's member in its rounds, and every transition between them.

Two small machines run for each member. Both the coordinator and the agent keep a copy of each, and
move it by the events that they see. A receipt or a heartbeat brings the copies together again.

**Attendance** decides whether a round waits for the member. It waits for a `PROMPT` or `IDLE` one,
and for no other, so that neither a slow link nor a dead device holds up a cluster. The coordinator
times each answer with `Patience`, and names that time in the receipt for a late one. The agent
times its update against it, and so only knows `PROMPT` and `SLOW`. A `SLOW` agent stops following
the cluster's calls and versions, sends its updates unasked, and fetches a model after each receipt.

**The offer** is the member's newest update, and decides what will answer it. One that comes in time
is answered by the next version alone. Any other is kept for a later version, so a version no longer
shows whether it counted: the member waits for a receipt, and sends no other update meanwhile.
"""

import math
from dataclasses import dataclass, field
from enum import Enum, auto

from driftbus_shared.spec import MIN_SAMPLES, FleetSpec


class MemberEvent(Enum):
    ANSWERED_IN_TIME = auto()
    ANSWERED_LATE = auto()
    REPORTED_IDLE = auto()
    """It abstained, and has had no labelled sample for a while."""
    REPORTED_LEARNING = auto()
    """It sent an update, or abstained though it has labelled samples."""
    MISSED_ROUND = auto()
    """A round closed while still waiting for it."""
    HEARD = auto()
    """Any message came from it."""

    UPDATE_KEPT = auto()
    """The coordinator holds the update for a later version, and sends a receipt that says so."""
    RECONNECTED = auto()
    """The update, or the version that answers it, may have been lost."""
    VERSION_ARRIVED = auto()
    UPDATE_DECIDED = auto()
    """A receipt said whether the update has counted."""


class MemberState(Enum):
    # Attendance
    PROMPT = auto()
    IDLE = auto()
    """Its answer is awaited, but not its work: it counts for no quorum, and asks for no round."""
    SLOW = auto()
    ABSENT = auto()
    IDLE_ABSENT = auto()

    # The offer
    AWAITS_VERSION = auto()
    AWAITS_RECEIPT = auto()
    SETTLED = auto()

    def after(self, event: MemberEvent) -> "MemberState":
        return _TRANSITIONS[self].get(event, self)

    @property
    def awaited(self) -> bool:
        """Whether a round that opens now waits for the member's answer."""
        return self in (MemberState.PROMPT, MemberState.IDLE)


_TRANSITIONS: dict[MemberState, dict[MemberEvent, MemberState]] = {
    MemberState.PROMPT: {
        MemberEvent.ANSWERED_LATE: MemberState.SLOW,
        MemberEvent.REPORTED_IDLE: MemberState.IDLE,
        MemberEvent.MISSED_ROUND: MemberState.ABSENT,
    },
    MemberState.IDLE: {
        MemberEvent.ANSWERED_LATE: MemberState.SLOW,
        MemberEvent.REPORTED_LEARNING: MemberState.PROMPT,
        MemberEvent.MISSED_ROUND: MemberState.IDLE_ABSENT,
    },
    MemberState.SLOW: {MemberEvent.ANSWERED_IN_TIME: MemberState.PROMPT},
    MemberState.ABSENT: {MemberEvent.HEARD: MemberState.PROMPT},
    MemberState.IDLE_ABSENT: {MemberEvent.HEARD: MemberState.IDLE},
    MemberState.AWAITS_VERSION: {
        MemberEvent.UPDATE_KEPT: MemberState.AWAITS_RECEIPT,
        MemberEvent.RECONNECTED: MemberState.AWAITS_RECEIPT,
        MemberEvent.VERSION_ARRIVED: MemberState.SETTLED,
        MemberEvent.UPDATE_DECIDED: MemberState.SETTLED,
    },
    MemberState.AWAITS_RECEIPT: {MemberEvent.UPDATE_DECIDED: MemberState.SETTLED},
    MemberState.SETTLED: {MemberEvent.UPDATE_KEPT: MemberState.AWAITS_RECEIPT},
}
"""An event that is not listed leaves the state as it is."""

_SLOW_FACTOR = 3
_SLOW_MARGIN = 0.1
"""A slow member takes this factor longer than half of them, and this share of a deadline more."""
_ROUNDS_KEPT = 256
_LONGER_BY = 3
"""Samples. A young cluster's round is a tenth of its first longer with each version."""


def round_length(spec: FleetSpec, version: int) -> int:
    """A young model changes fast, so its rounds come sooner. The baselines keep to T."""
    full = spec.rounds.samples
    return min(full, MIN_SAMPLES + _LONGER_BY * version) if spec.policy.traits.curated else full


def timed(answered: float, limit: float) -> MemberEvent:
    return MemberEvent.ANSWERED_LATE if answered > limit else MemberEvent.ANSWERED_IN_TIME


@dataclass(slots=True)
class Patience:
    """How long after a call of one cluster an answer is in time: `seconds`, in the newest round.

    That is the whole deadline, until half of the awaited members have shown how long it takes.
    """

    seconds: float = 0.0
    _until: dict[int, float] = field(default_factory=dict)
    _half: int | None = None
    """How many are silent once half have answered, and None from then on."""

    def until(self, round: int) -> float:
        """When an answer to `round` becomes late. One to no recent round always is."""
        return self._until.get(round, -math.inf)

    def open(self, round: int, now: float, deadline: float, awaited: int) -> None:
        self.seconds, self._until[round], self._half = deadline, now + deadline, awaited // 2
        if len(self._until) > _ROUNDS_KEPT:
            del self._until[next(iter(self._until))]

    def count_answer(self, round: int, opened: float, now: float, silent: int) -> None:
        """An awaited member has answered the open round, and `silent` others have not."""
        if self._half is not None and silent <= self._half:
            usual, deadline = now - opened, self.seconds
            self.seconds = min(max(_SLOW_FACTOR * usual, usual + _SLOW_MARGIN * deadline), deadline)
            self._until[round], self._half = opened + self.seconds, None

    def clock_set(self, seconds: float) -> None:
        self._until = {round: time + seconds for round, time in self._until.items()}
