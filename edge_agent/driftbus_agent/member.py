"""The device's standing in the fleet: what a policy acts through, and what the bus acts on.

Every change of cluster on the device is in this file. Leaving and joining take effect at once, and
the coordinator hears of them when it can. Founding waits for its answer, while the device goes on
learning. The answer to the newest move, or to a `hello` that no move has crossed, is final.
"""

from collections.abc import Sequence

import numpy as np

from driftbus_agent.learners import Backend
from driftbus_agent.library import Library
from driftbus_agent.samples import Sample
from driftbus_agent.seat import Ledger, Seat
from driftbus_agent.state import Checkpoint
from driftbus_agent.trainer import Trainer, Work
from driftbus_agent.uplink import Uplink
from driftbus_shared import messages as m
from driftbus_shared import scaling
from driftbus_shared.spec import MIN_SAMPLES, FleetSpec, Scaling

_MOVES = (m.Drift, m.Join, m.Found)


class Member:
    """A policy reads `cluster`, `base`, `live` and `library`, and calls the first methods below.

    It may also set `holding`, to keep its work out of rounds for now; `watched`, the other clusters
    whose models it wants scored in updates; `dependence`, how many of its samples are worth one
    independent sample; and `follows_library`, to be sent every cluster's model without asking.
    """

    def __init__(
        self, spec: FleetSpec, backend: Backend, uplink: Uplink, rng: np.random.Generator
    ) -> None:
        self.spec = spec
        self.backend = backend
        self.rng = rng
        self.library = Library()
        self.cluster: int | None = None
        self.holding = False
        self.dependence = 1.0
        self.watched: Sequence[int] = ()
        self.follows_library = False
        self.stream = uplink.boot
        self._uplink = uplink
        self._seat: Seat | None = None
        self._ledger = Ledger(self.new_trainer(None), floor=0)
        self._spent = 0
        self._final = 0
        """The `seq` whose answer says where the device stands."""
        self._resumed = False
        self._listing: m.Listing | None = None

    @property
    def live(self) -> Trainer:
        """The model that the device is training: its cluster's, or its own while it has none."""
        return self._ledger.live

    @property
    def base(self) -> m.Version | None:
        return self._seat.base if self._seat else None

    @property
    def waiting(self) -> bool:
        """Whether the library may be out of date, or a founding is still to be answered."""
        return not self._uplink.welcomed or bool(self._uplink.open(m.Fetch, m.Found))

    @property
    def can_found(self) -> bool:
        return self._ledger.work.count >= MIN_SAMPLES and not self.waiting

    def new_trainer(self, like: Scaling | None) -> Trainer:
        return Trainer.fresh(self.spec, self.backend, self.rng, like)

    def learn(self, *samples: Sample) -> None:
        """Train the live model. The samples may enter a round from now on."""
        self._ledger.learn(samples)
        if self._seat and not self.holding:
            self._seat.request_if_due()

    def alarm(self, index: int, reason: m.Reason) -> None:
        """Report a drift and leave the cluster. Work that has not been sent is lost."""
        self._unseat()
        self._move(self._uplink.make(m.Drift, index=index, reason=reason))

    def start_over(self) -> None:
        """Replace the live model with a fresh one. Only for a device that is in no cluster."""
        self._train(self.new_trainer(self.live.learner.model().scaling))

    def stable(self, index: int, reason: m.Reason) -> None:
        self._uplink.ask(self._uplink.make(m.Stable, index=index, reason=reason))

    def refresh(self, only: int | None = None) -> None:
        """Fetch the current models. `waiting` holds until they are here."""
        if only is None:
            self._uplink.withdraw(m.Fetch)
        if not self._uplink.open(m.Fetch):
            self._uplink.ask(self._uplink.make(m.Fetch, held=self.library.held, only=only))

    def join(self, cluster: int, index: int, reason: m.Reason) -> None:
        """Adopt the library's model of `cluster`."""
        self._adopt(self.library.models[cluster])
        self._move(self._uplink.make(m.Join, cluster=cluster, index=index, reason=reason))

    def found(
        self, index: int, reason: m.Reason, best: int | None = None, loss: float | None = None
    ) -> None:
        """Offer the live model as a new cluster's, having tested every model in the library."""
        model, work = self._ledger.cut(), self._ledger.work
        message = self._uplink.make(
            m.Found,
            index=index,
            reason=reason,
            model=model,
            moments=scaling.measure(self.spec, *self.live.recent(work.count)),
            span=work.span,
            loss=loss,
            tested=tuple(self.library.models),
            best=best,
        )
        self._ledger.mark_sent(message.seq, model)
        self.live.free = False
        self._move(message)

    # What the bus does

    def resume(self, checkpoint: Checkpoint) -> None:
        self.stream = checkpoint.stream
        self.library.take_catalog(checkpoint.catalog)
        for version in checkpoint.library:
            self.library.take_version(version)
        self._train(Trainer(self.spec, self.backend, self.rng, checkpoint.live))
        if checkpoint.cluster in self.library.models:
            self._take_seat(self.library.models[checkpoint.cluster])
        else:
            self.live.set_free()
        self._resumed = True

    def hello(self) -> None:
        if not self._uplink.open(m.Hello):
            hello = self._uplink.make(m.Hello, stream=self.stream, cluster=self.cluster)
            if not self._uplink.open(*_MOVES):
                self._final = hello.seq
            self._uplink.ask(hello)

    def repair(self) -> None:
        """Ask for what the catalog shows to be missing, or changed behind the device's back."""
        self._check_cluster()
        if self.follows_library and not self.library.complete and not self.waiting:
            self.refresh()

    def on_catalog(self, catalog: m.Catalog) -> None:
        self.library.take_catalog(catalog)
        self._check_cluster()

    def on_version(self, version: m.Version) -> None:
        self.library.take_version(version)
        if self._seat and version.cluster == self.cluster:
            self._seat.advance(version)
        self._end_fetch()

    def on_listing(self, listing: m.Listing) -> None:
        self._listing = listing
        self.on_catalog(listing.catalog)
        self._end_fetch()

    def on_collect(self, call: m.Collect) -> None:
        if self._seat is None or call.cluster != self.cluster:
            self._uplink.send(self._uplink.make(m.Abstain, cluster=call.cluster, round=call.round))
            return
        willing = self._uplink.welcomed and not self.holding
        self._seat.answer(call, willing, self._watched_models(), self.dependence)
        if call.base > self._seat.base.version:
            self.refresh(only=call.cluster)

    def on_receipt(self, receipt: m.Receipt) -> None:
        if self._seat and not receipt.counted and self._ledger.was_sent(receipt.seq):
            self._ledger.sent = None  # Its work may go into a later update.
            self._note_spent(receipt.spent)

    def on_refusal(self, refusal: m.Refusal) -> None:
        if refusal.reason == "stranger":
            self.hello()
        elif refusal.reason == "invalid" and (question := self._uplink.question(refusal.seq)):
            self._uplink.settle(refusal.seq)
            if isinstance(question, m.Found):  # Offering the same model again would fail again.
                self.start_over()
        elif refusal.reason == "invalid" and self._seat and self._ledger.was_sent(refusal.seq):
            self._adopt(self._seat.base)  # The live model has diverged.

    def on_assignment(self, answer: m.Assignment) -> None:
        uplink = self._uplink
        question = uplink.question(answer.seq)
        if question is None or not (answer.epoch == uplink.epoch or isinstance(question, m.Hello)):
            return
        uplink.settle(answer.seq)
        if isinstance(question, m.Hello):
            self._welcome(answer)
        self.library.take_catalog(answer.catalog)
        if answer.current:
            self.library.take_version(answer.current)
        if answer.seq == self._final:
            self._obey(answer, question)
        self._note_spent(answer.spent)
        if answer.untested:
            self.refresh()
        self.repair()

    # How the standing changes

    def _welcome(self, answer: m.Assignment) -> None:
        uplink = self._uplink
        if answer.epoch != uplink.epoch:  # Another store: its ids and versions are not ours.
            self._unseat()
            self.library.clear()
            uplink.withdraw(m.Join, m.Found, m.Fetch)
            uplink.epoch = answer.epoch
        if answer.initial:
            self._train(Trainer(self.spec, self.backend, self.rng, answer.initial))
            self.live.set_free()
        uplink.welcomed = True
        uplink.repeat_all()

    def _obey(self, answer: m.Assignment, question: m.Up) -> None:
        current, sent = answer.current, self._ledger.sent
        if current is None:
            self._unseat()
            if isinstance(question, m.Found):
                self._ledger.sent = None
                self.live.set_free()
        elif self._seat and current.cluster == self.cluster:
            self._seat.advance(current)
        elif answer.founded and current.version == 0 and sent and sent.seq == answer.seq:
            self._ledger.restart_from(current.model, sent.model)
            self._take_seat(current).advance(self.library.models.get(current.cluster, current))
        else:
            self._adopt(current)

    def _check_cluster(self) -> None:
        if self.cluster is not None and self.cluster not in self.library.clusters:
            self.hello()  # It was merged or pruned. The answer says where to go.

    def _note_spent(self, spent: int) -> None:
        """Samples below `spent` have counted. Drop training that may hold some, as after a crash.

        Work that has been sent is settled by the answer to it, or by the next version.
        """
        ledger, self._spent = self._ledger, max(self._spent, spent)
        if ledger.sent:
            return
        if self._resumed or (ledger.work.count and ledger.work.first < spent):
            if self._seat:
                ledger.restart_from(self._seat.base.model, None)
            ledger.work = Work(ledger.spent)
        ledger.work.floor, self._resumed = max(ledger.work.floor, self._spent), False

    def _move(self, message: m.Report) -> None:
        self._uplink.withdraw(m.Found)
        self._final = message.seq
        self._uplink.ask(message)

    def _adopt(self, version: m.Version) -> None:
        newest = self.library.models.get(version.cluster, version)
        self._train(Trainer(self.spec, self.backend, self.rng, newest.model))
        self._take_seat(newest)

    def _train(self, trainer: Trainer) -> None:
        self._spent = max(self._spent, self._ledger.spent)
        self._ledger = Ledger(trainer, floor=self._spent)
        self.library.revision += 1

    def _take_seat(self, base: m.Version) -> Seat:
        self._seat = Seat(self.spec, self.backend, self._uplink, self._ledger, base)
        self.cluster = base.cluster
        self.library.revision += 1
        return self._seat

    def _unseat(self) -> None:
        if self._seat:
            self._seat = self.cluster = None
            self._train(self.live)
            self.live.set_free()

    def _end_fetch(self) -> None:
        if self._listing and self.library.has(self._listing.versions):
            self._uplink.settle(self._listing.seq)
            self._listing = None

    def _watched_models(self) -> list[m.Version]:
        models = self.library.models
        return [models[c] for c in self.watched if c in models and c != self.cluster]
