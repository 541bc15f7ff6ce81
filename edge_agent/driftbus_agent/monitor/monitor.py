"""Watching one device's columns, under any policy, and keeping faulty readings from its model.

Each reading passes its column's `Sensor` at once. Those that pass are judged against each other in
blocks: the inputs among themselves, which needs no labels, and with the target once it is known.
While labels come with their rows, the second sees all that the first does, and speaks for both.
"""

import copy
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from driftbus_agent.features.encoder import range_of
from driftbus_agent.monitor.deviation import Change, Deviation, DeviationState
from driftbus_agent.monitor.journal import Journal, When
from driftbus_agent.monitor.sensor import Sensor, SensorState
from driftbus_agent.monitor.silence import Silence, SilenceState
from driftbus_agent.monitor.statistics import PERIOD
from driftbus_agent.monitor.watch import Watch
from driftbus_shared.findings import MAX_FINDINGS, MAX_WIDTH, Finding, Symptom
from driftbus_shared.privacy import coarse
from driftbus_shared.spec import FleetSpec


class Sensitivity(NamedTuple):
    """How many times what is usual makes a finding, of a `deviation` and of a `spell`."""

    deviation: float
    spell: float


SENSITIVITIES = {
    "low": Sensitivity(2.0, 4.0),
    "normal": Sensitivity(1.5, 3.0),
    "high": Sensitivity(1.2, 2.0),
}

_UNLABELLED = 32
"""Rows without a label that are never a finding."""
_AGAINST = 0.5
"""An expectation this many standard deviations from a value speaks against it."""
_LONGEST_GAP = 365 * 86_400.0
"""Seconds. If two timestamps in a row are further apart, one of them is taken to be wrong."""


@dataclass(slots=True)
class MonitorState:
    """The monitor's part of a checkpoint. `watches` fit only a spec with the same `columns`."""

    columns: tuple[str, ...] = ()
    clock: float = 0.0
    findings: list[Finding] = field(default_factory=list)
    sensors: dict[str, SensorState] = field(default_factory=dict)
    watches: list[DeviationState] = field(default_factory=list)
    input: SilenceState = field(default_factory=SilenceState)
    labels: SilenceState = field(default_factory=SilenceState)


class Row(NamedTuple):
    """A sample's `readings`, with NaN for the faulty, and the columns whose sensors have failed.

    One that is `blank` came with no reading at all.
    """

    when: When
    readings: list[float]
    failed: tuple[str, ...]
    blank: bool


class Monitor:
    def __init__(self, spec: FleetSpec, state: MonitorState | None = None, rows: int = 0) -> None:
        data, sensitivity = spec.data, SENSITIVITIES[spec.health.sensitivity]
        self._state = state = copy.deepcopy(state) or MonitorState()
        if state.input.last and (unseen := rows - 1 - state.input.last.row) > 0:
            # The count goes on beyond samples that came after the checkpoint. They are no silence.
            for silence in (state.input, state.labels):
                silence.last = silence.last and silence.last._replace(row=silence.last.row + unseen)
        self.journal = journal = Journal(state.findings)
        self._columns = columns = data.columns
        self._sensors = [
            Sensor(
                name,
                range_of(data, name),
                journal,
                state.sensors.setdefault(name, SensorState()),
                sensitivity.spell,
                needed=name in data.features and name not in data.optional,
                numeric=not data.words(name),
            )
            for name in columns
        ]
        self._sources = self._sensors[: len(data.sources)]
        self._label_range = range_of(data, data.target)
        self._forecasts = data.horizon is not None
        self._regression = data.task == "regression"
        numbers = [at for at, name in enumerate(data.sources) if not data.words(name)]
        groups = [numbers[at : at + MAX_WIDTH] for at in range(0, len(numbers), MAX_WIDTH)]
        inputs = len(groups)
        if data.target and not self._forecasts:
            groups.append([*numbers[: (MAX_WIDTH - 1) * self._regression], len(data.features)])
        if state.columns != columns or [len(w.moments.mean) for w in state.watches] != [
            len(group) for group in groups
        ]:
            state.columns, state.watches = columns, [DeviationState.empty(len(g)) for g in groups]
        self.watches = [
            Watch(group, saved, sensitivity.deviation, at >= inputs and len(group) > 1)
            for at, (group, saved) in enumerate(zip(groups, state.watches, strict=True))
        ]
        self._inputs = self.watches[:inputs]
        self._labelled = self.watches[-1] if len(groups) > inputs else None
        self._covers = bool(self._labelled and self._regression and 0 < len(numbers) < MAX_WIDTH)
        self._prompt = 0
        """How many rows on end have had their label before the next row."""
        self._patience = spec.rounds.heartbeat / 2
        self._input = Silence(
            Symptom("input_stopped"), journal, state.input, sensitivity.spell, spec.rounds.heartbeat
        )
        self._labels = Silence(
            Symptom("labels_stopped", data.target),
            journal,
            state.labels,
            sensitivity.spell,
            _UNLABELLED,
        )
        self.data_clock: Callable[[], float | None] = lambda: None
        """The present in data time, where that runs at another pace than the device's clock."""
        self._ticked: float | None = None
        self._when = self._present = state.input.last or When(rows, None, state.clock)
        self._finished = False
        self.adopt([])

    @property
    def clock(self) -> float:
        """Seconds for which the monitor has run, over all restarts."""
        return self._state.clock

    def observe(self, index: int, readings: list[float], time: float | None) -> Row:
        """Take a sample's readings, one for each of `data.sources`."""
        for watch in self.watches:
            if not watch.room:
                self._judge()
        self._when = self._present = when = When(index, time, self._state.clock)
        self._input.arrive(self._silent_for(when), when)
        self._finished = False
        labelled = self._labels.state.last
        if labelled is None or labelled.row != index - 1:
            self._prompt = 0
            if self._labels.symptom.column:
                self._labels.wait(index - labelled.row if labelled else 0, when)
        good, failed = readings, list[str]()
        for at, (sensor, value) in enumerate(zip(self._sources, readings, strict=True)):
            if not sensor.passes(value) and not self._read(at, readings):
                good = [*good[:at], math.nan, *good[at + 1 :]]
                failed += [sensor.name] if sensor.fault else []
        for watch in self._inputs:
            watch.add(good, when, when)
        return Row(when, good, tuple(failed), all(map(math.isnan, readings)))

    def stand_ins(self, row: Row) -> list[float]:
        """The readings to predict from. A sensor with a fault is replaced by what is expected."""
        if not row.failed:
            return row.readings
        readings = list(row.readings)
        for watch in self._inputs:
            for at in watch.positions:
                if self._sensors[at].fault:
                    readings[at] = watch.expect(at, row.readings)
        return readings

    def label(self, row: Row, label: float, predicted: float) -> tuple[str, ...] | None:
        """The one filter of labels. Gives the columns that had failed, the target among them, or
        None if the label is out of range or its row has no reading, and so can teach nothing."""
        failed = self._judge_label(row, label, predicted)
        low, high = self._label_range
        return failed if low <= label <= high and not row.blank else None

    def _judge_label(self, row: Row, label: float, predicted: float) -> tuple[str, ...]:
        now, last, sensor = self._when, self._labels.state.last, self._sensors[-1]
        self._labels.arrive(now.row - (last.row if last else 0), now)
        if self._labelled is None:
            return (*row.failed, sensor.name) if sensor.fault else row.failed
        self._prompt += row.when is now
        readings = [*row.readings, label]
        sound = sensor.passes(label) or self._read(len(row.readings), readings)
        if not self._regression:
            readings[-1] = float(label != predicted)
        elif not sound:
            readings[-1] = math.nan
        if not self._labelled.room:
            self._judge()
        self._labelled.add(readings, row.when, now)
        return row.failed if sound else (*row.failed, sensor.name)

    def tick(self, now: float) -> None:
        """`now` is any steady clock's seconds."""
        state, last, time = self._state, self._when, self.data_clock()
        state.clock += max(now - self._ticked, 0.0) if self._ticked is not None else 0.0
        self._ticked = now
        if any(state.clock - watch.waiting_since >= self._patience for watch in self.watches):
            self._judge(every=True)
        if not self._finished:
            if time is None and last.time is not None:
                time = last.time + state.clock - last.clock
            self._present = When(last.row + 1, time, state.clock)
            self._input.wait(self._silent_for(self._present), self._present)

    def finish(self, *, expected: bool = True) -> None:
        """The input has ended. If that was `expected`, the silence that follows is no finding."""
        self._finished = expected
        self._judge(every=True)

    def state(self) -> MonitorState:
        self._state.findings = self.journal.findings
        return copy.deepcopy(self._state)

    # What the fleet asks and tells

    def signs(self) -> list[Symptom]:
        """What shows at present, on less evidence than a finding needs."""
        self._judge(every=True)
        signs = [sign for sensor in self._sensors for sign in sensor.signs()]
        if 2 * self._input.share(self._silent_for(self._present)) > 1 and not self._finished:
            signs.append(self._input.symptom)
        if (last := self._labels.state.last) and 2 * self._labels.share(
            self._when.row - last.row
        ) > 1:
            signs.append(self._labels.symptom)
        for watch in filter(self._speaks, self.watches):
            for column, trend in watch.deviations.signs():
                signs.append(Symptom("deviates", self._columns[watch.positions[column]], trend))
        return list(dict.fromkeys(signs))[:MAX_FINDINGS]

    def adopt(self, findings: list[Finding]) -> None:
        """Take up findings from before a restart. Each closes when it is seen to be over."""
        self.journal.adopt(findings)
        for sensor in self._sensors:
            sensor.recall(self._when)
        for symptom in list(self.journal.open):
            if symptom.kind != "input_stopped" and symptom.column not in self._columns:
                self.journal.end(symptom, self._when)
            elif symptom.kind == "deviates" and symptom.column and symptom.trend:
                position = self._columns.index(symptom.column)
                watches = [watch for watch in self.watches if position in watch.positions]
                if not watches:
                    self.journal.end(symptom, self._when)
                elif not any(self._follows(watch, position) for watch in watches):
                    watches[-1].deviations.follow(
                        watches[-1].positions.index(position), symptom.trend
                    )

    # Inside

    def _silent_for(self, now: When) -> float:
        """By the data's clock or the device's, whichever says longer."""
        if (last := self._input.state.last) is None:
            return 0.0
        passed = now.clock - last.clock
        stamped = 0.0 if now.time is None or last.time is None else now.time - last.time
        return passed if stamped > _LONGEST_GAP else max(stamped, passed)

    def _read(self, position: int, readings: list[float]) -> bool:
        should_move = functools.partial(self._should_move, position, readings)
        return self._sensors[position].read(readings[position], self._when, should_move)

    def _should_move(self, position: int, readings: list[float], end: bool) -> bool:
        rows = self._input.state.arrivals
        for at, sensor in enumerate(self._sources):
            if at != position and sensor.rests(readings[at], rows):
                return False
        if not end:
            return True
        watch = next(watch for watch in self.watches if position in watch.positions)
        away = abs(watch.expect(position, readings) - readings[position])
        return away > _AGAINST * watch.spread(position)

    def _speaks(self, watch: Watch) -> bool:
        labelled = self._labelled
        if watch is labelled or labelled is None or labelled.deviations.lacks_target:
            return True
        return not (self._covers and self._prompt >= _UNLABELLED)

    def _follows(self, watch: Watch, position: int) -> bool:
        courses = watch.deviations.state.courses
        return any(watch.positions[at] == position and c.told for at, c in courses.items())

    def _judge(self, *, every: bool = False) -> None:
        for watch in reversed(self.watches):
            if every or not watch.room:
                speaks = self._speaks(watch)
                for change in watch.judge() if speaks else watch.defer():
                    self._note(watch, change, speaks)
                if speaks:
                    watch.deviations.forget_untold()
        if self._labelled and self._inputs and self._labels.symptom in self.journal.open:
            self._hand_over(self._labelled, self._inputs[0])

    def _hand_over(self, labelled: Watch, inputs: Watch) -> None:
        """Without labels, only the inputs can show that a deviation of one of them is over."""
        courses = labelled.deviations.state.courses
        for column in [column for column in courses if column < len(labelled.positions) - 1]:
            inputs.deviations.state.courses[column] = courses.pop(column)

    def _note(self, watch: Watch, change: Change, speaks: bool) -> None:
        position, course = watch.positions[change.column], change.course
        symptom = Symptom("deviates", self._columns[position], course.trend)
        if (deviation := change.deviation) is None:
            if course.told:
                self.journal.end(symptom, change.when)
            return
        others = [other for other in self.watches if other is not watch]
        if not speaks or any(o.deviations.telling or self._follows(o, position) for o in others):
            return
        rows = deviation.since.row - PERIOD, change.when.row
        if any(self._sensors[at].froze(*rows, blamed=at == position) for at in watch.positions):
            return
        course.told = True
        sizes = _sizes(deviation) if self._regression or watch is not self._labelled else {}
        rival = None if deviation.rival is None else self._columns[watch.positions[deviation.rival]]
        self.journal.begin(symptom, deviation.since, change.when, rival=rival, **sizes)


def _sizes(deviation: Deviation) -> dict[str, float | None]:
    percent = deviation.share and coarse(100 * deviation.share)
    return {"size": coarse(deviation.size), "percent": percent}
