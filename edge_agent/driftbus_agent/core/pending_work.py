"""The account of what the live model has learned that no version holds yet."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from driftbus_agent.learning.samples import Sample
from driftbus_agent.learning.trainer import Trainer
from driftbus_shared import scaling
from driftbus_shared.messages import Span
from driftbus_shared.model import Model, add, subtract


@dataclass(slots=True)
class Work:
    """The samples learned since some model. Those below `floor` are accounted for already."""

    floor: int = 0
    first: int = 0
    last: int = -1
    count: int = 0

    def add(self, samples: Sequence[Sample]) -> None:
        for sample in samples:
            if (index := sample.index) < self.floor:
                continue
            if index < self.first or not self.count:
                self.first = index
            if index > self.last:
                self.last = index
            self.count += 1

    @property
    def span(self) -> Span:
        return Span(first=self.first, last=self.last, count=self.count)


class Sent(NamedTuple):
    """The live model as it went into the message `seq`, and the work done since."""

    seq: int
    model: Model
    since: Work


class PendingWork:
    """Which samples stand behind the live model, and which of them have been offered."""

    def __init__(self, live: Trainer, floor: int) -> None:
        self.live = live
        self.work = Work(floor)
        self.sent: Sent | None = None
        self.shared: Model | None = None
        """The live model as it went into an update that has counted, until a version follows."""

    @property
    def spent(self) -> int:
        """The first index that no message has claimed."""
        return (self.sent.since if self.sent else self.work).floor

    def add(self, samples: Sequence[Sample]) -> None:
        """Note that the live model has been given these."""
        self.work.add(samples)
        if self.sent:
            self.sent.since.add(samples)

    def learn_again(self, other: "PendingWork") -> None:
        """Start with the work that was done on another model, as far as its samples are kept."""
        x, y = other.live.recent(other.work.count)
        self.work = replace(other.work, floor=other.work.last + 1, count=len(y))
        for inputs, label in zip(x, y.tolist(), strict=True):
            self.live.add(Sample(self.work.last, inputs, label))

    def cut(self) -> Model:
        """The live model with all of `work` in it."""
        self.live.flush()
        return self.live.learner.model()

    def mark_sent(self, seq: int, model: Model) -> None:
        self.sent = Sent(seq, model, Work(self.work.last + 1))

    def was_sent(self, seq: int) -> bool:
        """Whether `seq` is the newest message that offered this work."""
        return self.sent is not None and self.sent.seq == seq

    def settle(self, counted: bool) -> None:
        """What was sent has counted, or may go into a later update."""
        if self.sent and counted:
            self.shared, self.work = self.sent.model, self.sent.since
        self.sent = None

    def withhold(self) -> None:
        """Keep all that has been learned so far, and offer none of it."""
        self.shared, self.sent = self.cut(), None
        self.work = Work(max(self.work.floor, self.work.last + 1))

    def average_with(self, new: Model, share: float) -> None:
        """Continue from `new`, moved by `share` of the way to the live model."""
        live = scaling.rescale(self.cut(), new.scaling).weights
        weights = {name: own + share * (live[name] - own) for name, own in new.weights.items()}
        self.settle(counted=True)
        self.shared = None
        self.live.load(Model(weights=weights, scaling=new.scaling))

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
        self.sent = self.shared = None
        self.live.load(new)
