"""The agent without I/O: rows, messages and clock ticks go in, publications come out.

A row goes one way: through `Signals` to the monitor, and from there to the task, if there is one.
"""

import logging
import math
import traceback
from collections.abc import Callable, Collection

from driftbus_agent.core.checkpoint import Checkpoint
from driftbus_agent.core.evidence_exchange import EvidenceExchange
from driftbus_agent.core.exit import UNDER_A_BUDGET, WHILE_WITHHOLDING
from driftbus_agent.core.membership import DeviceMembership
from driftbus_agent.core.model_summand import ModelSummand
from driftbus_agent.core.noised_summand import BudgetState, NoisedSummand
from driftbus_agent.core.normal_summand import NormalSummand
from driftbus_agent.core.outbox import Outbox
from driftbus_agent.core.rewinding import Rewinder
from driftbus_agent.core.sum_client import SumClient
from driftbus_agent.core.task import Prediction, Task
from driftbus_agent.core.undo import Undo
from driftbus_agent.core.weights_summand import WeightsSummand
from driftbus_agent.features.signals import Signals
from driftbus_agent.features.timeline import AFTER_GAP, Timeline
from driftbus_agent.learning.learners import Backend
from driftbus_agent.monitor.monitor import Monitor
from driftbus_agent.monitor.reporter import Reporter
from driftbus_agent.policies import Membership, Policy
from driftbus_shared import codec, masks, migration
from driftbus_shared import messages as m
from driftbus_shared.codec import BadMessage
from driftbus_shared.model import Model, model_problem
from driftbus_shared.spec import FleetSpec, PrivacySpec
from driftbus_shared.tally import Tally
from driftbus_shared.topics import Publication, Topics

log = logging.getLogger(__name__)

_LOAD_WEIGHTS = (m.Version, m.Assignment, m.Receipt)


class Agent:
    """`boot` must differ each time a device's agent starts. `now` is any steady clock's seconds.

    Without a target, or a `backend` to learn with, it has no task, and only monitors.
    `random` gives the key and the seeds of its masks, and its noise. If the spec offers less than
    it `demands`, it works alone, and `withholding` says why.
    """

    def __init__(
        self,
        spec: FleetSpec,
        device: str,
        backend: Backend | None,
        *,
        boot: int,
        seed: int = 0,
        checkpoint: Checkpoint | None = None,
        policy: Callable[[Membership], Policy] | None = None,
        random: masks.Random = masks.system_random,
        demands: PrivacySpec | None = None,
    ) -> None:
        saved = checkpoint or Checkpoint(data=spec.data, epoch=0, stream=boot, rows=0)
        self.spec = self.published_spec = spec
        self.device = device
        self.stream, self.rows = saved.stream, saved.rows
        self.rejected = 0
        self.dropped = Tally(log, "dropped a message")
        self.failed = Tally(log, "took back a message that failed; please report this")
        self.outbox = Outbox(spec, device, boot, saved.epoch)
        self.withholding = demands.unmet_by(spec.privacy) if demands else None
        if self.withholding:
            self.outbox.exit.permitted = WHILE_WITHHOLDING
            alone = spec.policy.model_copy(update={"name": "local", "options": {}})
            spec = spec.model_copy(update={"policy": alone})
        elif spec.privacy.epsilon:
            self.outbox.exit.permitted = UNDER_A_BUDGET
        self.noised: NoisedSummand | None = None
        self._budget = saved.budget
        """Kept through specs without a budget, too."""
        self.sums = SumClient(spec, self.outbox, saved.sums, random)
        self.timeline = Timeline(spec.data, saved.timeline)
        self.signals = Signals(spec.data, saved.signals)
        self._forecasts, self._has_kinds = bool(spec.data.horizon), bool(spec.data.kinds)
        self.monitor = Monitor(spec, saved.monitor, self.rows)
        self.task: Task | None = None
        if backend and spec.data.target:
            state = saved.task.converted(saved.data, spec) if saved.task else None
            parts = spec, backend, self.outbox, self.hello
            self.task = Task(
                *parts, seed=seed, rows=self.rows, state=state, policy=policy, random=random
            )
            self.sums.summands |= dict.fromkeys(self.task.statistics.kinds, self.task.statistics)
            if spec.has_noised_sums:
                budget = saved.budget or BudgetState(), self.stream, self.rows
                self.noised = NoisedSummand(spec, self.outbox, random, *budget)
                self.sums.summands["noised"] = self.noised
            elif spec.has_shared_models:
                self.sums.summands["model"] = ModelSummand(self.task.membership)
                self.sums.peers_labels = self.task.membership.cache.labels_per_member
            if spec.masks_weights:
                self.sums.summands["weights"] = WeightsSummand(self.task.membership)
        self._membership = self.task.membership if self.task else None
        self._reporter = Reporter(spec, self.monitor, self.outbox)
        if spec.policy.traits.shares and not spec.privacy.epsilon:
            self.sums.summands["normal"] = NormalSummand(self.monitor, self.outbox, random)
        self.evidence = EvidenceExchange(self.outbox)
        self.rewinder = Rewinder(
            self.outbox, self.hello, self._membership, self.monitor.journal, self.rows
        )
        self._layout = migration.fingerprint(spec.data)
        self._topics = Topics(spec.fleet)
        self._refused = Tally(log, "the coordinator refused a message")
        self._rows_at_tick = 0
        self._next_heartbeat = 0.0
        self._heartbeat_ticket = 0

    def observe(
        self,
        readings: list[float],
        time: float | None = None,
        target: float = math.nan,
        held: Collection[str] = (),
    ) -> Prediction | None:
        """Take a row, and have the task answer it. `readings` are as `Encoder` gives them.

        `time` is its data time. Only a forecast uses the row's own `target`, as one more reading.
        `held` names the columns in which the input repeats an earlier row's reading.
        """
        if self._forecasts:
            readings = [*readings, target]
        self.outbox.data_time = time
        own_x = self.noised.observe(readings, time, held) if self.noised else None
        step = self.timeline.advance(time)
        unknown: dict[int, float] = {}
        if self._has_kinds:
            readings, unknown = self.signals.row(self.rows, time, readings)
        else:
            self.signals.newest = readings
        row = self.monitor.observe(self.rows, readings, time, step is AFTER_GAP, unknown)
        self.rows += 1
        if not self.task:
            return None
        values = row.readings
        if row.failed:
            values = self.monitor.stand_ins(row)
            for at, guess in unknown.items():
                values[at] = values[at] if math.isnan(guess) else guess
        made = self.task.predict(row, values, step)
        made.own_x = own_x
        if self.withholding:  # The spec's own policy may get the label, and could not read it.
            made.memo = None
        return made

    def learn(self, prediction: Prediction, label: float) -> bool:
        """Take the label of an earlier prediction, at most once, as `Signals.label` gives it. Says
        whether it could be used."""
        if self.noised and prediction.own_x is not None:
            self.noised.add(prediction.index, prediction.own_x, label)
            prediction.own_x = None
        failed = self.monitor.label(prediction.row, label)
        if failed is not None and self.task:
            self.task.learn(prediction, label, failed, self.rewinder.rereading)
            if "weights" in self.sums.summands:
                self.sums.hurry()
        return failed is not None

    def finish(self, *, expected: bool = True) -> None:
        """The input has ended. If that was `expected`, its silence is no finding."""
        self.monitor.finish(expected=expected)
        self._reporter.report(last=True)
        if self.task:
            self.task.errors.report(last=True)

    @property
    def cluster(self) -> int | None:
        return self._membership.cluster if self._membership else None

    @property
    def followed(self) -> int | None:
        """The cluster whose calls and versions the device is sent."""
        return self._membership.followed if self._membership else None

    @property
    def membership(self) -> DeviceMembership:
        """Only for a device that has a task."""
        assert self._membership
        return self._membership

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(
            data=self.spec.data,
            epoch=self.outbox.epoch,
            stream=self.stream,
            rows=self.rows,
            timeline=self.timeline.state(),
            signals=self.signals.state(),
            monitor=self.monitor.state(),
            task=self.task and self.task.state(),
            sums=self.sums.state(),
            budget=self.noised.state() if self.noised else self._budget,
        )

    # The bus

    @property
    def subscriptions(self) -> frozenset[str]:
        topics = self._topics
        wanted = [topics.spec, topics.catalog, topics.down(self.device, "+")]
        if self._membership and self._membership.follows_library:
            wanted.append(topics.library("+"))
        if self.followed is not None:
            wanted.append(topics.cluster(self.followed, "+"))
        return frozenset(wanted)

    def hello(self, rewind: m.Rewind | None = None) -> None:
        """Ask the coordinator where the device stands, unless that question is open."""
        if not self.outbox.open(m.Hello):
            hello = self.outbox.make(
                m.Hello,
                stream=self.stream,
                cluster=self.cluster,
                release=m.RELEASE,
                layout=migration.announced(self.spec),
                rewind=rewind,
                withholding=bool(self.withholding) or None,
            )
            if self._membership:
                self._membership.on_hello(hello)
            self.outbox.ask(hello)

    def drain(self) -> list[Publication]:
        """Take what is waiting to be published."""
        out, self.outbox.queue = self.outbox.queue, []
        return out

    def farewell(self) -> Publication:
        """What to publish, or have the broker publish, when the connection ends."""
        return self.outbox.publication(self.outbox.make(m.Offline))

    def connected(self, now: float) -> None:
        self.outbox.set_time(now)
        self.outbox.reconnected()
        if self._membership and self._membership.rounds:
            self._membership.rounds.reconnected()
        self.hello()
        self._next_heartbeat = self.outbox.now

    def tick(self, now: float, unconfirmed: int | None = None) -> None:
        """`unconfirmed` is how many publications the broker has yet to confirm."""
        outbox, task = self.outbox, self.task
        outbox.set_time(now)
        outbox.tick(unconfirmed)
        if task:
            task.tick(self.rows, idle=self.rows == self._rows_at_tick)
        self._rows_at_tick = self.rows
        self.monitor.tick(now)
        self.rewinder.tick(self.rows)
        self._reporter.report()
        self.sums.tick()
        if outbox.welcomed and outbox.now >= self._next_heartbeat:
            self._next_heartbeat = outbox.now + self.spec.rounds.heartbeat
            fields = task.heartbeat_fields() if task else {}
            fields |= {"failed": self.failed.counts.total() or None}
            fields |= {"fleet_normal": self._reporter.fleet_normal}
            fields |= {"verdicts": self.monitor.verdicts}
            fields |= {"numbers": self.evidence.serial or None}
            fields |= {"congested": outbox.in_flight(self._heartbeat_ticket) or None}
            fields |= {"withholding": bool(self.withholding) or None}
            beat = outbox.make(m.Heartbeat, rows=self.rows, rejected=self.rejected, **fields)
            self._heartbeat_ticket = outbox.send(beat)
            if task:
                task.membership.repair()

    def receive(self, topic: str, payload: bytes, now: float) -> None:
        self.outbox.set_time(now)
        if not payload:  # A retained message has been cleared.
            return
        undo = None
        try:
            message = self._read(topic, payload)
            undo = Undo(self._membership, self.outbox, isinstance(message, _LOAD_WEIGHTS))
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
        if isinstance(message, m.Version | m.SharedVersion) and message.layout != self._layout:
            raise BadMessage("behind", "it is a model of another spec")
        if isinstance(message, m.SharedVersion) and not message.model.fits(self.spec.data):
            raise BadMessage("invalid", "the shared model's inputs or outputs are not the spec's")
        for model in _models_in(message):
            if problem := model_problem(self.spec, model):
                raise BadMessage("invalid", problem)
        return message

    def _handle(self, message: m.Message) -> None:
        if isinstance(message, m.Reply) and message.boot != self.outbox.boot:
            return
        if isinstance(message, m.Spec) and message.spec.fleet == self.spec.fleet:
            self.published_spec = message.spec
        match message:
            case m.Assignment():
                self._on_assignment(message)
            case _ if message.epoch != self.outbox.epoch:
                self.hello()  # Only its answer can tell a new store from a stale message.
            case m.Ack():
                self.outbox.settle(message.seq)
            case m.Refusal(reason="stranger"):
                self.hello()
            case _:
                if isinstance(message, m.Refusal):
                    self._refused.add("refused", ascii(f"{message.reason}: {message.detail[:200]}"))
                if self._membership:
                    self._membership.receive(message)
        self._reporter.receive(message)
        self.evidence.receive(message)
        self.rewinder.receive(message, self.rows)
        if message.epoch == self.outbox.epoch:
            self.sums.receive(message)
            self.sums.hurry()
        if self.task and message.epoch == self.outbox.epoch:
            self.task.errors.receive(message)

    def _on_assignment(self, answer: m.Assignment) -> None:
        outbox, membership = self.outbox, self._membership
        question = outbox.question(answer.seq)
        if question is None or not (answer.epoch == outbox.epoch or isinstance(question, m.Hello)):
            return
        outbox.settle(answer.seq)
        if isinstance(question, m.Hello):
            if membership:
                membership.on_welcome(answer)
            outbox.epoch, outbox.welcomed = answer.epoch, True
            outbox.repeat_all()
        if membership:
            membership.on_assignment(answer, question)


def _models_in(message: m.Message) -> list[Model]:
    match message:
        case m.Version():
            return [message.model]
        case m.Assignment(current=current, initial=initial):
            return [model for model in (current and current.model, initial) if model]
    return []
