"""Finding the column that no longer agrees with the others, and following it until it does.

Learning pauses while a deviation is new. One that lasts is set aside, and the rest are watched on.
"""

from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from driftbus_agent.monitor import statistics as stats
from driftbus_agent.monitor.curve import Curve, CurveState
from driftbus_agent.monitor.journal import When
from driftbus_agent.monitor.normal import Moments, Normal
from driftbus_agent.monitor.statistics import GROUP, JUMP, PAST, PERIOD, PERIODS, ROUGH
from driftbus_shared.findings import STATISTICS, WINDOWS, Trend
from driftbus_shared.model import Array, Tensor

_SETTLE = 2 * PAST
"""Groups for which a deviation is new."""
_SHORTEST = 2
"""Groups. No deviation is over sooner."""
_AWAY = PERIOD // GROUP
_LAG = 2
"""Periods for which rows wait before they are learned, so that a slow fault does not hide."""
_REFIT_EVERY = 4
_RIVAL = 0.9
"""Another column that is out by this share as much may as well be the cause."""


class Deviation(NamedTuple):
    """`size` is in standard deviations of the column. `share` is of what was expected."""

    since: When
    size: float
    share: float | None
    rival: int | None


class Change(NamedTuple):
    """At `when`, a deviation of `column` began, or with None ended."""

    when: When
    column: int
    course: "Course"
    deviation: Deviation | None


@dataclass(slots=True)
class Course:
    """A deviation that lasts: its `sign`, the `window` that showed it, and its `age` in groups."""

    trend: Trend
    window: int = 2
    peak: float = 0.0
    age: int = 0
    told: bool = False
    hold: int = 0
    """Groups for which it must be `calm` to be over."""
    calm: int = 0
    load: float = 0.0
    """What was expected of a target at the `peak`, in its standard deviations."""

    @property
    def sign(self) -> float:
        return {"higher": 1.0, "lower": -1.0, "noisier": 0.0}[self.trend]


@dataclass(slots=True)
class DeviationState:
    """`peaks` holds each statistic's largest value in each of the last periods."""

    moments: Moments
    peaks: Tensor
    periods: int = 0
    borrowed: int = 0
    courses: dict[int, Course] = field(default_factory=dict)
    curve: CurveState | None = None

    @classmethod
    def empty(cls, width: int) -> Self:
        return cls(Moments.empty(width), np.zeros((PERIODS, STATISTICS, width), np.float16))


class Deviations:
    """Watches the rows given to `judge`. `factor` times what is usual is too much.

    If `curved`, the last column is a target, and is judged by a `Curve` of the others.
    """

    def __init__(self, state: DeviationState, factor: float, curved: bool = False) -> None:
        width = len(state.moments.mean)
        self._target = width - 1 if curved else None
        self._curve = Curve(state.curve) if state.curve else None
        self._groups = 0
        self._ended: dict[tuple[int, Trend], tuple[int, int]] = {}
        """The group at which each deviation was last over, and its `hold` then."""
        self.state = state
        self.normal = Normal(state.moments)
        self._factor = factor
        self._past = np.zeros((PAST, 3, width))
        self._whens: deque[When] = deque(maxlen=PAST + PERIOD // GROUP)
        self._rows: list[Array] = []
        self._peak = np.zeros((STATISTICS, width))
        self._unlearned: deque[tuple[Array, Array]] = deque()
        self.room = PERIOD
        """Rows until the period is full. `judge` takes no more at once."""
        self.scores = np.zeros((STATISTICS, width))
        self._set_limits()

    @property
    def settling(self) -> bool:
        """Whether a deviation is so new that any other is likely to be part of it."""
        return any(course.age < _SETTLE for course in self.state.courses.values())

    @property
    def telling(self) -> bool:
        return any(course.told and course.age < _SETTLE for course in self.state.courses.values())

    @property
    def lacks_target(self) -> bool:
        """Its target has long deviated. What is usual for the inputs was learned beside it."""
        course = None if self._target is None else self.state.courses.get(self._target)
        return course is not None and course.age >= _SETTLE

    @property
    def between_periods(self) -> bool:
        return self.room == PERIOD

    def signs(self) -> list[tuple[int, Trend]]:
        """The columns that lean one way by more than is usual."""
        scores = self.scores[:ROUGH] * self._factor
        signs: list[tuple[int, Trend]] = [
            (c, course.trend) for c, course in self.state.courses.items()
        ]
        signs += [(column, "higher") for column in np.flatnonzero(scores.max(0) > 1).tolist()]
        return signs + [(column, "lower") for column in np.flatnonzero(scores.min(0) < -1).tolist()]

    def lean(self, column: int) -> float:
        """Its longest mean, in standard deviations of the residual. 0 while it is not judged."""
        limit = self._limits.item(JUMP - 1, column)
        return self.scores.item(JUMP - 1, column) * limit if limit < np.inf else 0.0

    def describe(self, column: int, sign: float, rival: int | None = None) -> Deviation:
        """It most likely began where the residuals since then are hardest to put down to chance."""
        past, normal = self._past[::-1, :, column][: len(self._whens)], self.normal
        evidence = sign * past[:, 0].cumsum() / np.sqrt(np.arange(1, len(past) + 1))
        length = int(evidence.argmax()) + 1
        residual, value, _ = past[:length].mean(axis=0).tolist()
        size = residual * self._unexplained.item(column)
        level = normal.mean.item(column) * normal.scale.item(column)
        expected = level + value - size
        share = abs(size) / expected if level > 1 and expected > max(-size, size / 10) else None
        return Deviation(self._whens[-length], abs(size), share, rival)

    def follow(self, column: int, trend: Trend) -> None:
        """Take up a deviation that has been told, and of which no more is known."""
        self.state.courses[column] = Course(trend, peak=1e9, told=True)

    def forget_untold(self) -> None:
        courses = self.state.courses
        for column in [column for column, course in courses.items() if not course.told]:
            del courses[column]

    def start_from(self, moments: Moments, usual: Array, periods: int) -> None:
        """Replace what has been learned."""
        state = self.state
        state.moments, state.periods, state.borrowed = moments, periods, periods
        state.peaks[:periods] = usual
        self.normal = Normal(moments)
        self._past = np.zeros_like(self._past)
        self._set_limits()

    def judge(self, rows: Array, whens: list[When], arrivals: list[When]) -> list[Change]:
        """`whens` are of each group's first row, and `arrivals` of when its last one was known."""
        changes: list[Change] = []
        at = 0
        while at < len(whens):
            used = self._judge(rows[at * GROUP :], whens[at:], arrivals[at:], changes)
            at += used
        self.room -= len(rows)
        if not self.room:
            self._end_period()
        return changes

    def _judge(
        self, rows: Array, whens: list[When], arrivals: list[When], changes: list[Change]
    ) -> int:
        """Go as far as the first change, and return how many groups that was."""
        courses, groups, normal = self.state.courses, len(whens), self.normal
        standardised = (rows - normal.mean) * normal.scale
        residuals = normal.residuals(standardised)
        curved = self._curve.residuals(rows) if self._curve and self._curve.spread else None
        if curved is not None:
            residuals[:, -1] = curved
        aside = [column for column, course in courses.items() if course.age >= _SETTLE]
        if aside:
            rows, own = rows.copy(), residuals[:, aside]
            rows[:, aside] = standardised[:, aside] = np.nan
            residuals = normal.residuals(standardised)
            residuals[:, aside] = own
        series = np.concatenate(
            [self._past, stats.summarise(residuals, standardised, self._past[-1])]
        )
        statistics = stats.of(series)
        sizes = np.abs(statistics)
        scores = sizes / self._limits
        used, over = groups, None
        for column, course in courses.items():
            if (end := self._follow(course, column, series[: PAST + used], statistics)) is not None:
                used, over = end + 1, column
        if aside:
            scores[:, :, slice(None) if self.lacks_target else aside] = 0
        start = None
        if scores[:used].max() > 1 and not self.settling:
            start = int((scores.max((1, 2)) > 1).argmax())
            used, over = start + 1, None
        self._whens += whens[:used]
        self._groups += used
        self._past = series[used : PAST + used]
        self._rows.append(rows[: used * GROUP])
        np.maximum(self._peak, sizes[:used].max(0), out=self._peak)
        self.scores = scores[used - 1] * np.sign(statistics[used - 1])
        for course in courses.values():
            course.age += used
        if over is not None:
            changes.append(Change(arrivals[used - 1], over, self._end(over), None))
        if start is not None and (begun := self._begin(statistics[start], scores[start])):
            column, deviation = begun
            changes.append(Change(arrivals[start], column, courses[column], deviation))
        return used

    def _begin(self, statistics: Array, scores: Array) -> tuple[int, Deviation] | None:
        first = int(scores.max(1).argmax())
        evidence = scores[:JUMP].max(0) ** 2 + scores[ROUGH] ** 2 * (first == ROUGH)
        column = int((scores[JUMP] if first == JUMP else evidence).argmax())
        suspect = None
        if self._only_beside_target(column, scores):
            suspect, column = column, len(evidence) - 1
            if scores[:, column].max() <= 1:
                return None
        window = int(scores[:, column].argmax())
        sign = float(np.sign(statistics[window, column]))
        trend: Trend = "noisier" if window == ROUGH else "higher" if sign > 0 else "lower"
        hold = self._hold(column, trend)
        self.state.courses[column] = Course(trend, window if window < JUMP else 0, hold=hold)
        sizes = np.abs(statistics[window])
        own, sizes[column] = sizes[column], 0
        rival = int(sizes.argmax()) if sizes.max() > _RIVAL * own else None
        return column, self.describe(column, sign, rival if suspect is None else suspect)

    def _only_beside_target(self, column: int, scores: Array) -> bool:
        """Whether an input seems wrong only because the target is. A sensor that is off is off by
        as much when the other inputs alone predict it, and half of that settles it."""
        target, window = self._target, int(scores[:JUMP, column].argmax())
        if target is None or column == target or target in self.state.courses:
            return False
        if scores[:, column].argmax() == ROUGH or not scores[:, target].any():
            return False
        residuals, values, _ = self._past[-max(WINDOWS[window] // GROUP, 1) :].mean(0)
        inputs = self.normal.fit(np.arange(target + 1) < target)
        alone = values @ inputs.weights[:, column] * inputs.unexplained[column]
        beside = residuals[column] * self._unexplained[column]
        return bool(alone * beside < beside**2 / 2)

    def _hold(self, column: int, trend: Trend) -> int:
        """One that comes back soon must then stay away for a while, a target longer each time."""
        ended, hold = self._ended.get((column, trend), (-_SETTLE, 0))
        if self._groups - ended >= _SETTLE:
            return 0
        return min(max(_AWAY, 4 * hold * (column == self._target)), 2 * _SETTLE)

    def _follow(self, course: Course, column: int, series: Array, statistics: Array) -> int | None:
        """The group at which the deviation is over, if it is. A target's wrong gain shows only
        under load, so it is not over while under half the load at which it was largest."""
        limits = self._limits[:, column]
        residuals, normal = course.sign * series[:, 0, column], self.normal
        loads = series[:, 1, column] - series[:, 0, column] * self._unexplained[column]
        loads += normal.mean[column] * normal.scale[column]
        for at in range(len(series) - PAST):
            seen = course.sign * statistics[at, : course.window, column] > limits[: course.window]
            if seen.any():
                course.window = int(seen.argmax())
            length, end = max(_SHORTEST, WINDOWS[course.window] // GROUP), PAST + at + 1
            level = residuals[end - length : end].mean()
            load = abs(loads[end - length : end].mean())
            if level > course.peak:
                course.peak, course.load = level, load * (column == self._target)
            calm = level <= min(course.peak / 2, self._unusual[course.window, column])
            calm &= statistics[at, ROUGH, column] < limits[ROUGH] and load >= course.load / 2
            course.calm = (course.calm + 1) * bool(calm)
            if course.calm > course.hold and course.age + at >= _SHORTEST:
                return at
        return None

    def _end(self, column: int) -> Course:
        course = self.state.courses.pop(column)
        self._ended[column, course.trend] = self._groups, course.hold
        self._past = self._past.copy()
        self._past[:, 0] = self._past[:, 2] = 0
        self._past[:, 1] = self._past[-1, 1]
        self.scores = np.zeros_like(self.scores)
        return course

    def _end_period(self) -> None:
        state, unlearned = self.state, self._unlearned
        unlearned.append((np.concatenate(self._rows), self._peak))
        self._rows, self._peak, self.room = [], np.zeros_like(self._peak), PERIOD
        if self.settling:
            return
        if any(c.age < _SETTLE + PERIOD // GROUP for c in state.courses.values()):
            unlearned.clear()
        waiting = len(unlearned) - min(_LAG, state.periods // 8)
        if state.periods < PERIODS:
            for _ in range(waiting):
                self._take_in([unlearned.popleft()])
        elif waiting >= _REFIT_EVERY:  # By now a period changes little, and several cost as one.
            self._take_in([unlearned.popleft() for _ in range(waiting)])

    def _take_in(self, periods: list[tuple[Array, Array]]) -> None:
        """Each period has its rows, and its statistics' peaks."""
        state = self.state
        self._learn(np.concatenate([rows for rows, _ in periods]))
        for rows, peak in periods if state.moments.count.max() > 1.5 * PERIOD else ():
            peak = np.minimum(np.minimum(peak, self._limits), 1e4)
            if (blank := np.isnan(rows)).any() and not blank.all():
                peak = np.where(blank.all(0), self.usual, peak)
            state.peaks[state.periods % PERIODS] = peak
            state.periods += 1
        if state.periods < 16 or state.periods % (_REFIT_EVERY * len(periods)) < len(periods):
            self._refit()

    def _refit(self) -> None:
        normal = self.normal
        values = self._past[:, 1] * normal.spread + normal.mean
        normal.refit()
        if self._curve:
            self._curve.fit()
        self._past = self._past.copy()
        self._past[:, 1] = (values - normal.mean) * normal.scale
        self._set_limits()

    def _learn(self, rows: Array) -> None:
        state, rows = self.state, self.normal.learn(rows)
        if self._target is not None and not self._curve and state.moments.count.all():
            state.curve = CurveState.around(state.moments.mean)
            self._curve = Curve(state.curve)
        if self._curve:
            self._curve.learn(rows)

    def _set_limits(self) -> None:
        self.usual = stats.usual(self.state.peaks[: max(self.state.periods, 1)])
        normal = self.normal
        self._unexplained = normal.fit(normal.moments.count.diagonal() > 0).unexplained
        if self._curve and self._curve.spread and normal.scale[-1]:
            self._unexplained[-1] = self._curve.spread * normal.scale[-1]
        self._unusual, self._limits = stats.limits(
            self.usual, normal.moments, self._unexplained, self._factor
        )
        if self.state.periods < 2:
            self._limits[:] = np.inf
