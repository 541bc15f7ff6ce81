"""The agent without I/O: samples, messages and clock ticks go in, publications come out."""

import logging
from collections.abc import Callable

import numpy as np

from driftbus_agent.learners import Backend
from driftbus_agent.member import Member
from driftbus_agent.policies import Policy, load_policy
from driftbus_agent.samples import Prediction, Sample
from driftbus_agent.state import Checkpoint
from driftbus_agent.uplink import Uplink
from driftbus_shared import codec
from driftbus_shared import messages as m
from driftbus_shared.codec import BadMessage
from driftbus_shared.model import Array, Model, model_problem
from driftbus_shared.outputs import answer
from driftbus_shared.spec import FleetSpec
from driftbus_shared.tally import Tally
from driftbus_shared.topics import Publication, Topics

log = logging.getLogger(__name__)

_LOSS_HORIZON = 300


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
        policy: Callable[[Member], Policy] | None = None,
    ) -> None:
        self.spec = spec
        self.device = device
        self.rows = checkpoint.rows if checkpoint else 0
        self.rejected = 0
        self.dropped = Tally(log, "dropped a message")
        self.published_spec = spec
        self.uplink = Uplink(spec, device, boot, checkpoint.catalog.epoch if checkpoint else 0)
        self.member = Member(spec, backend, self.uplink, np.random.default_rng(seed))
        if checkpoint:
            self.member.resume(checkpoint)
        self._policy = (policy or load_policy)(self.member)
        self._topics = Topics(spec.fleet)
        self._task = spec.data.task
        self._shares = spec.policy.shares
        self._refused = Tally(log, "the coordinator refused a message")
        self._labelled = 0
        self._loss = 0.0
        self._next_heartbeat = 0.0

    def predict(self, x: Array) -> Prediction:
        """Accept a sample and answer it."""
        output, memo = self._policy.predict(x)
        self.rows += 1
        base = self.member.base
        value = answer(self._task, output)
        if base is None:
            return Prediction(self.rows - 1, x, value, output, None, None, self._shares, memo)
        return Prediction(self.rows - 1, x, value, output, base.cluster, base.version, False, memo)

    def learn(self, prediction: Prediction, y: float) -> None:
        """Take the label of an earlier prediction, at most once."""
        miss = abs(prediction.value - y) if self._task == "regression" else prediction.value != y
        if self._labelled < _LOSS_HORIZON:
            self._labelled += 1
        self._loss += (miss - self._loss) / self._labelled
        self._policy.learn(Sample(prediction.position, prediction.x, y), prediction.memo)

    def checkpoint(self) -> Checkpoint:
        member, library = self.member, self.member.library
        return Checkpoint(
            data=self.spec.data,
            activation=self.spec.model.activation,
            stream=member.stream,
            rows=self.rows,
            cluster=member.cluster,
            live=member.live.learner.model(),
            catalog=m.Catalog(
                epoch=self.uplink.epoch, serial=library.serial, clusters=library.clusters
            ),
            library=tuple(library.models.values()),
        )

    # The bus

    @property
    def subscriptions(self) -> frozenset[str]:
        topics, member = self._topics, self.member
        wanted = [topics.spec, topics.catalog, topics.down(self.device, "+")]
        if member.follows_library:
            wanted.append(topics.library("+"))
        if member.cluster is not None:
            wanted.append(topics.cluster(member.cluster, "+"))
        return frozenset(wanted)

    def drain(self) -> list[Publication]:
        """Take what is waiting to be published."""
        out, self.uplink.outbox = self.uplink.outbox, []
        return out

    def farewell(self) -> Publication:
        """What to publish, or have the broker publish, when the connection ends."""
        return self.uplink.publication(self.uplink.make(m.Offline))

    def connected(self, now: float) -> None:
        self.uplink.now = now
        self.uplink.repeat_all()
        self.member.hello()

    def tick(self, now: float) -> None:
        uplink, base = self.uplink, self.member.base
        uplink.now = now
        uplink.tick()
        if uplink.welcomed and now >= self._next_heartbeat:
            self._next_heartbeat = now + self.spec.rounds.heartbeat
            heartbeat = uplink.make(
                m.Heartbeat,
                cluster=base.cluster if base else None,
                version=base.version if base else None,
                catalog=self.member.library.serial,
                rows=self.rows,
                rejected=self.rejected,
                loss=self._loss if self._labelled and self._loss <= m.MAX_LOSS else None,
            )
            uplink.send(heartbeat)
            self.member.repair()

    def receive(self, topic: str, payload: bytes, now: float) -> None:
        self.uplink.now = now
        if not payload:  # A retained message has been cleared.
            return
        try:
            self._handle(self._read(topic, payload))
        except BadMessage as bad:
            self.dropped.add(bad.reason, bad.detail)

    def _read(self, topic: str, payload: bytes) -> m.Message:
        kind = codec.kind_on(self._topics, topic)
        levels = self._topics.split(topic)
        if levels[0] == "up" or (levels[0] == "down" and levels[1] != self.device):
            raise BadMessage("misaddressed", f"{topic[:200]!r} is not for this device")
        message = codec.decode(payload, kind)
        if levels[0] in ("clusters", "library") and levels[1] != str(vars(message)["cluster"]):
            raise BadMessage("misaddressed", f"{topic[:200]!r} carries another cluster's message")
        for model in _models_in(message):
            if problem := model_problem(self.spec, model):
                raise BadMessage("invalid", problem)
        return message

    def _handle(self, message: m.Message) -> None:
        member = self.member
        if isinstance(message, m.Reply) and message.boot != self.uplink.boot:
            return
        if isinstance(message, m.Spec) and message.spec.fleet == self.spec.fleet:
            self.published_spec = message.spec
        match message:
            case m.Assignment():
                member.on_assignment(message)
            case _ if message.epoch != self.uplink.epoch:
                member.hello()  # Only the answer to that can tell a new store from a stale message.
            case m.Catalog():
                member.on_catalog(message)
            case m.Version():
                member.on_version(message)
            case m.Collect():
                member.on_collect(message)
            case m.Listing():
                member.on_listing(message)
            case m.Receipt():
                member.on_receipt(message)
            case m.Ack():
                self.uplink.settle(message.seq)
            case m.Refusal():
                if message.reason != "stranger":
                    self._refused.add("refused", ascii(f"{message.reason}: {message.detail[:200]}"))
                member.on_refusal(message)


def _models_in(message: m.Message) -> list[Model]:
    match message:
        case m.Version():
            return [message.model]
        case m.Assignment(current=current, initial=initial):
            return [model for model in (current and current.model, initial) if model]
    return []
