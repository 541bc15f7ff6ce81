"""Judging up to 32 columns against each other, a block of rows at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from driftbus_agent.features.encoder import range_of
from driftbus_agent.monitor import parameters as p
from driftbus_agent.monitor.angles import Angles, Pairs, turned
from driftbus_agent.monitor.deviations import FLOORS, Deviation, Jumps, Onset, Suspicion
from driftbus_agent.monitor.evidence import Recorder
from driftbus_agent.monitor.journal import Journal, When
from driftbus_agent.monitor.learning import Learned, Learning
from driftbus_agent.monitor.normal import Kinds, Residuals
from driftbus_agent.monitor.replacements import Replacement, Replacements
from driftbus_agent.monitor.sensors import Sensors
from driftbus_agent.monitor.statistics import (
    BLANK,
    JUMP,
    LASTING,
    MOVES,
    ROUGH,
    STILL,
    Measured,
    Statistics,
    everywhere,
)
from driftbus_agent.monitor.ways import NewWays
from driftbus_agent.monitor.wear import Wear
from driftbus_shared.findings import Finding, Symptom, Unjudged
from driftbus_shared.model import Array
from driftbus_shared.normal_sum import normal_name
from driftbus_shared.spec import FleetSpec
from driftbus_shared.verdicts import LARGER


@dataclass(slots=True)
class ColumnState:
    """`readings` counts them, and `words` each category's. `ended` is the row at which the column's
    last finding closed. All is of the `normal_name` in `kind`, if the column has a kind. A setting
    counts its `values`, and an angle has `pairs`."""

    last: float | None = None
    readings: float = 0.0
    words: dict[str, int] = field(default_factory=dict)
    ended: int | None = None
    kind: str | None = None
    values: dict[str, int] = field(default_factory=dict)
    pairs: Pairs = field(default_factory=dict)


class Block(NamedTuple):
    """`first_sight` is False in the cells that have been judged before, as a late label's inputs
    have. `fresh` is also False for a counter that was read, and gave no rate. `after_gap` lists the
    rows that follow a silence or a change of a setting, when any column may have moved far."""

    whens: Sequence[When]
    rows: Array
    first_sight: Array
    fresh: Array
    after_gap: list[int]


class Group:
    """A column is `unsound` while it has a finding. It then predicts no other, so the finding
    cannot wander."""

    def __init__(
        self,
        spec: FleetSpec,
        columns: dict[str, ColumnState],
        saved: Sequence[Learned],
        journal: Journal,
        replaced: list[Replacement],
    ) -> None:
        data, sensitivity = spec.data, p.SENSITIVITIES[spec.health.sensitivity]
        self.columns, self._states = tuple(columns), list(columns.values())
        self._journal, self._names = journal, frozenset(columns)
        self._numeric = np.array([not data.words(name) for name in columns])
        self._target = self.columns.index(data.target) if data.target in columns else None
        self._low, self._high = np.array([range_of(data, name) for name in columns]).T
        self.kinds = kinds = Kinds._make(
            np.array([data.kinds.get(name) == kind for name in columns]) for kind in Kinds._fields
        )
        names = tuple(normal_name(data, name) for name in columns)
        self.learning = Learning(names, self._numeric, kinds, saved, sensitivity)
        self._statistics = Statistics(np.array([one.last for one in self._states], float), kinds)
        pairs = {n: one.pairs for n, one in columns.items() if data.kinds.get(n) == "angle"}
        self._angles, self._has_angles = Angles(kinds.angle, pairs), bool(pairs)
        self._wears = ~(kinds.angle | kinds.setting)
        self._readings = np.array([state.readings for state in self._states])
        self._sensors = Sensors(data, self.columns, journal)
        self._suspicion = Suspicion(len(columns))
        self._wear = Wear(len(columns), sensitivity)
        self._deviations: dict[int, Deviation] = {}
        categories = {
            at: (data.words(name), state.words)
            for at, (name, state) in enumerate(columns.items())
            if data.words(name) and name != data.target
        }
        settings = {at: self._states[at].values for at in np.flatnonzero(kinds.setting).tolist()}
        self._ways = NewWays(categories, settings, self.columns, self.learning, journal)
        self.recorder = Recorder(self.columns, self._target)
        self.replacements = Replacements(replaced, self.learning, self.columns)
        self._compared_with_peers = self.learning.rows >= p.FIRST_ROWS
        self.unsound = np.zeros(len(columns), bool)

    def judge(self, block: Block, confirm: float) -> None:
        learning, normal, limits = self.learning, self.learning.normal, self.learning.limits
        if not self._compared_with_peers and learning.thresholds.modelled.any():
            self._compare_with_peers(block.whens[0])  # First, as it may move the normal.
        possible = (block.rows >= self._low) & (block.rows <= self._high)
        read, usable = np.where(possible, block.rows, np.nan), possible & block.fresh
        rows, before = self._angles.as_leads(read, self.unsound), self._readings
        fresh, blank = read, ~usable
        if everywhere(usable):
            impossible, self._readings = blank, before + len(rows)
        else:
            fresh, blank = np.where(usable, read, np.nan), np.isnan(block.rows) & block.fresh
            arrived = block.fresh & ~blank
            impossible, self._readings = arrived & ~possible, before + arrived.sum(0)
        residuals = self._residuals(rows, block.fresh)
        expected = residuals.expected
        if self._has_angles:  # On the reading's side of north, so that they subtract.
            beside = (read - rows + expected)[:, self.kinds.angle]
            expected = expected.copy()
            expected[:, self.kinds.angle] = np.where(
                beside == beside, beside, self._angles.expected(read, self.unsound)
            )
        self.recorder.add(block.whens, block.rows, expected, block.first_sight)
        sound = normal.known & ~self.unsound
        measured = self._statistics.measure(fresh, blank, residuals, sound, limits.mean)
        if fresh is not read:
            going_on = np.minimum(measured.runs[-1, 1], limits.usual[BLANK])  # It may be a fault.
            longest_blank = np.maximum(measured.peaks[BLANK], going_on)
            measured.peaks[BLANK] = np.where(self._readings, longest_blank, np.nan)
        if not everywhere(normal.moved):  # It may have been dead from the start, so peers decide.
            measured.peaks[STILL, ~normal.moved & (measured.peaks[MOVES] == 0)] = np.nan
        if block.after_gap:
            sudden = np.delete(measured.jumps, block.after_gap, 0).max(0, initial=0)
            measured.peaks[JUMP] = np.minimum(measured.peaks[JUMP], sudden)
        self._ways.watch(block.whens, fresh, measured.steps)
        counts = self._sensors.count(measured.runs, usable, impossible)
        if self._sensors.may_change(counts, confirm):
            self._judge_sensors(block.whens, fresh, counts, before, confirm)
        self._sensors.note_starts(block.whens, counts)
        self._suspicion.remember(block.whens, rows, residuals)
        if not self._is_calm(measured):
            self._judge_deviations(block, rows, residuals, measured, confirm)
        if len(self.columns) >= p.WORN_COLUMNS:
            self._judge_wear(block.whens, fresh, confirm)
        if self._has_angles:
            self._angles.learn(read, self.unsound | (self._suspicion.counts > 0))
        held = 2 * (confirm + p.PERIOD) if np.count_nonzero(self._suspicion.counts) else 0
        learning.add(rows, measured.peaks, self.unsound, held)
        if self.replacements.learn(fresh, residuals):
            self._statistics.means[:] = 0.0
            self._suspicion.clear()
            self.follow_journal(block.whens[-1])

    def expected(self, readings: list[float]) -> list[float]:
        """What the other columns say that each should read."""
        row, angle = np.array([readings]), self.kinds.angle
        expected = self.learning.normal.expected(np.where(angle, np.nan, row), self.unsound)
        if self._has_angles:
            expected[:, angle] = self._angles.expected(row, self.unsound)
        return list(expected[0].tolist())

    def follow_journal(self, now: When) -> None:
        """Take up the open findings. Those of a lost normal, or of a former target, are closed."""
        self.unsound, deviations = np.zeros(len(self.columns), bool), {}
        for symptom, finding in self._findings():
            at = self.columns.index(str(symptom.column))
            known = self.learning.normal.known[at]
            if not (known if symptom.kind == "deviates" else self._sensors.follows(symptom)):
                self._journal.end(symptom, now)
            elif symptom.trend != "drifting":
                self.unsound[at] = True
                if symptom.trend:
                    size = (finding.size or 1.0) * (-1 if symptom.trend == "lower" else 1)
                    deviations[at] = self._deviations.get(at) or Deviation(
                        symptom.trend, size, True
                    )
                    deviations[at].most = LARGER if symptom in self._journal.excused else np.inf
                elif (run := self._sensors.run_of(symptom)) is not None:
                    self._statistics.runs[run, at] = max(self._statistics.runs[run, at], 1)
        self._deviations = deviations
        for one in self.replacements.pending:
            self.unsound[self.columns.index(one.column)] |= not one.wear

    def restart(self, name: str) -> None:
        """The column's finding has been closed by a verdict, so its statistics start again."""
        at = self.columns.index(name)
        self._statistics.means[:, at] = self._statistics.runs[:, at] = 0.0
        self._sensors.restart(at)
        self._angles.forget(name)
        self.learning.take_back(at, usual=False)

    def record(self, finding: Finding) -> None:
        """Keep the evidence. Worn columns were expected to stay as in their early life."""
        worn = finding.symptom.trend == "drifting"
        self.recorder.record(finding, self.learning.milestones[0].mean if worn else None)

    def failed(self, at: int, value: float, kind: str) -> bool:
        """Whether this reading still shows the plain fault that is open on its column."""
        if not self._low.item(at) <= value <= self._high.item(at):
            return True
        return kind == "stuck" and value == self._statistics.last.item(0, at)

    def signs(self, confirm: float) -> Iterator[Symptom]:
        """What is well on its way to being a finding."""
        suspicion, means = self._suspicion, self._statistics.means
        for at in np.flatnonzero(suspicion.counts >= confirm / 4).tolist():
            higher = (suspicion.shifts[at] or means[1, at]) > 0
            yield Symptom("deviates", self.columns[at], "higher" if higher else "lower")
        yield from self._sensors.halfway

    def unjudged(self) -> Iterator[tuple[str, Unjudged]]:
        normal, limit = self.learning.normal, self.learning.limits.limit
        replaced = {one.column for one in self.replacements.pending}
        judged = self.learning.thresholds.modelled & self.learning.thresholds.limited
        if not replaced and everywhere(judged & (self._readings > 0)):
            return
        for at, name in enumerate(self.columns):
            if not self._readings[at]:
                yield name, "unread"
            elif self.kinds.setting[at]:
                continue
            elif self.kinds.angle[at] and not normal.known[at]:  # It has no related one.
                if not (self._should_move[at] and limit[STILL, at] < np.inf):
                    yield name, "young" if limit[STILL, at] == np.inf else "constant"
            elif (
                self._numeric[at] and not normal.known[at] and normal.own.count[at] >= p.FIRST_ROWS
            ):
                yield name, "constant"
            elif name in replaced or (self._numeric[at] and not judged[at]):
                yield name, "young"

    def state(self) -> Learned:
        lasts, counts = self._statistics.last[0].tolist(), self._readings.tolist()
        for state, last, readings in zip(self._states, lasts, counts, strict=True):
            state.last, state.readings = last if last == last else None, readings
        for name, pairs in self._angles.state().items():
            self._states[self.columns.index(name)].pairs = pairs
        return self.learning.state()

    @property
    def _should_move(self) -> Array:
        """A target may well be constant on one device, and move on the others."""
        normal = self.learning.normal
        moves = normal.known.copy()
        if self._target is not None:
            moves[self._target] &= normal.moved[self._target]
        if self._has_angles:
            return np.where(self.kinds.angle, self.learning.limits.mean[MOVES] > 0, moves)
        return np.asarray(moves)

    def _findings(self) -> Iterator[tuple[Symptom, Finding]]:
        return (pair for pair in self._journal.lasting.items() if pair[0].column in self._names)

    def _residuals(self, rows: Array, fresh: Array) -> Residuals:
        residuals = self.learning.normal.residuals(rows, self.unsound)
        size, score, unexplained = residuals[:3]
        thresholds, limit = self.learning.thresholds, self.learning.limits.limit[0]
        reach = p.WILD * np.where(thresholds.limited, np.maximum(limit, 1 / unexplained), 1.0)
        score = np.minimum(np.maximum(score, -reach), reach)
        if not everywhere(counted := fresh & thresholds.scored):
            size, score = np.where(counted, size, np.nan), np.where(counted, score, np.nan)
        return Residuals(size, score, *residuals[2:])

    def _judge_sensors(
        self, whens: Sequence[When], rows: Array, counts: Array, readings: Array, confirm: float
    ) -> None:
        """A column that has not been through its range once may rest at 0, as light at night."""
        limit, watched = self.learning.limits.limit, self._should_move
        if np.count_nonzero(may_rest := (self.learning.normal.wanders > 1) & ~self.kinds.angle):
            watched = watched & ~(may_rest & (rows == 0).any(0))
        longest = np.where(watched, limit[STILL], np.inf), limit[BLANK]
        for symptom, since, now in self._sensors.changes(whens, counts, longest, readings, confirm):
            self._open(symptom, since, now) if since else self._close(symptom, now, gradual=False)

    def _is_calm(self, measured: Measured) -> bool:
        """Whether nothing is suspected or beyond a limit, as in most blocks."""
        thresholds = self.learning.thresholds
        return not (
            self._deviations
            or self._suspicion.active
            or np.count_nonzero(measured.largest > thresholds.means)
            or np.count_nonzero(measured.jumps > thresholds.jump)
        )

    def _judge_deviations(
        self, block: Block, rows: Array, residuals: Residuals, measured: Measured, confirm: float
    ) -> None:
        normal, limits, whens = self.learning.normal, self.learning.limits, block.whens
        jump_limit = self.learning.thresholds.jump
        jumps = np.copysign(measured.jumps, measured.changes) * (measured.jumps > jump_limit)
        jumps /= normal.spread
        lone = (measured.steps > jump_limit).sum(1, keepdims=True) == 1
        for at, deviation in list(self._deviations.items()):
            rough = measured.means[:, ROUGH, at] > limits.limit[ROUGH, at]
            usual = limits.usual[LASTING, at] * residuals.unexplained[-1, at]
            sizes, spread = residuals.size[:, at], normal.spread[at]
            load = (rows[:, at] - sizes * spread) ** 2 / (normal.mean[at] ** 2 + spread**2)
            end = deviation.end(
                sizes, (jumps * lone)[:, at], rough, load.clip(0, 1), usual, confirm
            )
            if end is not None:
                symptom = Symptom("deviates", self.columns[at], deviation.trend)
                self._close(symptom, whens[end], gradual=not deviation.abrupt)
                self._statistics.means[:, at] = measured.means[:, :, at] = jumps[:, at] = 0.0
                measured.peaks[: ROUGH + 1, at] = np.nan
        judged = ~self.unsound & (whens[0].row >= self._ways.until)
        wider = self.learning.thresholds.wider
        if self.unsound.any():  # The limits were learned while those columns explained a part.
            whole = normal.residuals(normal.mean[None], np.zeros_like(judged)).unexplained[0]
            wider = wider * np.clip(residuals.unexplained[-1] / whole, 1, p.UNFAMILIAR)
        bounds = np.where(judged, limits.limit[: ROUGH + 1] * wider, np.inf)
        sudden = judged[None].repeat(len(whens), 0)
        sudden[block.after_gap] = False
        lone = sudden & lone
        onset = self._suspicion.judge(
            whens, residuals, measured.means, bounds, Jumps(jumps, sudden, lone), confirm
        )
        if onset:
            onset = self._between_angles(onset, measured)
            least = np.maximum(bounds * residuals.unexplained[-1], FLOORS) * normal.spread
            shown, at = least[[LASTING, ROUGH]], onset.column
            shown[0, at] = min(
                *least[:ROUGH, at], jump_limit[at] if onset.deviation.abrupt else np.inf
            )
            self._report(onset, measured, shown)

    def _between_angles(self, onset: Onset, measured: Measured) -> Onset:
        """Of two angles that disagree, blame the one that stands still, or that clearly turned."""
        if onset.rival is None or not self.kinds.angle[both := [onset.column, onset.rival]].all():
            return onset
        deviation, since = onset.deviation, onset.since.row
        longest = np.maximum(self.learning.limits.limit[STILL, both], p.READINGS)
        signs = 1.0 * (measured.runs[-1, 0, both] > longest)
        if not signs.any():
            rows = self.recorder.rows(None, since - p.CONTEXT_ROWS)
            signs = turned(rows, both, since, noisy=deviation.trend == "noisier")
            signs *= signs.max() > abs(deviation.size) * self.learning.normal.spread[both[0]] / 4
        if signs.max() <= 2 * signs.min():
            return onset
        if signs.argmax() and deviation.trend != "noisier":
            deviation.size = -deviation.size
            deviation.trend = "higher" if deviation.size > 0 else "lower"
        deviation.abrupt = deviation.trend != "noisier"
        return onset._replace(column=both[signs.argmax()], rival=None)

    def _compare_with_peers(self, now: When) -> None:
        """A sensor that is wrong from the first row would pass for the device's own offset."""
        self._compared_with_peers = True
        normal, levels = self.learning.normal, self.learning.levels
        if (compared := (levels.count >= p.PEERS) & ~self.kinds.setting).any():
            offsets, spreads = normal.offsets(levels, self.unsound)
            unexplained = normal.residuals(normal.mean[None], self.unsound).unexplained[0]
            spreads *= p.PEER_SPREADS * (1 + p.PEERS / np.maximum(levels.count, 1))
            allowed = np.maximum(self.learning.limits.limit[1] * unexplained + spreads, 2 * p.LARGE)
            if (np.abs(compared * offsets) > allowed).any():
                at = int(np.abs(compared * offsets / unexplained).argmax())
                self.learning.transform(at, -offsets[at] * normal.spread[at])
                self._suspicion.shift(at, offsets[at], now)

    def _report(self, onset: Onset, measured: Measured, limits: Array) -> None:
        """`limits` are those of each column's mean residual and of its steps, in its own unit."""
        normal, at, deviation = self.learning.normal, onset.column, onset.deviation
        symptom = Symptom("deviates", self.columns[at], deviation.trend)
        error, span = deviation.size * normal.spread[at], (onset.since, onset.now)
        expected, angle = onset.reading - error, self.kinds.angle[at]
        has_share = normal.mean[at] > normal.spread[at] and expected > max(-error, error / 10)
        details: dict[str, Any] = {
            "size": abs(deviation.size),
            "percent": abs(100 * error / expected) if has_share and not angle else None,
            "degrees": min(abs(error), 180) if angle else None,
            "rival": None if onset.rival is None else self.columns[onset.rival],
        }
        still, longest = measured.runs[-1, 0, at], self.learning.limits.limit[STILL, at]
        if not onset.confirmed:
            over = None if self._suspicion.counts[at] else onset.now.moment()
            self._journal.note(symptom, *span, closed=over, **details)
        elif self._ways.explains(onset, self._suspicion.shifts[at], self.unsound):
            self._suspicion.clear()
            self._statistics.runs[0, onset.row == 0] = 0
        elif self._should_move[at] and still > max(longest, p.READINGS):
            self._open(Symptom("stuck", self.columns[at]), *span)
        else:
            self._deviations[at], noisy = deviation, deviation.trend == "noisier"
            curve = self.recorder.curve(at, *span, limits[int(noisy), at], noisy=noisy)
            pattern = self.recorder.pattern(at, *span, limits)
            self._open(symptom, *span, curve=curve, pattern=pattern, **details)

    def _judge_wear(self, whens: Sequence[When], rows: Array, confirm: float) -> None:
        learning = self.learning
        overhauled = any(one.wear for one in self.replacements.pending)
        if not learning.milestones or overhauled or whens[0].row < self._ways.until:
            return
        worn = next((s for s, _ in self._findings() if s.trend == "drifting"), None)
        early, setting = learning.milestones[0], self.kinds.setting
        if np.count_nonzero(setting) and not worn:  # Under others, the early life is no measure.
            apart = np.abs(rows - early.mean) - 1e-9 * np.abs(early.mean)
            if (setting & (early.count > 0) & (apart > p.WORN * np.sqrt(early.variance))).any():
                return
        read = (np.abs(rows) > 0) & (self._wears & ~self.unsound)
        if change := self._wear.judge(rows, read, learning.normal, early, bool(worn), confirm):
            now, at, size, limit = whens[change[0]], *change[1:]
            if worn:
                self._journal.end(worn, now)
            else:
                since = self._suspicion.rows_before(now, confirm)
                symptom = Symptom("deviates", self.columns[at], "drifting")
                limit *= learning.normal.spread[at]
                curve = self.recorder.curve(at, since, now, limit, level=early.mean[at])
                self._journal.begin(symptom, since, now, size=size, curve=curve)

    def _open(self, symptom: Symptom, since: When, now: When, **details: object) -> None:
        self._journal.begin(symptom, since, now, **details)
        self.follow_journal(now)
        if symptom.kind != "labels_stopped":
            self._suspicion.clear()
            self._statistics.means[:, ~self.unsound] = 0.0
        self.learning.leave_out(self.columns.index(str(symptom.column)))

    def _close(self, symptom: Symptom, now: When, *, gradual: bool) -> None:
        """What came and went gradually, or comes again and again, is a way of operating."""
        at = self.columns.index(str(symptom.column))
        if finding := self._journal.end(symptom, now):
            state, since = self._states[at], finding.since.index
            routine = state.ended is not None and since - state.ended <= p.ROUTINE * (
                now.row - since
            )
            usual = gradual or (routine and not symptom.trend)
            self.learning.take_back(at, usual=usual and not self._journal.is_fault(finding))
            state.ended = now.row
        self.follow_journal(now)
