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


def running_means(start: Array, values: Array, rates: Array) -> Array:
    """After each row, m += rate × (value - m). No rate may be 1."""
    kept = np.cumprod(1 - rates, axis=0)
    return np.asarray(kept * (start + np.cumsum(rates * values / kept, axis=0)))


def running_counts(start: Array | float, steps: Array) -> Array:
    """After each row, count = max(count + step, 0)."""
    total = start + np.cumsum(steps, axis=0)
    return np.asarray(total - np.minimum(np.minimum.accumulate(total, axis=0), 0.0))


class Measured(NamedTuple):
    """Per row and column: the `means` up to `ROUGH`, the absolute `steps`, the signed `jumps`, and
    the `runs` that are `STILL` and `BLANK`. `peaks` has every statistic's, or NaN. That of the
    blanks is of those that have ended."""

    means: Array
    steps: Array
    jumps: Array
    runs: Array
    peaks: Array


class Statistics:
    def __init__(self, last_readings: Array, kinds: Kinds) -> None:
        width, self._kinds = len(last_readings), kinds
        self.means = np.zeros((ROUGH + 1, width))
        self.runs = np.zeros((2, width))
        self.last = np.array([last_readings, *np.full((2, width), np.nan)])
        """Each column's newest reading, score and size."""
        self._counted, self._last_step = np.zeros((2, width))

    def measure(
        self, rows: Array, blank: Array, residuals: Residuals, lively: Array, usual_step: Array
    ) -> Measured:
        """A cell is NaN where it is not to be measured, and `blank` if it had no reading.

        `lively` weighs each column as a sign that the machine is at work.
        """
        read, counted = rows == rows, residuals.score == residuals.score
        signed = self._changes(np.stack([rows, residuals.score, residuals.size], 1), counted.all())
        angle, counter, setting = self._kinds
        signed[:, 0, angle] = difference(signed[:, 0, angle], 0)
        steps = np.abs(signed)
        values = np.repeat(np.where(counted, residuals.score, 0.0)[:, None], ROUGH + 1, 1)
        values[:, ROUGH] = steps[:, 1]
        so_far = self._counted + np.cumsum(counted, axis=0)  # A young mean is of all rows so far.
        rates = np.maximum(_RATES, 1 / np.maximum(so_far, p.WINDOWS[1])[:, None]) * counted[:, None]
        means = running_means(self.means, values, rates)
        bends = np.abs(np.diff(signed[:, 0], axis=0, prepend=self._last_step[None]))
        jumps = np.minimum(np.minimum(steps[:, 0], bends), steps[:, 2] * residuals.spread)
        jumps, self._last_step = jumps * np.sign(signed[:, 0]), signed[-1, 0]

        moved, readings = steps[:, 0] > 0, read.sum(0)
        step = steps[:, 0].sum(0) / np.maximum(readings, 1)
        active = lively * step / np.maximum(np.maximum(usual_step, step), 1e-300)
        others = lively.sum() - lively
        activity = np.where(others > 1e-9, (active.sum() - active) / np.maximum(others, 1e-9), 1.0)
        weight = (
            read
            * activity**2
            * np.where((rows == 0) & ~angle, p.AT_ZERO * (abs(residuals.size) > p.LARGE), 1.0)
        )
        alive = moved | setting | (counter & (rows > 0))
        run_steps = np.where(alive, RESET, weight), np.where(read, RESET, blank)
        runs = running_counts(self.runs, np.stack(run_steps, 1))
        ended = np.vstack([self.runs[1], runs[:-1, 1]]) * read
        self.means, self.runs, self._counted = means[-1], runs[-1], so_far[-1]

        smallest = np.where(moved, steps[:, 0], np.inf).min(0)
        peaks = np.vstack(
            [
                np.where(counted.any(0), np.abs(means).max(0), np.nan),
                np.where(readings, [step, moved.sum(0) / np.maximum(readings, 1)], np.nan),
                np.where((smallest < np.inf) & ~setting, smallest, np.nan),
                np.where(counted.any(0), np.abs(jumps).max(0), np.nan),
                np.where(readings, runs[:, 0].max(0), np.nan),
                ended.max(0),
            ]
        )
        return Measured(means, steps[:, 0], jumps, runs, peaks)

    def _changes(self, values: Array, complete: bool) -> Array:
        """Of each value from the last one that was not NaN."""
        series = np.concatenate([self.last[None], values])
        if not complete:
            newest = np.where(series == series, np.arange(len(series))[:, None, None], 0)
            series = np.take_along_axis(series, np.maximum.accumulate(newest, axis=0), 0)
        self.last, changes = series[-1], series[1:] - series[:-1]
        return np.where(changes == changes, changes, 0.0)
