"""The agent without I/O: samples, messages and clock ticks go in, publications come out."""

import logging
import traceback
from collections.abc import Callable, Collection

import numpy as np

from driftbus_agent.core.checkpoint import Checkpoint
from driftbus_agent.core.membership import DeviceMembership
from driftbus_agent.core.outbox import Outbox
from driftbus_agent.core.recent_loss import RecentLoss
from driftbus_agent.core.rewinding import Rewinder
from driftbus_agent.core.undo import Undo
from driftbus_agent.health.monitor import Monitor
from driftbus_agent.health.reporter import Reporter
from driftbus_agent.learning.learners import Backend
from driftbus_agent.learning.samples import Prediction, Sample
from driftbus_agent.policies import Membership, Policy, Remembering, load_policy
from driftbus_shared import codec
from driftbus_shared import messages as m
from driftbus_shared.codec import BadMessage
from driftbus_shared.model import Array, Model, model_problem
from driftbus_shared.outputs import answer
from driftbus_shared.spec import FleetSpec
from driftbus_shared.tally import Tally
from driftbus_shared.topics import Publication, Topics

log = logging.getLogger(__name__)

_LOAD_WEIGHTS = (m.Version, m.Assignment, m.Receipt)


class Agent:
    """`boot` must differ each time a device's agent starts. `now` is any steady clock's seconds."""

    def __init__(
        self,
        spec: FleetSpec,
        device: str,
        backend: Backend,
        *,
        boot: int,
        seed: int = 0,
        checkpoint: Checkpoint | None = None,
        policy: Callable[[Membership], Policy] | None = None,
    ) -> None:
        self.spec = spec
        self.device = device
        self.rows = checkpoint.rows if checkpoint else 0
        self.rejected = 0
        self.dropped = Tally(log, "dropped a message")
        self.failed = Tally(log, "took back a message that failed; please report this")
        self.published_spec = spec
        self.outbox = Outbox(spec, device, boot, checkpoint.catalog.epoch if checkpoint else 0)
        self.membership = DeviceMembership(spec, backend, self.outbox, np.random.default_rng(seed))
        if checkpoint:
            self.membership.resume(checkpoint.under(spec))
        self._policy = (policy or load_policy(spec))(self.membership)
        if checkpoint and isinstance(self._policy, Remembering):
            self._policy.resume(checkpoint.personal)
        self.health = Monitor(spec, checkpoint.health if checkpoint else None, self.rows)
        self._reporter = Reporter(spec, self.health, self.outbox)
        self.rewinder = Rewinder(self.outbox, self.membership, self.health.journal, self.rows)
        self._topics = Topics(spec.fleet)
        self._task = spec.data.task
        self._shares = spec.policy.traits.shares
        self._refused = Tally(log, "the coordinator refused a message")
        self._loss = RecentLoss(spec.data.task)
        self._labelled = False
        self._rows_at_tick = 0
        self._next_heartbeat = 0.0

    def predict(self, x: Array, readings: object = None, time: float | None = None) -> Prediction:
        """Accept a sample and answer it. `time` is its data time."""
        self.outbox.data_time = time
        output, memo = self._policy.predict(x)
        self.rows += 1
        base = self.membership.base
        served = base or self.membership.borrowed
        value = answer(self._task, output)
        if served is None:
            return Prediction(self.rows - 1, x, value, output, None, None, self._shares, memo)
        cluster, version, adapting = served.cluster, served.version, not base and self._labelled
        return Prediction(self.rows - 1, x, value, output, cluster, version, adapting, memo)

    def learn(self, prediction: Prediction, y: float, failed: Collection[str] = ()) -> None:
        """Take the label of an earlier prediction, at most once.

        `failed` names the columns whose sensors had failed. If the target is one, the label is for
        this device alone: a policy that shares gets it only through its method `adapt`.
        """
        miss = abs(prediction.value - y) if self._task == "regression" else prediction.value != y
        self._loss.add(miss, y)
        self.outbox.labels_still = self._loss.labels_still
        self._labelled = True
        data, inputs = self.spec.data, list[int]()
        if failed:
            inputs = [at for at, one in enumerate(data.layout) if one.column in failed]
        sample = Sample(prediction.index, prediction.x, y, tuple(inputs))
        if data.target not in failed or not self._shares:
            self._policy.learn(sample, prediction.memo)
            if rounds := self.membership.rounds:
                rounds.labelled = self.outbox.now
        elif adapt := getattr(self._policy, "adapt", None):
            adapt(sample, prediction.memo)

    def finish(self, *, expected: bool = True) -> None:
        """The input has ended. If that was `expected`, its silence is no finding."""
        self.health.finish(expected=expected)
        self._reporter.report(self.membership.cluster, last=True)

    @property
    def uncounted(self) -> float | None:
        """For how many seconds its work has been due without counting, once that is too long."""
        return self.membership.rounds.uncounted if self.membership.rounds else None

    def cluster_name(self, cluster: int | None) -> str | None:
        return None if cluster is None else self.membership.names.get(cluster)

    def checkpoint(self) -> Checkpoint:
        membership, cache = self.membership, self.membership.cache
        return Checkpoint(
            data=self.spec.data,
            activation=self.spec.model.activation,
            stream=membership.stream,
            rows=self.rows,
            cluster=membership.cluster,
            live=membership.live.learner.model(),
            catalog=m.Catalog(
                epoch=self.outbox.epoch,
                serial=cache.serial,
                clusters=cache.clusters,
                names=tuple(membership.names.items()),
            ),
            library=tuple(cache.models.values()),
            health=self.health.state(),
            personal=self._policy.state() if isinstance(self._policy, Remembering) else {},
            lifetimes=[pair for pair in membership.lifetimes.items() if pair[0] in cache.clusters],
        )

    # The bus

    @property
    def subscriptions(self) -> frozenset[str]:
        topics, membership = self._topics, self.membership
        wanted = [topics.spec, topics.catalog, topics.down(self.device, "+")]
        if membership.follows_library:
            wanted.append(topics.library("+"))
        if membership.followed is not None:
            wanted.append(topics.cluster(membership.followed, "+"))
        return frozenset(wanted)

    def drain(self) -> list[Publication]:
        """Take what is waiting to be published."""
        out, self.outbox.queue = self.outbox.queue, []
        return out

    def farewell(self) -> Publication:
        """What to publish, or have the broker publish, when the connection ends."""
        return self.outbox.publication(self.outbox.make(m.Offline))

    def connected(self, now: float) -> None:
        self.outbox.now = now
        self.outbox.reconnected()
        self.membership.reconnected()
        self._next_heartbeat = now

    def tick(self, now: float, unconfirmed: int | None = None) -> None:
        """`unconfirmed` is how many publications the broker has yet to confirm."""
        outbox = self.outbox
        outbox.now = now
        outbox.tick(unconfirmed)
        self.membership.tick()
        self._reconsider()
        self.health.tick(now)
        self._reporter.report(self.membership.cluster)
        self.rewinder.tick(self.rows)
        if outbox.welcomed and now >= self._next_heartbeat:
            self._next_heartbeat = now + self.spec.rounds.heartbeat
            outbox.send(self._heartbeat())
            self.membership.repair()

    def _reconsider(self) -> None:
        """A parked vehicle has no sample on which its policy could act on the fleet's answer."""
        idle, self._rows_at_tick = self.rows == self._rows_at_tick, self.rows
        undecided = self.membership.cluster is None and not self.membership.waiting
        if idle and undecided and self._labelled and hasattr(self._policy, "reconsider"):
            self._policy.reconsider(self.rows - 1)

    def _heartbeat(self) -> m.Heartbeat:
        base, rounds = self.membership.base, self.membership.rounds
        borrowed = None if base else self.membership.borrowed
        return self.outbox.make(
            m.Heartbeat,
            cluster=base.cluster if base else None,
            version=base.version if base else None,
            catalog=self.membership.cache.serial,
            rows=self.rows,
            rejected=self.rejected,
            loss=self._loss.told,
            offered=rounds.offered if rounds else None,
            uncounted=self.uncounted,
            borrowed=borrowed.cluster if borrowed else None,
            failed=self.failed.counts.total() or None,
        )

    def receive(self, topic: str, payload: bytes, now: float) -> None:
        self.outbox.now = now
        if not payload:  # A retained message has been cleared.
            return
        undo = None
        try:
            message = self._read(topic, payload)
            undo = Undo(self.membership, self.outbox, isinstance(message, _LOAD_WEIGHTS))
            self._handle(message)
        except BadMessage as bad:
            self.dropped.add(bad.reason, bad.detail)
        except Exception as error:
            self.failed.add(type(error).__name__, f"{topic[:200]!a}\n{traceback.format_exc()}")
            if undo:
                undo.restore()

    def _read(self, topic: str, payload: bytes) -> m.Message:
        kind = codec.kind_on(self._topics, topic)
        levels = self._topics.split(topic)
        if levels[0] == "up" or (levels[0] == "down" and levels[1] != self.device):
            raise BadMessage("misaddressed", f"{topic[:200]!r} is not for this device")
        message = codec.decode(payload, kind)
        if levels[0] in ("clusters", "library") and levels[1] != str(vars(message)["cluster"]):
            raise BadMessage("misaddressed", f"{topic[:200]!r} carries another cluster's message")
        if isinstance(message, m.Version) and message.layout not in (None, self.membership.layout):
            raise BadMessage("behind", "it is a model of another spec")
        for model in _models_in(message):
            if problem := model_problem(self.spec, model):
                raise BadMessage("invalid", problem)
        return message

    def _handle(self, message: m.Message) -> None:
        membership = self.membership
        if isinstance(message, m.Reply) and message.boot != self.outbox.boot:
            return
        if isinstance(message, m.Spec) and message.current.fleet == self.spec.fleet:
            self.published_spec = message.current
        match message:
            case m.Assignment():
                membership.on_assignment(message)
            case _ if message.epoch != self.outbox.epoch:
                membership.hello()  # Only its answer can tell a new store from a stale message.
            case m.Catalog():
                membership.on_catalog(message)
            case m.Version():
                membership.on_version(message)
            case m.Collect():
                membership.on_collect(message)
            case m.Listing():
                membership.on_listing(message)
            case m.Receipt():
                membership.on_receipt(message)
            case m.Ack():
                self.outbox.settle(message.seq)
            case m.Refusal():
                if message.reason != "stranger":
                    self._refused.add("refused", ascii(f"{message.reason}: {message.detail[:200]}"))
                membership.on_refusal(message)
        self._reporter.receive(message)
        self.rewinder.receive(message)


def _models_in(message: m.Message) -> list[Model]:
    match message:
        case m.Version():
            return [message.model]
        case m.Assignment(current=current, initial=initial):
            return [model for model in (current and current.model, initial) if model]
    return []
