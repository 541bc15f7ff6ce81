"""Predicting a target from the rows that the monitor has judged, and learning from its labels."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from driftbus_agent import policies
from driftbus_agent.core.checkpoint import TaskState
from driftbus_agent.core.error_reporter import ErrorReporter, ErrorState
from driftbus_agent.core.interval import Interval
from driftbus_agent.core.membership import DeviceMembership
from driftbus_agent.core.outbox import Outbox
from driftbus_agent.core.scaling_summand import ScalingSummand
from driftbus_agent.features.model_input import InputBuilder
from driftbus_agent.features.timeline import Step
from driftbus_agent.learning.learners import Backend
from driftbus_agent.learning.samples import Sample
from driftbus_agent.monitor.monitor import Row
from driftbus_agent.policies import Membership, Policy
from driftbus_shared import angles
from driftbus_shared import messages as m
from driftbus_shared.masks import Random
from driftbus_shared.model import Array
from driftbus_shared.outputs import answer
from driftbus_shared.spec import FleetSpec


@dataclass(slots=True)
class Prediction:
    """The task's answer for `row`. Hand it back with the label.

    `value` is in the terms of `Sample.y`, and `output` is as the learners give it. In regression,
    `width` reaches to either end of its interval. `memo` is the policy's own note on how it got
    there, and `labels` is how many the device had learned by then. `last_label` is that of the
    newest row among them. It is `uninformed` if no label, here or elsewhere, stands behind it.
    Under a privacy budget, `own_x` has the inputs that this row alone gives, until it is counted.
    """

    row: Row
    x: Array
    value: float
    output: Array
    width: float | None
    cluster: int | None
    version: int | None
    adapting: bool
    memo: object
    labels: int
    last_label: float | None = None
    uninformed: bool = False
    own_x: Array | None = None

    @property
    def index(self) -> int:
        return self.row.when.row


class Task:
    """`hello` has the agent ask the coordinator where it stands. `rows` have come before."""

    def __init__(
        self,
        spec: FleetSpec,
        backend: Backend,
        outbox: Outbox,
        hello: Callable[[], None],
        *,
        seed: int,
        rows: int,
        state: TaskState | None,
        policy: Callable[[Membership], Policy] | None,
        random: Random,
    ) -> None:
        self._spec, self._task, self._outbox = spec, spec.data.task, outbox
        self._layout = spec.data.layout
        rng = np.random.default_rng(seed)
        self.membership = DeviceMembership(spec, backend, outbox, hello, rng)
        if state:
            self.membership.resume(state)
            outbox.exit.recent.resume(state.block)
        saved = state.statistics if state else ()
        self.statistics = ScalingSummand(self.membership, outbox, random, saved)
        errors = state.errors if state else ErrorState()
        self.errors = ErrorReporter(outbox, spec.rounds.heartbeat, errors)
        self._last_label = state.last_label if state else None
        self._last_labelled = state.last_labelled if state else -1
        self._policy = own = (policy or policies.load_policy(spec))(self.membership)
        self._adapt = own.adapt if isinstance(own, policies.Adapting) else None
        self._reconsider = own.reconsider if isinstance(own, policies.Reconsidering) else None
        self._policy_state = own.state if isinstance(own, policies.Remembering) else dict
        if state and isinstance(own, policies.Remembering):
            own.resume(state.personal)
        self._inputs = InputBuilder(spec.data, self._usual_inputs, state.inputs if state else None)
        regression = spec.data.task == "regression"
        self._interval = Interval(state.interval if state else None) if regression else None
        self._circular = spec.data.circular
        self._minus = angles.subtraction(self._circular)
        self._shares = spec.has_clusters
        self._labels = self._labels_at_start = state.labels if state else 0
        self._first_row: int | None = rows
        """This run's, until every input has had a reading."""

    def predict(self, row: Row, values: list[float], step: Step) -> Prediction:
        """`values` are the row's readings, with the monitor's stand-ins for failed sensors."""
        membership = self.membership
        x = self._inputs.build(values, row.when.time, step)
        output, memo = self._policy.predict(x)
        unsound = self._inputs_of(row.failed) if row.failed else ()
        if self._first_row is not None:
            unread = self._inputs.unread()
            membership.unread |= dict.fromkeys(unread, range(self._first_row, row.when.row + 1))
            self._first_row, unsound = self._first_row if unread else None, (*unread, *unsound)
        if not row.blank:
            self.statistics.add_row(x, unsound)
        cluster = version = width = None
        adapting, rounds, labels = self._shares, membership.rounds, self._labels
        if served := rounds.base if rounds else membership.borrowed:
            cluster, version = served.cluster, served.version
            adapting = not rounds and labels > self._labels_at_start
        if interval := self._interval:
            held = None if interval.calibrated else membership.cache.models.get(cluster or 0)
            width = interval.width(held.loss if held else None)
            if width and self._circular:
                width = min(width, 180.0)
        value, last = answer(self._task, output), self._last_label
        blind = not (labels or membership.informed)
        return Prediction(
            row, x, value, output, width, cluster, version, adapting, memo, labels, last, blind
        )

    def learn(self, made: Prediction, y: float, failed: Collection[str], rereading: bool) -> None:
        """`failed` names the columns whose sensors had failed. If the target is one, the label is
        for this device alone: a policy that shares gets it only through its `adapt`.
        While `rereading`, an earlier run may have had this label."""
        y = angles.wrapped(y) if self._circular else y
        miss = abs(self._minus(made.value, y)) if self._interval else made.value != y
        if self._interval:
            delay = self._labels - made.labels
            self._interval.learn(miss, made.width, delay if delay > 0 else 0)
        self._labels += 1
        if block := self._outbox.exit.recent.add(miss, y, made.last_label):
            self.errors.add(block, rereading=rereading)
        if (index := made.row.when.row) > self._last_labelled:
            self._last_label, self._last_labelled = float(y), index
        sample = Sample(index, made.x, y, self._inputs_of(failed) if failed else ())
        if failed and self._spec.data.target in failed and self._shares:
            if self._adapt:
                self._adapt(sample, made.memo)
            return
        self.statistics.add_label(y)
        self._policy.learn(sample, made.memo)
        if rounds := self.membership.rounds:
            rounds.labelled = self._outbox.now

    def tick(self, rows: int, *, idle: bool) -> None:
        """It is `idle` if no row has come since the last tick."""
        membership = self.membership
        membership.tick()
        self.errors.report()
        undecided = membership.cluster is None and not membership.waiting
        if idle and undecided and self._labels > self._labels_at_start and self._reconsider:
            self._reconsider(rows - 1)

    def heartbeat_fields(self) -> dict[str, Any]:
        membership = self.membership
        rounds = membership.rounds
        base = rounds and rounds.base
        borrowed = None if base else membership.borrowed
        return {
            "cluster": base and base.cluster,
            "version": base and base.version,
            "catalog": membership.cache.serial,
            "loss": self._outbox.exit.recent.mean,
            "offered": rounds and rounds.offered,
            "uncounted": rounds and rounds.uncounted,
            "borrowed": borrowed and borrowed.cluster,
        }

    def state(self) -> TaskState:
        membership, cache = self.membership, self.membership.cache
        return TaskState(
            activation=self._spec.model.activation,
            cluster=membership.cluster,
            live=membership.live.learner.model(),
            has_initial=membership.has_initial,
            catalog=m.Catalog(
                epoch=self._outbox.epoch,
                serial=cache.serial,
                clusters=cache.clusters,
                names=tuple(membership.names.items()),
                shared=tuple(cache.shared_serials.items()),
            ),
            library=tuple(cache.every.values()),
            shared=tuple(cache.shared.values()),
            samples=membership.labels.state(),
            personal=self._policy_state(),
            statistics=self.statistics.state(),
            inputs=self._inputs.state(),
            interval=self._interval and self._interval.state(),
            labels=self._labels,
            last_label=self._last_label,
            last_labelled=self._last_labelled,
            block=self._outbox.exit.recent.state(),
            errors=self.errors.state(),
        )

    def _inputs_of(self, columns: Collection[str]) -> tuple[int, ...]:
        return tuple(at for at, one in enumerate(self._layout) if one.column in columns)

    def _usual_inputs(self) -> Sequence[float]:
        membership = self.membership
        shared = membership.base or next(iter(membership.cache.models.values()), None)
        return (shared.model if shared else membership.live).scaling.mean
