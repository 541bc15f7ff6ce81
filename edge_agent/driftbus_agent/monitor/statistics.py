"""The running statistics of each column, for a block of rows at a time."""

from typing import NamedTuple

import numpy as np

from driftbus_agent.monitor import parameters as p
from driftbus_agent.monitor.normal import Kinds, Residuals
from driftbus_shared.angles import difference
from driftbus_shared.model import Array

NAMES = (
    *(f"mean {rows}" for rows in p.WINDOWS),  # of the residual's score
    "roughness",  # its mean change from row to row
    "step",  # the column's mean change
    "moves",  # the share of rows with a change
    "resolution",  # the smallest change
    "jump",  # a change that differs from the one before, and that the residual shows too
    "still",  # rows without a change, each weighted by how much the other columns moved
    "blank",  # rows without a reading
)
ROUGH, STEP, MOVES, RESOLUTION, JUMP, STILL, BLANK = range(len(p.WINDOWS), len(NAMES))
RECENT, LASTING = 1, 2
"""The means over 16 and over 64 rows."""
RESET = -1e9
"""A step that takes any count back to 0."""

_RATES = 1 / np.array([*p.WINDOWS, p.PERIOD])[:, None]
_OF_READINGS = np.array([STEP, MOVES, STILL])


def running_means(start: Array, values: Array, rates: Array, kept: Array | None = None) -> Array:
    """After each row, m += rate × (value - m). No rate may be 1. `kept` is `kept_by(rates)`."""
    kept = kept_by(rates) if kept is None else kept
    means: Array = kept * (start + np.add.accumulate(rates * values / kept))
    return means


def kept_by(rates: Array) -> Array:
    """The share of its start that a running mean has left after each row."""
    return np.multiply.accumulate(1 - rates)


def running_counts(start: Array | float, steps: Array) -> Array:
    """After each row, count = max(count + step, 0)."""
    total = start + np.add.accumulate(steps)
    counts: Array = total - np.minimum(np.minimum.accumulate(total), 0.0)
    return counts


def everywhere(mask: Array) -> bool:
    """On a block, `all` takes several times as long. So does `any`, against `count_nonzero`."""
    return 0 not in mask.tobytes()


class Measured(NamedTuple):
    """Per row and column: the `means` up to `ROUGH`, the signed `changes`, the absolute `steps` and
    `jumps`, and the `runs` that are `STILL` and `BLANK`. `peaks` has every statistic's, or NaN.
    That of the blanks is of those that have ended. No mean is larger than its `largest`."""

    means: Array
    changes: Array
    steps: Array
    jumps: Array
    runs: Array
    peaks: Array
    largest: Array


class _Weights(NamedTuple):
    """Of a block's running means. They depend only on which cells count, which is mostly as in the
    block before. `so_far` counts those, and `unmeasured` is NaN in a column with none, or 0."""

    key: bytes
    rates: Array
    kept: Array
    so_far: Array
    unmeasured: Array


class Statistics:
    def __init__(self, last_readings: Array, kinds: Kinds) -> None:
        width, self._kinds = len(last_readings), kinds
        self._has_angles = bool(kinds.angle.any())
        self.means = np.zeros((ROUGH + 1, width))
        self.runs = np.zeros((2, width))
        self.last = np.array([last_readings, *np.full((2, width), np.nan)])
        """Each column's newest reading, score and size."""
        self._last_change = np.zeros((1, width))
        self._weights = _Weights(b"", *np.zeros((4, width)))

    def measure(
        self, rows: Array, blank: Array, residuals: Residuals, sound: Array, usual: Array
    ) -> Measured:
        """A cell is NaN where it is not to be measured, and `blank` if it had no reading.

        The `sound` columns show whether the machine is at work. `usual` are the mean peaks.
        """
        read, counted = rows == rows, residuals.score == residuals.score
        (angle, counter, setting), complete = self._kinds, everywhere(read)
        signed = self._changes(np.array((rows, residuals.score, residuals.size)))
        changes = signed[0]
        if self._has_angles:
            changes[:, angle] = difference(changes[:, angle], 0)
        absolute = np.abs(signed)
        steps = absolute[0]
        weights = self._weigh(counted)
        values = np.where(counted, residuals.score, 0.0)[:, None].repeat(ROUGH + 1, 1)
        values[:, ROUGH] = absolute[1]
        means = running_means(self.means, values, weights.rates, weights.kept)
        bends = np.abs(changes - np.concatenate((self._last_change, changes[:-1])))
        jumps = np.minimum(np.minimum(steps, bends), absolute[2] * residuals.spread)

        moved, readings = steps > 0, float(len(rows)) if complete else np.maximum(read.sum(0), 1)
        largest, peaks = np.abs(means).max(0), np.zeros(usual.shape)
        peaks[: ROUGH + 1] = largest + weights.unmeasured
        peaks[JUMP] = jumps.max(0) + weights.unmeasured
        peaks[STEP] = step = steps.sum(0) / readings
        peaks[MOVES] = moved.sum(0) / readings
        peaks[RESOLUTION] = np.fmin.reduce(np.where(moved & ~setting, steps, np.nan))
        runs = np.zeros((len(rows), *self.runs.shape))
        if not (everywhere(moved) or everywhere(alive := moved | setting | (counter & (rows > 0)))):
            at_zero = np.where((rows == 0) & ~angle, p.AT_ZERO * (abs(residuals.size) > p.LARGE), 1)
            weight = read * _activity(step, usual[STEP], usual[MOVES] * sound) ** 2 * at_zero
            runs[:, 0] = still = running_counts(self.runs[0], np.where(alive, RESET, weight))
            peaks[STILL] = still.max(0)
        if complete:
            peaks[BLANK] = self.runs[1]
        else:
            runs[:, 1] = blanks = running_counts(self.runs[1], np.where(read, RESET, blank))
            peaks[BLANK] = (np.concatenate((self.runs[1:], blanks[:-1])) * read).max(0)
            peaks[_OF_READINGS] += np.where(read.any(0), 0.0, np.nan)
        self.means, self.runs, self._last_change = means[-1], runs[-1], changes[-1:]
        return Measured(means, changes, steps, jumps, runs, peaks, largest)

    def _weigh(self, counted: Array) -> _Weights:
        """A young mean is of all rows so far."""
        weights = self._weights
        if weights.key != (key := counted.tobytes() + weights.so_far.tobytes()):
            so_far = weights.so_far + counted.cumsum(0)
            young = 1 / np.maximum(so_far, p.WINDOWS[1])
            rates = np.maximum(_RATES, young[:, None]) * counted[:, None]
            unmeasured = np.where(so_far[-1] > weights.so_far, 0.0, np.nan)
            so_far = np.minimum(so_far[-1], p.WINDOWS[-1])
            weights = self._weights = _Weights(key, rates, kept_by(rates), so_far, unmeasured)
        return weights

    def _changes(self, tables: Array) -> Array:
        """Of each value from the last one in its column that was not NaN."""
        series = np.concatenate((self.last[:, None], tables), 1)
        known = series == series
        complete = everywhere(known)
        if not (complete or everywhere(known == known[:, :1])):
            places = np.arange(series.size).reshape(series.shape)
            series = series.take(np.maximum.accumulate(np.where(known, places, places[:, :1]), 1))
        changes: Array = series[:, 1:] - series[:, :-1]
        self.last = series[:, -1]
        return changes if complete else np.where(changes == changes, changes, 0.0)


def _activity(step: Array, usual_step: Array, lively: Array) -> Array:
    """For each column, how much the others moved, from 0 to 1. `lively` weighs them."""
    active = lively * step / np.maximum(np.maximum(usual_step, step), 1e-300)
    others = lively.sum() - lively
    return np.where(others > 1e-9, (active.sum() - active) / np.maximum(others, 1e-9), 1.0)
