"""Recognising angles, counters and settings by the values of whole logs.

A wrong kind is a silent misread, so only plain cases count. A column's name lowers or raises the
evidence that its values must give, and never decides alone.
"""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from driftbus_lab.plan import Stream
from driftbus_shared.model import Array
from driftbus_shared.spec import ColumnKind, DataSpec

_ANGLE = re.compile(r"\b(\w*dir|\w*direction|wd|heading|hdg|azimuth|yaw|course|cog|angle)\b")
_COUNTER = re.compile(
    r"\b(total|count|counts|counter|cumulative|energy|[km]?wh|odo|odometer|mileage|meter|pulses"
    r"|today|daily|yield)\b"
)
_SETTING = re.compile(r"\b(set|setpoint|setting|sp|mode|gear|command|cmd|switch|recipe)\b")
_CLOCK = re.compile(
    r"\b(\w*time|timestamp|date|epoch|elapsed|t|ts|s|secs?|seconds?|ms|millis|minutes?|hours?|day"
    r"|index|idx|row|id|seq|sequence|sample|step|cycle|unnamed)\b"
)
_TIME = re.compile(r"\b((date|unix|epoch)?time(stamp)?|date|epoch|unix|ts)\b")
_ELAPSED = re.compile(r"\b(uptime|runtime|elapsed|millis)\b")
_ID = re.compile(r"\b(id|index|idx|row|rowid|record|seq|sequence|unnamed)\b")
_MEASUREMENT = re.compile(
    r"%|°[cf]|\b(\w*temp\w*|soc|charge|level|remaining|percent|pct|humidity|pressure|voltage)\b"
)
_ROLLOVERS = np.array([2.0**8, 2.0**12, 2.0**15, 2.0**16, 2.0**24, 2.0**31, 2.0**32])
_LONG_RUN = 5
"""Rows for which a value must stand to look set, and not measured."""
_FEW_LEVELS = 8


class Recognised(NamedTuple):
    kind: ColumnKind
    reason: str


class _Changes(NamedTuple):
    """Each change of a column's value on any device, and how long the old value had stood.

    `seconds` is NaN without times.
    """

    before: Array
    after: Array
    rows: Array
    seconds: Array


def recognise(data: DataSpec, streams: Mapping[str, Stream]) -> Iterator[tuple[str, Recognised]]:
    """A target can only be an angle: a rate or a held label would change what is predicted."""
    for at, name in enumerate(data.columns):
        is_target = name == data.target
        if data.words(name) and (is_target or not data.reading.long):
            continue
        logs = [(s.y if is_target else s.x[:, at], s.time) for s in streams.values()]
        low, high = data.ranges.get(name, (-np.inf, np.inf))
        logs = [(np.where((low <= x) & (x <= high), x, np.nan), time) for x, time in logs]
        cells = np.concatenate([x for x, _ in logs])
        if not len(values := cells[np.isfinite(cells)]):
            continue
        changes = _Changes(*np.concatenate([_changes(*log) for log in logs], axis=1))
        words = _words(f"{name} {data.units.get(name, '')}")
        sparse = bool(data.reading.long) and len(values) < len(cells)
        if data.words(name):
            found = _setting(values, changes, "setting", sparse) if sparse else None
        else:
            found = _angle(values, changes, words)
            if not is_target:
                found = found or _counter(values, changes, words)
                found = found or _setting(values, changes, words, sparse)
        if found:
            yield name, found


def row_numbers(data: DataSpec, tables: list[Array], restarts: int) -> Iterator[str]:
    """The features that only number the rows. Each device's count may have so many `restarts`.

    They go by ones, in each device or through all of them. A column with the name of an id may
    also skip numbers, and start again now and then. In a log that was sorted, it may count down.
    """
    for at, name in enumerate(data.features):
        logs = [x[np.isfinite(x)] for x in (table[:, at] for table in tables)]
        values, steps = np.concatenate(logs), np.concatenate([np.diff(x) for x in logs])
        if data.words(name) or len(steps) < 20 or (values % 1).any():
            continue
        steps *= np.sign(np.median(steps))
        by_ones = max(np.mean(steps == 1), np.mean(np.diff(np.sort(values)) == 1)) > 0.9
        if np.mean(steps > 0) > 0.95 and (
            _ID.search(_words(name)) or (by_ones and np.sum(steps <= 0) <= restarts * len(logs))
        ):
            yield name


def clocks(data: DataSpec, tables: list[Array], restarts: int) -> Iterator[str]:
    """The features with a title of time that hold Unix times, or only run one way.

    Each device's clock may have so many `restarts`, and a rare one besides.
    """
    for at, name in enumerate(data.features):
        if not is_time_title(name, elapsed=True):
            continue
        logs = [x[np.isfinite(x)] for x in (table[:, at] for table in tables)]
        steps = np.concatenate([np.diff(x) for x in logs])
        few, many = sorted([np.sum(steps < 0), np.sum(steps > 0)])
        one_way = many >= 20 and few <= min(many / 20, restarts * len(logs) + many / 1000)
        if one_way or (len(steps) and is_unix_time(np.median(np.concatenate(logs)))):
            yield name


def is_time_title(name: str, elapsed: bool = False) -> bool:
    """`t [s]` is one, and with `elapsed` so is `uptime`. `T` and `total run time` are not."""
    words = _words(name)
    if _COUNTER.search(words) or _MEASUREMENT.search(words):
        return False
    short = re.fullmatch(r"t[\W_]*(m?s\W*)?", name)
    return bool(short or _TIME.search(words) or (elapsed and _ELAPSED.search(words)))


def is_unix_time(count: float) -> bool:
    """From 2001 to 2039, in seconds or a finer unit."""
    return any(1e9 < count / unit < 2.2e9 for unit in (1, 1e3, 1e6, 1e9))


def _words(name: str) -> str:
    """`totalMile_2` is `total mile`."""
    return re.sub(r"[_\d]", " ", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name)).lower()


def _changes(x: Array, time: Array | None) -> Array:
    rows = np.flatnonzero(np.isfinite(x))
    rows = rows[np.diff(x[rows], prepend=np.nan) != 0]
    times = np.full(len(rows), np.nan) if time is None else time[rows]
    return np.array([x[rows[:-1]], x[rows[1:]], np.diff(rows), np.diff(times)])


def _angle(values: Array, changes: _Changes, words: str) -> Recognised | None:
    """It fills one turn, and passes from end to end in steps like its others.

    A load that switches between 0 and about 350 lands on one value, or takes far larger steps.
    """
    start = 0 if values.min() >= 0 else -180
    if not start <= values.min() < start + 15 or not start + 345 < values.max() <= start + 360:
        return None
    steps = changes.after - changes.before
    turns = (steps + 180) % 360 - 180
    crossing = np.abs(steps) > 180
    if not (np.abs(steps) > 315).any() or crossing.all() or _MEASUREMENT.search(words):
        return None
    found = Recognised("angle", f"it wraps around between {start + 360} and {start}")
    if _ANGLE.search(words):
        return found if len(np.unique(values)) >= 8 else None
    ends = np.sort([changes.before[crossing], changes.after[crossing]], axis=0)
    above, below = np.mean(ends[0] - start), np.mean(start + 360 - ends[1])
    others = np.abs(steps[~crossing])
    # A long step is likelier to cross than a short one, so each is weighted by its length.
    usual = np.sum(others**2) / np.sum(others)
    plain = (
        0.1 < np.mean(turns > 0) < 0.9  # What only climbs and starts again may be a total.
        and np.median(np.abs(turns[crossing])) <= min(45, 3 * usual)
        and (crossing.sum() < 8 or max(above, below) <= 4 * min(above, below) + 1)
        and np.sum(others > 90) <= crossing.sum() / 4
        and min(len(np.unique(end)) for end in ends) >= min(2, crossing.sum())
    )
    return found if plain else None


def _counter(values: Array, changes: _Changes, words: str) -> Recognised | None:
    """It only rises, but for starting again near zero, and is neither a clock nor a level."""
    steps = changes.after - changes.before
    rises, falls = steps[steps > 0], steps < 0
    named = bool(_COUNTER.search(words))
    if len(rises) < (20 if named else 100) or values.min() < 0 or _MEASUREMENT.search(words):
        return None
    tops, near = changes.before[falls], 3 * np.quantile(rises, 0.9)
    resets = changes.after[falls] <= np.minimum(tops / 2, np.maximum(tops / 10, near))
    if resets.sum() > len(rises) / 10 or np.sum(~resets) > named * len(rises) / 200:
        return None
    limit = _ROLLOVERS[np.abs(_ROLLOVERS - values.max()).argmin()]
    if len(tops) and values.max() < limit and (limit - tops <= min(near, limit / 20)).all():
        return Recognised("counter", f"it only rises, and rolls over at {limit:.0f}")
    paces = (rises / np.maximum(span[steps > 0], 1e-9) for span in (changes.rows, changes.seconds))
    if any(np.mean(np.abs(pace / np.median(pace) - 1) < 0.01) > 0.6 for pace in paces):
        return None
    if not named:
        # A smooth climb that is rounded has steps that differ by its resolution at most.
        rough = np.median(np.abs(np.diff(rises))) > max(1.5 * _grain(rises), np.median(rises) / 20)
        if _CLOCK.search(words) or is_unix_time(values.min()) or values.max() <= 100:
            return None
        if not (rough or resets.sum() > 1 or values.min() > 10_000):
            return None
    return Recognised("counter", "it only rises" + ", but for resets" * bool(resets.any()))


def _grain(values: Array) -> float:
    """The least difference between two of the values, beyond the error of floating point."""
    return float(np.diff(np.unique(values.round(6))).min(initial=np.inf))


def _setting(values: Array, changes: _Changes, words: str, sparse: bool) -> Recognised | None:
    """It stands for long, and then jumps. `sparse` says that a long log has silences in it.

    A coarse sensor moves to the next level and flickers, and a stuck one has many other values.
    """
    long = changes.rows >= _LONG_RUN
    if long.sum() < len(long) / 2:
        return None
    levels = np.unique(values)
    found = Recognised("setting", "it stands still, and then jumps to another value")
    if _SETTING.search(words):
        return found if len(long) or sparse else None
    if long.sum() < 3 or len(levels) > _FEW_LEVELS or _MEASUREMENT.search(words):
        return None
    if len(levels) == 2:
        switched = levels.tolist() == [0, 1] or levels[1] - levels[0] > 1
        return found if switched and long.mean() > 0.9 else None
    ranks = np.searchsorted(levels, [changes.before[long], changes.after[long]])
    return found if np.mean(np.abs(ranks[1] - ranks[0]) > 1) >= 0.3 else None
