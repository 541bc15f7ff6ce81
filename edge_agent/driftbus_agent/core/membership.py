"""The device's standing in the fleet: what a policy acts through, and what the bus acts on.

Every change of cluster on the device is in this file. Leaving and joining take effect at once, and
the coordinator hears of them when it can. Founding waits for its answer, while the device goes on
learning. The answer to the newest move, or to a `hello` that no move has crossed, is final.

Under `privacy.mask_weights` a cluster is founded *blank*. Its members keep their own live models,
and have no `base`, until the first masked sum has trained it.
"""

from collections.abc import Callable, Sequence

import numpy as np

from driftbus_agent.core.checkpoint import TaskState
from driftbus_agent.core.outbox import Outbox
from driftbus_agent.core.pending_work import PendingWork, Work
from driftbus_agent.core.round_client import RoundClient, score
from driftbus_agent.learning.label_memory import LabelMemory
from driftbus_agent.learning.learners import Backend
from driftbus_agent.learning.model_cache import ModelCache
from driftbus_agent.learning.samples import Sample
from driftbus_agent.learning.trainer import Trainer
from driftbus_shared import messages as m
from driftbus_shared import privacy
from driftbus_shared.model import Model
from driftbus_shared.scaling import starting_scaling
from driftbus_shared.shared_model import SharedModel
from driftbus_shared.spec import MIN_SAMPLES, FleetSpec, Scaling

_MOVES = (m.Drift, m.Join, m.Found)
_OTHERS_SECONDS = 1.0
_MOST_SCORES = 64
_MOST_KEPT = 8192
"""Samples that wait for the first cluster. Vehicles that never meet need a few trips for a sum."""


class DeviceMembership:
    """The first methods are those of `policies.Membership`, where they are explained."""

    def __init__(
        self,
        spec: FleetSpec,
        backend: Backend,
        outbox: Outbox,
        hello: Callable[[], None],
        rng: np.random.Generator,
    ) -> None:
        self.spec = spec
        self.backend = backend
        self.rng = rng
        self.cache = ModelCache()
        self.cluster: int | None = None
        self.borrowed: m.Version | None = None
        self.has_initial = False
        """Whether the device was given a model to start from, in a fleet that shares nothing."""
        self.holding = False
        self.dependence = 1.0
        self.watched: Sequence[int] = ()
        self.follows_library = False
        self.names: dict[int, str] = {}
        """What the operator calls the clusters."""
        self.unread: dict[int, range] = {}
        """For each input that began without a reading, the samples that lacked one."""
        self.labels = LabelMemory(spec.data.inputs, self._unread_at)
        self._fleet_scaling: Scaling | None = None
        self._few_devices = False
        self._others_due = 0.0
        """Until then, devices that were kept waiting like this one may still say hello."""
        self._outbox, self._hello = outbox, hello
        self.rounds: RoundClient | None = None
        self.pending = PendingWork(self.new_trainer(None), floor=0)
        self._spent = 0
        self._final = 0
        """The `seq` whose answer says where the device stands."""
        self._resumed = False
        self._unheard: int | None = 0
        """Samples learned out of the coordinator's reach, or before the fleet had a scaling, until
        the device has had a cluster."""
        self._listing: m.Listing | None = None
        self._shared_of: int | None = None
        """The cluster whose shared model the policy serves."""
        self._shared_asked: int | None = None
        """The serial that it has asked for since its last heartbeat."""
        if spec.masks_weights:
            weights = backend.initial_weights(np.random.default_rng(0))
            outbox.exit.blank = Model(weights=weights, scaling=starting_scaling(spec))

    @property
    def informed(self) -> bool:
        """Whether a model that was learned elsewhere is served."""
        shared = self._shared_of in self.cache.shared
        return bool(self.base or self.borrowed or shared or self.has_initial)

    @property
    def live(self) -> Trainer:
        return self.pending.live

    @property
    def base(self) -> m.Version | None:
        return base if self.rounds and not (base := self.rounds.base).blank else None

    @property
    def followed(self) -> int | None:
        """The cluster whose calls and versions the device is sent."""
        return None if self._outbox.slow else self.cluster

    @property
    def waiting(self) -> bool:
        return not self._outbox.welcomed or bool(self._outbox.open(m.Fetch, m.Found))

    @property
    def can_found(self) -> bool:
        enough = self.pending.work.count >= MIN_SAMPLES
        enough &= self.cluster is None or self.base is not None
        return enough and not self.waiting and self._public_scaling() is not None

    def new_trainer(self, like: Scaling | None) -> Trainer:
        return Trainer.fresh(self.spec, self.backend, self.rng, like)

    def train(self, *samples: Sample) -> None:
        live = self.pending.live
        for sample in samples:
            if self.unread:
                live.lacks(self._unread_at(sample.index), sample.x)
            live.add(sample)
        self.pending.add(samples)
        if self.rounds:
            if not self.holding:
                self.rounds.offer_if_due()
        elif self._unheard is not None:
            held_up = self._outbox.welcomed and self.live.shared and not self._public_scaling()
            self._unheard += len(samples) if self.waiting or held_up else 0
            if held_up and self.pending.work.count >= live.capacity:
                live.remember(min(2 * live.capacity, _MOST_KEPT))

    def alarm(self, index: int, reason: m.Reason) -> None:
        self._leave()
        self._move(self._outbox.report(m.Drift, index, reason))

    def start_over(self) -> None:
        self._replace_live(self.new_trainer(self.live.learner.model().scaling))

    def stable(self, index: int, reason: m.Reason) -> None:
        self._outbox.ask(self._outbox.report(m.Stable, index, reason))

    def refresh(self, only: int | None = None) -> None:
        if only is None:
            self._outbox.withdraw(m.Fetch)
        if not self._outbox.open(m.Fetch):
            self._outbox.ask(self._outbox.make(m.Fetch, held=self.cache.held, only=only))

    def shared_model(self, cluster: int) -> SharedModel | None:
        self._shared_of = cluster
        self._fetch_shared()
        held = self.cache.shared.get(cluster)
        return held.model if held else None

    def join(self, cluster: int, index: int, reason: m.Reason) -> None:
        alone, cut_off = self.pending, (self._unheard or 0) > self.spec.rounds.samples
        self._adopt(self.cache.models[cluster])
        if cut_off and not alone.sent:
            self.pending.learn_again(alone)
        self._move(self._outbox.report(m.Join, index, reason, cluster=cluster))

    def found(
        self, index: int, reason: m.Reason, best: int | None = None, loss: float | None = None
    ) -> None:
        if (scaling := self._public_scaling()) is None:  # `can_found` was false.
            return
        if self.spec.masks_weights:
            self._found_blank(index, reason, best)
            return
        if self.spec.model.scaling == "auto" and self.live.own_scaling and not self._unhidden:
            self.pending.live = self.live.retrained(scaling, self.pending.work.count)
            self.pending.work.count = self.live.seen
            self.cache.revision += 1
        model, work = self.pending.cut(), self.pending.work
        message = self._outbox.report(
            m.Found,
            index,
            reason,
            model=model,
            span=work.span,
            loss=loss,
            tested=tuple(self.cache.models),
            best=best,
        )
        self.pending.mark_sent(message.seq, model)
        self.live.free = False
        self._move(message)

    def _found_blank(self, index: int, reason: m.Reason, best: int | None) -> None:
        """The scores let the coordinator bring together devices whose concepts look alike."""
        work, known = self.pending.work, list(self.cache.models.values())[:_MOST_SCORES]
        x, y = self.live.recent(max(work.count // 2, MIN_SAMPLES))
        fields = {"span": work.span, "tested": tuple(self.cache.every), "best": best}
        scores = score(self.spec, self.backend, known, x, y, 1) if known else []
        model = self._outbox.exit.blank
        self._move(
            self._outbox.report(m.Found, index, reason, model=model, scores=scores, **fields)
        )

    # What the bus does

    def resume(self, checkpoint: TaskState) -> None:
        self.has_initial = checkpoint.has_initial
        self._take_catalog(checkpoint.catalog)
        for version in checkpoint.library:
            self.cache.take_version(version)
        for shared in checkpoint.shared:
            self.cache.take_shared(shared)
        self.labels.resume(checkpoint.samples)
        model = checkpoint.live
        # A checkpoint without statistics is of 0.2.0 or earlier, and has an exact scaling.
        exact = not checkpoint.statistics and checkpoint.cluster is None
        if exact and self.spec.has_clusters and self.spec.model.scaling == "auto":
            model = privacy.blur_model(self.spec, model)
        self._replace_live(Trainer(self.spec, self.backend, self.rng, model))
        if checkpoint.cluster in self.cache.every:
            self._enter(self.cache.every[checkpoint.cluster])
        if not self.base:
            self.live.own_scaling = True
            self.live.set_free()
        self._resumed = True

    @property
    def spent(self) -> int:
        """The first index that may still count."""
        return self._spent

    def count_from(self, index: int) -> None:
        """The indices from here on have counted before, if at all, for samples that are gone."""
        sent = self.pending.sent
        self._spent = min(self._spent, index)
        for work in (self.pending.work, sent.since) if sent else (self.pending.work,):
            held = work.last + 1 if work.count else 0  # These may be given again, after a join.
            work.floor = min(work.floor, max(index, held))

    def tick(self) -> None:
        if self.rounds:
            self.rounds.tick()
            if not self.holding:
                self.rounds.offer_if_due()

    def on_hello(self, hello: m.Hello) -> None:
        if not self._outbox.open(*_MOVES):
            self._final = hello.seq

    def receive(self, message: m.Message) -> None:
        match message:
            case m.Catalog():
                self.on_catalog(message)
            case m.Version():
                self.on_version(message)
            case m.SharedVersion():
                self.cache.take_shared(message)
            case m.Collect():
                self.on_collect(message)
            case m.Listing():
                self.on_listing(message)
            case m.Receipt():
                self.on_receipt(message)
            case m.Refusal():
                self.on_refusal(message)

    def repair(self) -> None:
        """Ask for what the catalog shows to be missing, or changed behind the device's back."""
        self._check_cluster()
        self._shared_asked = None
        self._fetch_shared()
        needs_scaling = self.pending.work.count >= MIN_SAMPLES and not self._public_scaling()
        if (self.follows_library or needs_scaling) and not (self.cache.complete or self.waiting):
            self.refresh()

    def on_catalog(self, catalog: m.Catalog) -> None:
        self._take_catalog(catalog)
        self._check_cluster()
        self._fetch_shared()

    def on_version(self, version: m.Version) -> None:
        self._take_version(version)
        if self.rounds and version.cluster == self.cluster:
            self._advance(self.rounds, version)
        self._end_fetch()

    def on_listing(self, listing: m.Listing) -> None:
        self.on_catalog(listing.catalog)
        if self._outbox.question(listing.seq):
            self._listing = listing
            self._end_fetch()
        elif not self.cache.has(listing.versions):
            self.refresh(only=listing.versions[0][0])

    def on_collect(self, call: m.Collect) -> None:
        if self.rounds is None or call.cluster != self.cluster:
            self._outbox.send(self._outbox.make(m.Abstain, cluster=call.cluster, round=call.round))
            return
        willing = self._outbox.welcomed and not self.holding
        self.rounds.answer(call, willing)
        if call.base > self.rounds.base.version:
            self.refresh(only=call.cluster)

    def on_receipt(self, receipt: m.Receipt) -> None:
        if self.rounds:
            self.rounds.on_receipt(receipt)
            self.note_spent(receipt.spent)
            if receipt.counted and self._outbox.slow:
                self.refresh(only=self.cluster)

    def on_refusal(self, refusal: m.Refusal) -> None:
        if refusal.reason == "quarantined":
            self.labels.keep_newest(0)
        elif refusal.reason == "invalid" and (question := self._outbox.question(refusal.seq)):
            self._outbox.settle(refusal.seq)
            if isinstance(question, m.Found):  # Offering the same model again would fail again.
                self.start_over()
        elif refusal.reason == "invalid" and self.rounds and self.pending.was_sent(refusal.seq):
            self.drop_diverged()

    def drop_diverged(self) -> None:
        """Go on from the cluster's model, since the live one has become unusable."""
        if self.base:
            self._adopt(self.base)

    def on_assignment(self, answer: m.Assignment, question: m.Up) -> None:
        self._take_catalog(answer.catalog)
        if answer.current:
            self._take_version(answer.current)
        if answer.seq == self._final:
            self._obey(answer, question)
        self.note_spent(answer.spent)
        if answer.untested:
            self.refresh()
        self.repair()

    def on_welcome(self, answer: m.Assignment) -> None:
        """The answer to a `hello` has come. The outbox still has the epoch from before it."""
        outbox = self._outbox
        if self.pending.work.count >= MIN_SAMPLES:
            self._others_due = outbox.now + _OTHERS_SECONDS
        if answer.epoch != outbox.epoch:  # Another store: its ids and versions are not ours.
            self._leave()
            self.cache.clear()
            self._fleet_scaling = None
            outbox.withdraw(m.Join, m.Found, m.Fetch)
        if answer.initial:
            self._replace_live(Trainer(self.spec, self.backend, self.rng, answer.initial))
            self.live.set_free()
            self.has_initial = True

    # How the standing changes

    def _obey(self, answer: m.Assignment, question: m.Up) -> None:
        current, sent = answer.current, self.pending.sent
        if current is None:
            self._leave()
            if isinstance(question, m.Found):
                self.pending.sent = None
                self.live.set_free()
        elif self.rounds and current.cluster == self.cluster:
            self._advance(self.rounds, current)
        elif answer.founded and current.version == 0 and sent and sent.seq == answer.seq:
            self.pending.restart_from(current.model, sent.model)
            self._enter(current).advance(self.cache.models.get(current.cluster, current))
        else:
            alone = self.pending
            self._adopt(current)
            if answer.founded and alone.was_sent(answer.seq):  # Others have built on it meanwhile.
                alone.settle(counted=True)
                self.pending.learn_again(alone)

    def _advance(self, rounds: RoundClient, version: m.Version) -> None:
        if not rounds.base.blank:
            rounds.advance(version)
        elif version.version > rounds.base.version:
            self._adopt(version)

    def _take_version(self, version: m.Version) -> None:
        """After a rollback, the next sum must not bring back the labels that were undone."""
        held = self.cache.models.get(version.cluster)
        ours = version.cluster == (self.cluster or self.labels.guest_of)
        if ours and held and held.version < (version.rolled_back or 0):
            self.labels.keep_newest(0)
        self.cache.take_version(version)

    def _take_catalog(self, catalog: m.Catalog) -> None:
        if catalog.serial >= self.cache.serial:
            self.names, new = dict(catalog.names), catalog.scaling
            self._few_devices = bool(catalog.few_devices)
            if new and len(new.mean) == len(new.scale) == self.spec.data.inputs:
                self._fleet_scaling = new
        self.cache.take_catalog(catalog)

    def _unread_at(self, index: int) -> list[int]:
        return [at for at, rows in self.unread.items() if index in rows] if self.unread else []

    def _fetch_shared(self) -> None:
        cluster, outbox = self._shared_of, self._outbox
        if cluster is None or not (outbox.welcomed and self.cache.lacks_shared(cluster)):
            return
        if (serial := self.cache.shared_serials[cluster]) != self._shared_asked:
            self._shared_asked = serial
            outbox.send(outbox.make(m.FetchShared, cluster=cluster))

    @property
    def _unhidden(self) -> bool:
        """Whether it has no one to hide among, and so founds under its own rounded scaling."""
        waited = self._outbox.now >= self._others_due
        return self._few_devices and waited and not self.spec.masks_weights

    def _public_scaling(self) -> Scaling | None:
        """One that tells nothing of this device: the fleet's, or failing that a cluster's."""
        if self.spec.model.scaling != "auto" or self._unhidden:
            return self.live.scaling
        clusters = (version.model.scaling for version in reversed(self.cache.every.values()))
        return self._fleet_scaling or next(clusters, None)

    def _check_cluster(self) -> None:
        if self.cluster is not None and self.cluster not in self.cache.clusters:
            self._hello()  # It was merged or pruned. The answer says where to go.

    def note_spent(self, spent: int) -> None:
        """Samples below `spent` have counted. Drop training that may hold some, as after a crash.

        Work that has been sent is settled by the answer to it, or by the next version.
        With masked weights the training is only never shared: a member that learns alone has no
        other copy of it.
        """
        pending, self._spent = self.pending, max(self._spent, spent)
        if pending.sent and not self.spec.masks_weights:
            return
        if self._resumed or (pending.work.count and pending.work.first < spent):
            if self.spec.masks_weights:
                pending.withhold()
            elif self.rounds:
                pending.restart_from(self.rounds.base.model, None)
            pending.work = Work(pending.spent)
        pending.work.floor, self._resumed = max(pending.work.floor, self._spent), False

    def _move(self, message: m.Report) -> None:
        self._outbox.withdraw(m.Found)
        self._final = message.seq
        self._outbox.ask(message)

    def _adopt(self, version: m.Version) -> None:
        newest = self.cache.models.get(version.cluster, version)
        if newest.blank:
            self._leave()
        else:
            self._replace_live(Trainer(self.spec, self.backend, self.rng, newest.model))
        self._enter(newest)

    def _replace_live(self, trainer: Trainer) -> None:
        self._spent = max(self._spent, self.pending.spent)
        self.pending = PendingWork(trainer, floor=self._spent)
        self.cache.revision += 1

    def _enter(self, base: m.Version) -> RoundClient:
        self.rounds = RoundClient(
            self.spec, self.backend, self._outbox, self.pending, base, self._scoring
        )
        self.cluster, self._unheard, self.labels.apart = base.cluster, None, False
        self.cache.revision += 1
        return self.rounds

    def _leave(self) -> None:
        if self.rounds:
            was_own, self.rounds, self.cluster = self.base is None, None, None
            self._replace_live(self.live)
            if not was_own:
                self.live.set_free()

    def _end_fetch(self) -> None:
        if self._listing and self.cache.has(self._listing.versions):
            self._outbox.settle(self._listing.seq)
            self._listing = None

    def _scoring(self) -> tuple[list[m.Version], float]:
        models = self.cache.models
        others = [models[c] for c in self.watched if c in models and c != self.cluster]
        return others, self.dependence
