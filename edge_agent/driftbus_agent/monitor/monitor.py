"""Judging every column of one device against what it and its fleet know to be normal.

Rows are gathered into blocks, which each `Group` of columns judges. The target is a column like any
other: its label joins its row, or if that has been judged, comes with a copy of the row.
"""

import copy
import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from driftbus_agent.features.encoder import range_of
from driftbus_agent.monitor import parameters as p
from driftbus_agent.monitor.evidence import Evidence
from driftbus_agent.monitor.group import Block, ColumnState, Group
from driftbus_agent.monitor.journal import Journal, When
from driftbus_agent.monitor.learning import Learned
from driftbus_agent.monitor.replacements import Replacement
from driftbus_agent.monitor.silence import STOPPED, Silence, SilenceState
from driftbus_shared.durations import parse_duration
from driftbus_shared.findings import (
    LONGEST_VALUE,
    MAX_FINDINGS,
    MAX_NORMALS,
    Finding,
    Normal,
    Symptom,
    Unjudged,
    column_slices,
)
from driftbus_shared.masked_sums import Samples
from driftbus_shared.messages import FleetNormal, VerdictList
from driftbus_shared.normal_sum import normal_name
from driftbus_shared.spec import FleetSpec, HealthSpec
from driftbus_shared.verdicts import Verdict


@dataclass(slots=True)
class MonitorState:
    """The monitor's part of a checkpoint. It is keyed by names, so it fits any later spec.

    `offered` is the epoch of the coordinator that last summed the device's normal, and its rows.
    A `late` label enters its row a second time, so fewer different `samples` have been learned.
    """

    clock: float = 0.0
    findings: list[Finding] = field(default_factory=list)
    notes: list[Finding] = field(default_factory=list)
    excused: list[Finding] = field(default_factory=list)
    verdicts: VerdictList | None = None
    replaced: list[Replacement] = field(default_factory=list)
    columns: dict[str, ColumnState] = field(default_factory=dict)
    learned: list[Learned] = field(default_factory=list)
    fleet: FleetNormal | None = None
    offered: tuple[int, int] = (0, 0)
    late: int = 0
    samples: int = 0
    input: SilenceState = field(default_factory=SilenceState)


class Row(NamedTuple):
    """A sample's `readings`, with NaN in the columns whose sensors have `failed`. A counter
    whose rate is unknown is among those.

    One that is `blank` came with no reading at all.
    """

    when: When
    readings: list[float]
    failed: tuple[str, ...]
    blank: bool


class _Place(NamedTuple):
    """Where a column is in a row, and where `inside` its group."""

    at: int
    group: Group
    inside: int


class Monitor:
    def __init__(self, spec: FleetSpec, state: MonitorState | None = None, rows: int = 0) -> None:
        self._data = data = spec.data
        self._state = state = copy.deepcopy(state) or MonitorState()
        self.journal = Journal(state.findings, state.notes, state.excused)
        self.journal.on_open = lambda finding: self._group_of(finding.symptom).record(finding)
        self._columns = columns = data.columns
        self._unlabelled = [math.nan] * (len(columns) - len(data.sources))
        """What a row has in the target's place until its label comes."""
        self._label_range = range_of(data, data.target)
        kinds = {name: normal_name(data, name) for name in data.kinds}
        changed = {name for name, one in state.columns.items() if one.kind != kinds.get(name)}
        if changed or state.columns.keys() != set(columns):
            state.offered = 0, 0
        kept = {name: one for name, one in state.columns.items() if name not in changed}
        state.columns = {n: kept.get(n) or ColumnState(kind=kinds.get(n)) for n in columns}
        for one in state.replaced:
            if one.column in changed:
                one.done, one.shift, one.gain = True, 0.0, 1.0
        self._settings = [
            at for at, name in enumerate(data.sources) if data.kinds.get(name) == "setting"
        ]
        self._groups = [
            (
                Group(
                    spec,
                    {n: state.columns[n] for n in columns[at]},
                    state.learned,
                    self.journal,
                    state.replaced,
                ),
                at,
            )
            for at in column_slices(len(columns))
        ]
        self._places = {
            name: _Place(at.start + inside, group, inside)
            for group, at in self._groups
            for inside, name in enumerate(group.columns)
        }
        self._evidence = [group.recorder.changed for group, _ in self._groups]
        if not self._groups[0][0].learning.rows:
            state.late = state.samples = 0
        self._confirm = parse_duration(spec.health.confirm)
        factor = p.SENSITIVITIES[spec.health.sensitivity].length
        asks = lambda: self._confirm_rows, self._rests
        self._silence = Silence(self.journal, state.input, factor, spec.rounds.heartbeat, *asks)
        self._patience = spec.rounds.heartbeat / 2
        self.data_clock: Callable[[], float | None] = lambda: None
        """The present in data time, where that runs at another pace than the device's clock."""
        self._ticked: float | None = None
        self._when = self._present = state.input.last or When(rows, None, state.clock)
        self._finished = False
        self._whens: list[When] = []
        self._rows: list[list[float]] = []
        self._late: list[int] = []
        self._after_gap: list[int] = []
        self._unknown: list[tuple[int, int]] = []
        self._newest = [state.columns[name].last or 0.0 for name in data.sources]
        self._faults: list[tuple[_Place, str]] = []
        self._progress: dict[str, Unjudged] | None = None
        for symptom in [one for one in self.journal.lasting if one.column in changed]:
            self.journal.end(symptom, self._when)
        if state.fleet:
            self.take_fleet_normal(state.fleet)
        if state.verdicts:
            self.take_verdicts(state.verdicts)
        self.adopt([])

    @property
    def clock(self) -> float:
        """Seconds for which the monitor has run, over all restarts."""
        return self._state.clock

    def observe(
        self,
        index: int,
        readings: list[float],
        time: float | None,
        gap: bool = False,
        unknown: Collection[int] = (),
    ) -> Row:
        """Take a sample's readings, one for each of `data.sources`. It may follow a `gap`.
        `unknown` are the places of the counters that were read, and gave no rate."""
        if len(self._rows) >= self._room:
            self._judge()
        self._when = self._present = when = When(index, time, self._state.clock)
        self._silence.take(when)
        if gap or (self._settings and self._changes_a_setting(readings)):
            self._after_gap.append(len(self._rows))
        if unknown:
            self._unknown += [(len(self._rows), at) for at in unknown]
        self._finished, self._newest = False, readings
        self._whens.append(when)
        self._rows.append([*readings, *self._unlabelled])
        blank = readings[0] != readings[0] and not unknown and all(map(math.isnan, readings))
        if not (self._faults or unknown):
            return Row(when, readings, (), blank)
        failed, sound = [*self._failed(readings), *unknown], list(readings)
        for at in failed:
            sound[at] = math.nan
        return Row(when, sound, tuple({self._columns[at]: None for at in failed}), blank)

    def stand_ins(self, row: Row) -> list[float]:
        """The readings to predict from. A sensor with a fault is replaced by what is expected."""
        values = [*row.readings, *self._unlabelled]
        failed = [self._places[name] for name in row.failed]
        groups = {place.group for place in failed}
        expected = {
            group: group.expected(values[at]) for group, at in self._groups if group in groups
        }
        for at, group, inside in failed:
            values[at] = expected[group][inside]
        return values[: len(row.readings)]

    def label(self, row: Row, label: float) -> tuple[str, ...] | None:
        """The one filter of labels. Gives the columns that had failed, the target among them, or
        None if the label is out of range or its row has no reading, and so can teach nothing."""
        if self._unlabelled and self._whens and row.when is self._whens[-1]:
            self._rows[-1][-1] = label
        elif self._unlabelled:
            if len(self._rows) >= self._room:
                self._judge()
            self._late.append(len(self._rows))
            self._whens.append(self._when._replace())
            self._rows.append([*row.readings, label])
        low, high = self._label_range
        if row.blank or not low <= label <= high:
            return None
        if self._faults and (target := self._data.target):
            last = len(self._columns) - 1
            if last in self._failed([*row.readings[:last], label]):
                return (*row.failed, target)
        return row.failed

    def note_new_value(self, column: str, value: str) -> None:
        """The coming row has a category that the spec does not list."""
        words, value = self._state.columns[column].words, value[:LONGEST_VALUE]
        if value not in words and len(words) < len(self._data.words(column)) + MAX_FINDINGS:
            words[value], now = 0, self._when._replace(row=self._when.row + 1)
            self.journal.note(Symptom("deviates", column, "new"), now, now, value=value)

    def tick(self, now: float) -> None:
        """`now` is any steady clock's seconds."""
        state, last, time = self._state, self._when, self.data_clock()
        state.clock += max(now - self._ticked, 0.0) if self._ticked is not None else 0.0
        self._ticked = now
        if self._whens and state.clock - self._whens[0].clock >= self._patience:
            self._judge()
        if time is None and last.time is not None:
            time = last.time + state.clock - last.clock
        self._present = When(last.row + 1, time, state.clock)
        if not self._finished:
            self._silence.wait(self._present)

    def finish(self, *, expected: bool = True) -> None:
        """The input has ended. If that was `expected`, the silence that follows is no finding."""
        self._finished = expected
        self._silence.settle()
        self._judge()
        for group, _ in self._groups:
            group.recorder.complete()

    def take_evidence(self, *, last: bool = False) -> list[Evidence]:
        """That of each finding since the last call: once when it opens, and again when complete.
        At the `last` call, all counts as complete."""
        for group, _ in self._groups if last else ():
            group.recorder.complete()
        if not any(queues := self._evidence):
            return []
        return [queue.popleft() for queue in queues for _ in range(len(queue))]

    def unjudged(self) -> dict[str, Unjudged]:
        return dict(pair for group, _ in self._groups[::-1] for pair in group.unjudged())

    def state(self) -> MonitorState:
        state = self._state
        state.findings, state.notes = self.journal.findings, self.journal.notes
        state.excused = list(self.journal.excused.values())
        state.learned = [group.state() for group, _ in self._groups]
        return copy.deepcopy(state)

    # What the fleet asks and knows

    @property
    def alone(self) -> bool:
        """Whether it judges by its own past alone."""
        return self._state.fleet is None

    @property
    def fleet_normal(self) -> int:
        """The serial of the one that it holds, or 0."""
        return self._state.fleet.serial if self._state.fleet else 0

    @property
    def idle(self) -> bool:
        """Whether its input has ended, or has been silent for longer than its usual step."""
        return self._finished or self._silence.gap(self._present) > max(
            self._patience, p.PERIOD * self._silence.state.step
        )

    def take_fleet_normal(self, normal: FleetNormal) -> None:
        self._state.fleet = normal
        for group, _ in self._groups:
            group.learning.take_fleet(normal.normals)
        self._note_progress()

    @property
    def verdicts(self) -> int:
        """The serial of those that it holds, or 0."""
        return self._state.verdicts.serial if self._state.verdicts else 0

    def take_verdicts(self, message: VerdictList) -> None:
        """Each takes effect once, however often or late it comes."""
        state, verdicts = self._state, message.verdicts
        if (held := state.verdicts) and held.epoch == message.epoch and held.order > message.order:
            return
        state.verdicts = message
        self.journal.take_verdicts(verdicts, self._when)
        normal = [one for one in verdicts if one.word == "normal" and not one.undone]
        self._silence.excused = max((one.seconds for one in normal), default=0.0)
        for one in verdicts:
            if one.own and one.word == "replaced" and one.finding.symptom.column in self._columns:
                self._replace(one)
        listed = {one.id for one in verdicts}
        state.replaced[:] = [one for one in state.replaced if one.id in listed or not one.done]
        self.adopt([])

    def normal_rows(self, epoch: int) -> Samples:
        """The samples behind its `normals`. New ones are in no sum of this coordinator."""
        rows, (known_to, summed) = self._state.samples, self._state.offered
        if rows < p.FIRST_ROWS:
            return Samples(0, 0)
        return Samples(max(rows - summed, 0) if epoch == known_to else rows, rows)

    def normals(self) -> list[Normal]:
        return [group.learning.for_fleet() for group, _ in self._groups[:MAX_NORMALS]]

    def normal_summed(self, rows: int, epoch: int) -> None:
        self._state.offered = epoch, rows

    def signs(self) -> list[Symptom]:
        """What shows at present, on less evidence than a finding needs."""
        self._judge()
        confirm, gap = self._confirm_rows, self._silence.gap(self._present)
        signs = [sign for group, _ in self._groups for sign in group.signs(confirm)]
        stopping = not self._finished and 2 * self._silence.share(gap, self._rests()) > 1
        return [*[STOPPED] * stopping, *signs][:MAX_FINDINGS]

    def adopt(self, findings: list[Finding]) -> None:
        """Take up findings from before a restart. Each closes when it is seen to be over."""
        self.journal.adopt(findings)
        for symptom in self.journal.lasting:
            if symptom != STOPPED and symptom.column not in self._columns:
                self.journal.end(symptom, self._when)
        for group, _ in self._groups:
            group.follow_journal(self._when)
        self._note_progress()

    # Inside

    @property
    def _confirm_rows(self) -> float:
        """A duration is so many of the input's steps, once those are known."""
        rows, seconds = self._confirm
        step = self._silence.state.step
        return rows or (max(seconds / step, 1) if step else int(HealthSpec().confirm))

    def _group_of(self, symptom: Symptom) -> Group:
        place = self._places.get(symptom.column or "")
        return place.group if place else self._groups[0][0]

    def _replace(self, verdict: Verdict) -> None:
        """A verdict that comes late must not make a later fault on that column normal."""
        journal, replaced, symptom = self.journal, self._state.replaced, verdict.finding.symptom
        group, column = self._group_of(symptom), str(symptom.column)
        known = next((one for one in replaced if one.id == verdict.id), None)
        if known and verdict.undone:
            group.replacements.undo(known)
            replaced.remove(known)
        elif not (known or verdict.undone):
            own = [one for one in journal.lasting.values() if one.symptom.column == column]
            later = any(one.since.index > verdict.finding.opened.index for one in own)
            later &= not any(map(verdict.is_on, own))
            worn = symptom.trend == "drifting"
            angle = self._data.kinds.get(column) == "angle" and not worn  # Its restart does it all.
            replaced.append(Replacement(verdict.id, column, worn, later or angle))
            if not later:
                for one in own:
                    journal.end(one.symptom, self._when)
                group.restart(column)

    def _changes_a_setting(self, readings: list[float]) -> bool:
        return any(abs(readings[at] - self._newest[at]) > 0 for at in self._settings)

    def _rests(self) -> bool:
        """Whether a column that has moved, such as a speed, read 0 in the newest row."""
        return 0 in self._newest and any(
            value == 0 and group.learning.normal.known[place] and not group.kinds.angle[place]
            for group, at in self._groups
            for place, value in enumerate(self._newest[at])
        )

    def _failed(self, readings: list[float]) -> list[int]:
        """The places of those that still show the fault that is open on their column."""
        return [
            at
            for (at, group, inside), kind in self._faults
            if at < len(readings) and group.failed(inside, readings[at], kind)
        ]

    def _judge(self) -> None:
        if not self._rows:
            return
        rows, confirm = np.array(self._rows), self._confirm_rows
        first_sight = fresh = np.ones(rows.shape, bool)
        if self._late:
            first_sight[self._late, :-1] = False
        if self._unknown:
            fresh = first_sight.copy()
            fresh[*zip(*self._unknown, strict=True)] = False
        for group, at in self._groups:
            tables = rows[:, at], first_sight[:, at], fresh[:, at]
            group.judge(Block(self._whens, *tables, self._after_gap), confirm)
        self._state.late += len(self._late)
        self._whens, self._rows, self._late, self._after_gap, self._unknown = [], [], [], [], []
        self._note_progress()

    def _note_progress(self) -> None:
        """Keep up with the groups, and make a report due if there is news for the coordinator."""
        learning = self._groups[0][0].learning
        self._room = learning.room
        self._state.samples = max(self._state.samples, learning.rows - self._state.late)
        self._faults = [
            (self._places[symptom.column], symptom.kind)
            for symptom in self.journal.open
            if symptom.column and symptom.column in self._places and not symptom.trend
        ]
        if (progress := self.unjudged()) != self._progress:
            self._progress = progress
            self.journal.revision += 1
