"""Where an application meets the core: records become samples and labels, and get answers.

Every input and the Python API end here. A record with a value for any feature is a sample: it is
answered, and then learned if it carries its label. A record with only an id and a label is a late
label, and is scored against the answer that was served for that id. Without a target, a sample is
only monitored: its answer has no prediction, and nothing waits for a label.
"""

import contextlib
import logging
import math
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from typing import Literal, TypeAlias, cast

from driftbus_agent.core.agent import Agent
from driftbus_agent.features.encoder import Encoder, range_of
from driftbus_agent.features.horizon import Due, Horizon
from driftbus_agent.formats import Columns
from driftbus_agent.formats.fields import Fields
from driftbus_agent.formats.joining import held_in
from driftbus_agent.formats.json_lines import pick
from driftbus_agent.formats.names import fold, shown
from driftbus_agent.formats.numbers import UnreadableError
from driftbus_agent.formats.options import ValueOptions
from driftbus_agent.formats.position import Position
from driftbus_agent.serving.absences import Absences
from driftbus_agent.serving.answers import Answer, answer_for
from driftbus_agent.serving.clock import wall_clock
from driftbus_agent.serving.losses import Losses
from driftbus_agent.serving.settings import LabelSettings
from driftbus_agent.serving.waiting import Served, Waiting
from driftbus_shared.errors import UserError
from driftbus_shared.messages import Drift
from driftbus_shared.sentences import finding_text
from driftbus_shared.spec import DataSpec
from driftbus_shared.tally import Tally

log = logging.getLogger(__name__)

MAX_ID = 256

Values: TypeAlias = Mapping[str, float | str | None]
Outcome: TypeAlias = Literal["learned", "duplicate", "unknown", "unusable"]


class Rejected(UserError):
    """A record that cannot be used. It takes no index."""


class SamplePipeline:
    """It outlives its core, which `take_over` replaces when the spec changes.

    `flush` is called whenever the core may have something to send. `position` is the input's to
    keep up to date, and so is `check_columns`, which raises `UserError` for a spec whose columns
    the input cannot give.
    """

    def __init__(
        self,
        agent: Agent,
        settings: LabelSettings,
        clock: Callable[[], float | None] = wall_clock,
    ) -> None:
        self.flush: Callable[[], None] = lambda: None
        self.position: Position | None = None
        self.check_columns: Callable[[DataSpec], object] = lambda data: None
        self.on_served: Callable[[Served], None] | None = None
        self.waiting = Waiting(settings.pending)
        self.handled = 0
        self.losses = Losses()
        self.late: Counter[Outcome] = Counter()
        self.agent = agent
        self._settings = settings
        self._clock = clock
        self._cluster = agent.cluster
        self._warnings = Tally(log, "not learned")
        self._unchecked: int | None = None
        """The oldest forecast that may yet get its label."""
        self.read_with(ValueOptions(), {})

    def read_with(self, options: ValueOptions, titles: Mapping[str, str]) -> None:
        """`titles` has what the input calls a column, where that is not the spec's name."""
        self._options, self._titles = options, titles
        self._read_as_specified()

    def take_over(self, agent: Agent) -> None:
        """Go on with another core. The answers that wait must have been spilled."""
        old, self.agent = self.agent, agent
        agent.rejected, agent.rewinder.rereading = old.rejected, old.rewinder.rereading
        self.handled += 1
        self._unchecked = None
        if agent.spec.data != old.spec.data:
            self._read_as_specified()

    def read(self, record: Mapping[str, object], *, strict: bool = True) -> Values:
        """The values of one record, read as those of a row in a JSON Lines file are.

        Unless `strict`, it may be a part of a sample, and need have no value that can be read.
        """
        values, lost = self.look_at(record, strict=strict)
        self.count_cells(values, lost)
        return values

    def look_at(
        self, record: Mapping[str, object], *, strict: bool = True
    ) -> tuple[Values, Mapping[str, str]]:
        """As `read`, but the lost cells are returned, for a caller who may have had them before."""
        cells = pick(record, self.columns)
        if self.absences.names:
            self.absences.see({} if isinstance(cells, str) else cells, record)
        if isinstance(cells, str):
            if not strict:
                return {}, {}
            raise Rejected(f"{cells}: {', '.join(self.columns.names)}")
        try:
            return self._fields.read(cells, whole=strict)
        except UnreadableError as error:
            raise Rejected(str(error)) from None

    def count_cells(self, values: Values, lost: Mapping[str, str], place: str = "") -> None:
        self.losses.add_cells(values, lost, place)
        for name in lost:
            self.absences.found(name)

    def encode_label(self, label: object) -> float | None:
        """Names a label that is unusable. One straight from a caller has not been read before."""
        counts, target = self.encoder.counts, self.data.target
        unknown, y = counts.unknown_labels, self.encoder.label(label)
        lost: Mapping[str, str] = {}
        if counts.unknown_labels > unknown:
            self._warnings.add("not among data.classes", f"the label {shown(label)}")
        elif y is None:
            with contextlib.suppress(UnreadableError):
                lost = self._fields.read({target: label}, whole=False)[1]
        self.count_cells({target: y}, lost)
        return y

    def take(self, values: Values, time: float | None = None) -> Answer | Outcome:
        """A sample or a late label, whichever `values` is. `time` is that of its message."""
        data = self.data
        labelled = self.id_in(values) is not None and values.get(data.target) is not None
        if labelled and data.features and all(values.get(name) is None for name in data.features):
            return self.take_label(values)
        return self.take_sample(values, time)

    def take_sample(self, values: Values, time: float | None = None) -> Answer:
        """With a horizon, the target's value is the label of an earlier sample, not of this one."""
        id_, label = self.id_in(values), None if self._horizon else values.get(self.data.target)
        answer, served = self.predict(
            values, id_, findable=id_ is not None or label is None, time=time
        )
        if served and label is not None:
            self.attach_label(served, self.encode_label(label))
            if served.key is None:
                served.prediction = None  # No other label can find it.
        return answer

    def take_label(self, values: Values) -> Outcome:
        self.require_target()
        if (id_ := self.id_in(values)) is None or self.data.target not in values:
            raise Rejected(f"a label needs the keys {self._settings.id!r} and {self.data.target!r}")
        return self.label(id_, values[self.data.target])

    def predict(
        self,
        values: Values,
        id_: str | None = None,
        key: Hashable = None,
        *,
        findable: bool = True,
        time: float | None = None,
    ) -> tuple[Answer, Served | None]:
        """The label will find this answer by `key`, which is the id unless it is given."""
        data = self.data
        if not any(name in values for name in self._sources):
            raise Rejected(f"none of the features is given: {', '.join(self._sources)}")
        if id_ is None:  # An index alone could be served twice, before and after a crash.
            id_ = f"{self.agent.outbox.boot:x}-{self.agent.rows}"
        elif len(id_) > MAX_ID:
            raise Rejected(f"the id has {len(id_)} characters; the limit is {MAX_ID}")
        self.losses.any_used = True
        if time is None:
            time = cast(float | None, values.get(data.time)) if data.time else self._clock()
        target = self.encoder.label(values.get(data.target)) if self._horizon else None
        readings = self.encoder.readings(values)
        target = math.nan if target is None else target
        held = held_in(values) if self.agent.noised else ()
        made = self.agent.observe(readings, time, target, held)
        if made is None:
            self.handled += 1
            self.flush()
            return Answer(id_, time=time), None
        key = (key or id_) if findable else None
        predicted = self.encoder.spell(made.value)
        served = Served(key, made.index, predicted, made.cluster, time, made.width, made)
        self.waiting.add(served)
        if self.on_served:
            self.on_served(served)
        self.handled += 1
        answer = answer_for(id_, predicted, made, self.agent)
        if self._horizon:
            self._label_forecasts(self._horizon, served, self.agent.signals.newest[-1])
        self.flush()
        return answer, served

    def label(self, id_: str, label: object) -> Outcome:
        self.require_target()
        outcome: Outcome
        if served := self.waiting.newest(id_):
            outcome = self.attach_label(served, self.encode_label(label))
        else:
            outcome = "duplicate" if self.waiting.knows(id_) else "unknown"
        self.late[outcome] += 1
        self.losses.any_used = True
        self.handled += 1
        if outcome == "unknown" and self.late[outcome].bit_count() == 1:
            log.warning(
                "a label's id %.80r is not among the last %d answers (%d so far)",
                *(id_, self._settings.pending + self._settings.stored, self.late[outcome]),
            )
        return outcome

    def attach_label(self, served: Served, y: float | None) -> Outcome:
        """`y` is as the encoder gives it."""
        if served.prediction is None:
            return "duplicate"
        if y is None:
            return "unusable"
        if self.absences.names:
            self.absences.found(self.data.target)
        if self.data.kinds:
            y = self.agent.signals.label(served.index, served.time, y)
        if math.isnan(y) and not self._horizon:  # A counter's next rate will start from it.
            self.waiting.settle(served)
            self.handled += 1
        return self._learn(served, y)

    def _learn(self, served: Served, y: float) -> Outcome:
        """`y` is as it is used, or NaN."""
        if served.prediction is None or math.isnan(y):
            return "unusable"
        if not self.agent.learn(served.prediction, y):
            low, high = range_of(self.data, self.data.target)
            why = "its sample has no reading" if low <= y <= high else "it is out of range"
            self._warnings.add(why, f"the label of sample {served.index}")
            if self.agent.noised:  # It is in the noised sum even so, and must not enter twice.
                self.waiting.settle(served)
                self.handled += 1
            return "unusable"
        served.label = self.encoder.spell(y)
        self.waiting.settle(served)
        if served.recalled and self.on_served:
            self.on_served(served)
        self.handled += 1
        self.announce()
        self.flush()
        return "learned"

    def require_target(self) -> None:
        if not self.data.target:
            raise Rejected("the fleet has no data.target: it only monitors, and takes no labels")

    def reject(self, problem: str) -> None:
        self.agent.rejected += 1
        self.handled += 1
        self.losses.add_record(problem)

    def id_in(self, values: Values) -> str | None:
        found = values.get(self._settings.id) if self._has_ids else None
        return None if found is None else str(found)

    def announce(self) -> None:
        """Log a change of cluster, whether a sample or a message caused it."""
        agent, old = self.agent, self._cluster
        if (new := agent.cluster) == old:
            return
        self._cluster = new
        if new is not None:
            log.info("joined cluster %d at sample %d", new, agent.rows)
        elif alarms := [m for m in agent.outbox.open(Drift) if isinstance(m, Drift)]:
            alarm = alarms[-1]
            log.info(
                "drift at sample %d (%s): left cluster %s", alarm.index, alarm.reason.test, old
            )
        else:
            log.info("left cluster %s at sample %d", old, agent.rows)

    def status(self) -> dict[str, object]:
        monitor = self.agent.monitor
        why = {"withholding": self.agent.withholding} if self.agent.withholding else {}
        return self.counts() | {
            **why,
            "findings": [finding_text(finding) for finding in monitor.journal.open.values()],
            "unjudged": monitor.unjudged(),
            "alone": monitor.alone,
        }

    def counts(self) -> dict[str, object]:
        """`rows` counts on across restarts. The other counts start with this run."""
        agent, counts = self.agent, self.encoder.counts
        base = agent.membership.base if agent.task else None
        return {
            "fleet": agent.spec.fleet,
            "device": agent.device,
            "cluster": base and base.cluster,
            "version": base and base.version,
            "rows": agent.rows,
            "rejected": agent.rejected,
            "unreadable_cells": self.losses.cells.counts.total(),
            "imputed": counts.imputed,
            "out_of_order": agent.timeline.out_of_order,
            "unusable_labels": counts.unknown_labels + counts.out_of_range_labels,
            "duplicate_labels": self.late["duplicate"],
            "unmatched_labels": self.late["unknown"],
        }

    def _label_forecasts(self, horizon: Horizon, newest: Served, target: float) -> None:
        """The newest sample's target is the label of each forecast whose time has now come."""
        index = self.waiting.oldest or 0 if self._unchecked is None else self._unchecked
        step = self.agent.timeline.usual_step
        while index < newest.index:
            if (served := self.waiting.at(index)) and served.prediction:
                due = horizon.due(newest.index - index, served.time, newest.time, step)
                if due is Due.NOT_YET:
                    break
                if due is Due.NOW:
                    self._learn(served, target)
                else:
                    self._warnings.add("no row came when it was due", f"forecast {index}")
            elif served is None and self._unchecked is not None:
                self._warnings.add("data.horizon outlasts labels.stored", f"forecast {index}")
            index += 1
        self._unchecked = index

    def _read_as_specified(self) -> None:
        self.data = data = self.agent.spec.data
        self._sources = data.sources
        self._horizon = Horizon(data.horizon) if data.horizon else None
        self._has_ids = fold(self._settings.id) not in map(fold, (*data.columns, data.time or ""))
        ids = [self._settings.id] if self._has_ids else []
        self.columns = columns = Columns.of(data, *ids, need_target=False).renamed(self._titles)
        for name in self._titles.keys() - {*columns.titles}:
            log.warning("input.columns: the spec has no column %r", name)
        spared = {*data.optional, *self.agent.signals.held}
        needed = [name for name in data.columns if name not in spared]
        self.absences = Absences(columns, needed)
        self.encoder = Encoder(data)
        self.encoder.on_new_value = lambda *new: self.agent.monitor.note_new_value(*new)
        self._fields = Fields(columns, self._options)
