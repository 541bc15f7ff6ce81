"""A device's part in its cluster's rounds.

An update is `live - base`, so one that is sent again in a later round on the same base replaces the
first. When the next version comes, the device continues from `new + (live - sent)`: it never waits
for a round, and what it learns meanwhile goes into the next one.

A member that is slow (`member_state.py`) has at most one large message on its way in each
direction, however fast the cluster moves.

Under `privacy.mask_weights` it sends nothing: `weights_summand.py` does.
"""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from driftbus_agent.core.outbox import Outbox
from driftbus_agent.core.pending_work import PendingWork
from driftbus_agent.learning.learners import Backend
from driftbus_shared import messages as m
from driftbus_shared import privacy
from driftbus_shared.member_state import MemberEvent, MemberState, round_length, timed
from driftbus_shared.model import Array, for_wire, subtract
from driftbus_shared.outputs import losses
from driftbus_shared.spec import MIN_SAMPLES, FleetSpec

log = logging.getLogger(__name__)

_SCORED = 512
_STALE_ROUNDS = 4
_CROSSING = 0.1
"""A call that comes within this share of a deadline after an update left may have crossed it."""
_DEADLINES_UNCOUNTED = 10


@dataclass(slots=True)
class Offer:
    """The newest update: its `seq`, the index of its `last` sample, and its outbox `ticket`."""

    seq: int
    last: int
    state: MemberState
    ticket: int
    left: float
    """When it was last known to be on its way."""
    began: float | None
    """When it was first sent, until the link has been timed by it."""

    def note(self, event: MemberEvent) -> None:
        self.state = self.state.after(event)


class RoundClient:
    """Exists while the device is in a cluster. `base` is that cluster's model as last taken up.

    `scoring` gives the other models that an update scores, and the samples' dependence.
    """

    def __init__(
        self,
        spec: FleetSpec,
        backend: Backend,
        outbox: Outbox,
        pending: PendingWork,
        base: m.Version,
        scoring: Callable[[], tuple[Sequence[m.Version], float]],
    ) -> None:
        self.base = base
        self.labelled = outbox.now
        """When the policy last had a sample, even one that it still holds back."""
        self._spec = spec
        self._backend = backend
        self._outbox = outbox
        self._pending = pending
        self._scoring = scoring
        self._answer: m.Update | m.Abstain | None = None
        self._offer: Offer | None = None
        self._newest = base
        self._quiet_until = 0.0
        self._due_at = round_length(spec, base.version)
        self._due_since: float | None = None
        self._warned = False
        self._objection = "the coordinator is out of reach, or holds no round"
        if spec.masks_weights:
            self._objection += ", as when under three of the cluster's members are at work"

    @property
    def offered(self) -> int | None:
        """The `seq` of the update whose receipt is awaited."""
        offer = self._offer
        return offer.seq if offer and offer.state is MemberState.AWAITS_RECEIPT else None

    @property
    def uncounted(self) -> float | None:
        """For how many seconds work has been due without counting, once that is too long."""
        timing = self._spec.rounds
        usual = timing.min_interval + m.LATE_HEARTBEATS * timing.heartbeat
        waited = 0.0 if self._due_since is None else self._outbox.now - self._due_since
        return round(waited) if waited > usual + _DEADLINES_UNCOUNTED * timing.deadline else None

    def offer_if_due(self) -> None:
        outbox = self._outbox
        if self._pending.work.count < self._due_at:
            self._due_since = None
            return
        if self._due_since is None:
            self._due_since, self._warned = outbox.now, False
        waits = outbox.now < self._quiet_until or not outbox.welcomed or self._occupied
        if waits or self._spec.masks_weights:
            return
        self._quiet_until = outbox.now + self._spec.rounds.retry
        if outbox.slow:
            self._send(self._update(0), MemberState.AWAITS_RECEIPT)
        else:
            cluster, version = self.base.cluster, self.base.version
            outbox.send(outbox.make(m.Request, cluster=cluster, version=version))

    def tick(self) -> None:
        if self._offer and self._outbox.in_flight(self._offer.ticket):
            self._offer.left = self._outbox.now
        if not self._warned and (seconds := self.uncounted):
            self._warned = True
            log.warning("this device's work has not counted for %d s: %s", seconds, self._objection)

    def reconnected(self) -> None:
        """An update may have been cut off, so the next version no longer shows that it counted."""
        self._quiet_until = 0.0
        if self._offer and self._offer.state is not MemberState.SETTLED:
            self._offer.began = None
            self._offer.note(MemberEvent.RECONNECTED)

    def answer(self, call: m.Collect, willing: bool) -> None:
        """Answer a round's call, in the same words if it is repeated."""
        outbox, offer, timing = self._outbox, self._offer, self._spec.rounds
        if self._answer is None or call.round > self._answer.round:
            self._quiet_until = outbox.now + timing.retry
            ready = call.base == self.base.version and self._pending.work.count >= MIN_SAMPLES
            if willing and ready and not (self._occupied or self._spec.masks_weights):
                self._answer = self._update(call.round)
                self._send(self._answer, MemberState.AWAITS_VERSION)
                return
            idle = outbox.now - self.labelled >= timing.retry
            self._answer = outbox.make(m.Abstain, cluster=call.cluster, round=call.round, idle=idle)
        if call.round != self._answer.round:
            return
        if isinstance(self._answer, m.Abstain):
            outbox.send(self._answer)
        elif offer and offer.seq == self._answer.seq and self._seems_lost(offer):
            offer.ticket, offer.left = outbox.send(self._answer), outbox.now

    def on_receipt(self, receipt: m.Receipt) -> None:
        outbox, offer = self._outbox, self._offer
        if offer is None or offer.seq != receipt.seq:
            if receipt.patience is not None:  # For an abstention or an earlier update.
                outbox.attendance = outbox.attendance.after(MemberEvent.ANSWERED_LATE)
        elif receipt.patience is None:
            self._objection = ascii(receipt.detail[:200]) if receipt.detail else self._objection
            self.settle(receipt.counted or receipt.spent > offer.last)
        else:
            if offer.began is not None:
                event = timed(outbox.now - offer.began, receipt.patience)
                outbox.attendance, offer.began = outbox.attendance.after(event), None
            offer.note(MemberEvent.UPDATE_KEPT)

    def settle(self, counted: bool) -> None:
        """The newest update has counted, or its work may go into a later one."""
        if (offer := self._offer) is None:
            return
        offer.note(MemberEvent.UPDATE_DECIDED)
        if self._pending.was_sent(offer.seq):
            self._pending.settle(counted)
        if counted:
            self._due_since, self._quiet_until = None, 0.0
        else:
            self._quiet_until = self._outbox.now + self._spec.rounds.retry
        self.advance(self._newest)

    def advance(self, new: m.Version) -> None:
        """Move to a later version, as soon as it is known what became of the last update.

        A little work is carried over as a step. A long stretch has come as far as the cluster has,
        so the two models are averaged, as if they had met in a round.
        """
        if new.version > self._newest.version:
            self._newest = new
        new, pending, full = self._newest, self._pending, self._spec.rounds.samples
        behind = new.version - self.base.version
        if not behind or (self.offered is not None and pending.sent):
            return
        if self._spec.masks_weights:  # A part that has counted was settled by its reveal.
            pending.settle(counted=False)
        shared = pending.sent.model if pending.sent else pending.shared
        kept = (pending.sent.since if pending.sent else pending.work).count
        if kept <= _STALE_ROUNDS * full if shared else (behind == 1 and kept <= full):
            pending.restart_from(new.model, shared or self.base.model)
        elif kept and self.base.version >= (new.rolled_back or 0):
            pending.average_with(new.model, min(kept / full, 1) / (1 + behind))
        else:
            pending.restart_from(new.model, None)
        if shared:
            self._due_since = None
        if self._offer:
            self._offer.note(MemberEvent.VERSION_ARRIVED)
        self.base = new
        self._quiet_until, self._due_at = 0.0, round_length(self._spec, new.version)

    @property
    def _occupied(self) -> bool:
        """Whether the last update is still on its way, or waits for a round."""
        offer = self._offer
        if offer is None or offer.state is MemberState.SETTLED:
            return False
        return offer.state is MemberState.AWAITS_RECEIPT or self._outbox.in_flight(offer.ticket)

    def _seems_lost(self, offer: Offer) -> bool:
        crossed = self._outbox.now < offer.left + _CROSSING * self._spec.rounds.deadline
        return not (crossed or self._occupied or self._outbox.in_flight(offer.ticket))

    def _send(self, update: m.Update, state: MemberState) -> None:
        now, ticket = self._outbox.now, self._outbox.send(update)
        self._offer = Offer(update.seq, update.span.last, state, ticket, left=now, began=now)

    def _update(self, round: int) -> m.Update:
        spec, pending = self._spec, self._pending
        model, (scores, y) = pending.cut(), self.scores()
        start = pending.shared or self.base.model
        update = self._outbox.make(
            m.Update,
            scored_on=y,
            cluster=self.base.cluster,
            round=round,
            base=self.base.version,
            delta=for_wire(spec, subtract(model.weights, start.weights)),
            span=pending.work.span,
            scores=scores,
        )
        pending.mark_sent(update.seq, model)
        return update

    def scores(self) -> tuple[list[m.Score], Array]:
        """Of the base and the watched models on the pending work, and the labels behind them."""
        pending, (others, dependence) = self._pending, self._scoring()
        x, y = pending.live.recent(min(pending.work.count, _SCORED))
        return score(self._spec, self._backend, [self.base, *others], x, y, dependence), y


def score(
    spec: FleetSpec,
    backend: Backend,
    versions: Sequence[m.Version],
    x: Array,
    y: Array,
    dependence: float,
) -> list[m.Score]:
    outputs = backend.panel([version.model for version in versions]).predict_many(x)
    means = privacy.mean_loss(spec.data.task, losses(spec.data.task, outputs, y)).tolist()
    worth = math.ceil(len(y) / dependence)
    return [
        m.Score(version.cluster, version.version, loss, worth)
        for version, loss in zip(versions, means, strict=True)
    ]
