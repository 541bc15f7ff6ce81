"""A device's part in its cluster's rounds.

An update is always `live - base`, so one that is sent again in a later round on the same base
replaces the first. Only one of them can count, because the one that does ends that base. When the
next version comes, the device continues from `new + (live - sent)`: it never waits for a round,
and what it learns meanwhile goes into the next one.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from driftbus_agent.learners import Backend
from driftbus_agent.samples import Sample
from driftbus_agent.trainer import Trainer, Work
from driftbus_agent.uplink import Uplink
from driftbus_shared import scaling
from driftbus_shared.messages import MAX_LOSS, Abstain, Collect, Request, Score, Update, Version
from driftbus_shared.model import Model, add, for_wire, subtract
from driftbus_shared.outputs import losses
from driftbus_shared.spec import MIN_SAMPLES, FleetSpec

_SCORED = 512
_STALE_ROUNDS = 4


class Sent(NamedTuple):
    """The live model as it went into the message `seq`, and the work done since."""

    seq: int
    model: Model
    since: Work


class Ledger:
    """Which samples stand behind the live model, and which of them have been offered."""

    def __init__(self, live: Trainer, floor: int) -> None:
        self.live = live
        self.work = Work(floor)
        self.sent: Sent | None = None

    @property
    def spent(self) -> int:
        """The first index that no message has claimed."""
        return (self.sent.since if self.sent else self.work).floor

    def learn(self, samples: Sequence[Sample]) -> None:
        for sample in samples:
            self.live.learn(sample)
        self.work.add(samples)
        if self.sent:
            self.sent.since.add(samples)

    def cut(self) -> Model:
        """The live model with all of `work` in it."""
        self.live.flush()
        return self.live.learner.model()

    def mark_sent(self, seq: int, model: Model) -> None:
        self.sent = Sent(seq, model, Work(self.work.last + 1))

    def was_sent(self, seq: int) -> bool:
        """Whether `seq` is the newest message that offered this work."""
        return self.sent is not None and self.sent.seq == seq

    def restart_from(self, new: Model, carry_since: Model | None) -> None:
        """Continue from `new`, plus what has been learned since `carry_since`."""
        if carry_since is None:
            self.work = Work(max(self.spent, self.work.last + 1))
        else:
            if (cut := self.cut()) is not carry_since:  # A round is often over before a sample.
                live, since = (scaling.rescale(m, new.scaling) for m in (cut, carry_since))
                carried = subtract(live.weights, since.weights)
                new = Model(weights=add(new.weights, carried), scaling=new.scaling)
            self.work = self.sent.since if self.sent else self.work
        self.sent = None
        self.live.load(new)


class Seat:
    """Exists while the device is in a cluster. `base` is that cluster's model as last received."""

    def __init__(
        self, spec: FleetSpec, backend: Backend, uplink: Uplink, ledger: Ledger, base: Version
    ) -> None:
        self.base = base
        self._spec = spec
        self._backend = backend
        self._uplink = uplink
        self._ledger = ledger
        self._answer: Update | Abstain | None = None
        self._quiet_until = 0.0
        self._due_at = self._round_length()

    def _round_length(self) -> int:
        """A young model changes fast, so its rounds come sooner. The baselines keep to T."""
        full = self._spec.rounds.samples
        return (
            min(full, MIN_SAMPLES * (self.base.version + 1)) if self._spec.policy.curates else full
        )

    def request_if_due(self) -> None:
        uplink = self._uplink
        if self._ledger.work.count >= self._due_at and uplink.now >= self._quiet_until:
            uplink.send(uplink.make(Request, cluster=self.base.cluster, version=self.base.version))
            self._quiet_until = uplink.now + self._spec.rounds.retry

    def answer(
        self, call: Collect, willing: bool, others: Sequence[Version], dependence: float
    ) -> None:
        """Answer a round's call, in the same words if it is repeated. `others` get scored too."""
        if self._answer is None or call.round > self._answer.round:
            if (
                willing
                and call.base == self.base.version
                and self._ledger.work.count >= MIN_SAMPLES
            ):
                self._answer = self._update(call, others, dependence)
            else:
                self._answer = self._uplink.make(Abstain, cluster=call.cluster, round=call.round)
            self._quiet_until = self._uplink.now + self._spec.rounds.retry
        if call.round == self._answer.round:
            self._uplink.send(self._answer)

    def advance(self, new: Version) -> None:
        """Move to a later version. Work is dropped once the cluster has left it far behind."""
        if new.version <= self.base.version:
            return
        ledger = self._ledger
        kept = ledger.sent.since if ledger.sent else ledger.work
        current = new.version == self.base.version + 1
        if current and kept.count <= _STALE_ROUNDS * self._spec.rounds.samples:
            ledger.restart_from(new.model, ledger.sent.model if ledger.sent else self.base.model)
        else:
            ledger.restart_from(new.model, None)
        self.base = new
        self._quiet_until, self._due_at = 0.0, self._round_length()

    def _update(self, call: Collect, others: Sequence[Version], dependence: float) -> Update:
        spec, ledger = self._spec, self._ledger
        model = ledger.cut()
        x, y = ledger.live.recent(min(ledger.work.count, _SCORED))
        scored = [self.base, *others]
        outputs = self._backend.panel([version.model for version in scored]).predict_many(x)
        means = (np.add.reduce(losses(spec.data.task, outputs, y), 1) / len(y)).tolist()
        worth = math.ceil(len(y) / dependence)
        update = self._uplink.make(
            Update,
            cluster=call.cluster,
            round=call.round,
            base=call.base,
            delta=for_wire(spec, subtract(model.weights, self.base.model.weights)),
            span=ledger.work.span,
            moments=scaling.measure(spec, x, y),
            scores=[
                Score(cluster=version.cluster, version=version.version, loss=loss, count=worth)
                for version, loss in zip(scored, means, strict=True)
                if loss <= MAX_LOSS
            ],
        )
        ledger.mark_sent(update.seq, model)
        return update
