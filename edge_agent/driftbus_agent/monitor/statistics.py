"""Six statistics of each column, and how large each may be.

They are the mean of its residual over 4, 16, 64 and 256 rows; its jump from the 16 rows before; and
how rough its residual is. Real residuals have heavy tails and long memories, so no limit comes from
a variance. Each is a multiple of what that statistic has reached before.
"""

import functools

import numpy as np

from driftbus_agent.monitor.normal import Moments
from driftbus_shared.findings import STATISTICS, WINDOWS
from driftbus_shared.model import Array

GROUP = WINDOWS[0]
"""Rows that are summarised together."""
PERIOD = 64
"""Rows that are learned together, and of which each statistic's peak is kept."""
PERIODS = 256
"""How many peaks are kept."""
PAST = WINDOWS[-1] // GROUP
JUMP, ROUGH = range(len(WINDOWS), STATISTICS)
LIVELY = 0.25
"""A column that changes in fewer rows than this is a setting or a state, and is not judged."""

_USUAL = 0.96
"""The quantile of the peaks that is usual."""
_YOUNG = 3.0
"""A limit is twice as wide when its window has been seen this many times, and less later."""
_LEAST, _LEAST_JUMP = 1.2, 0.5
"""In the column's standard deviations: less is not worth telling, however exactly it is known.
The first is for one group, and falls with the fourth root of the rows."""
_BEFORE_JUMP, _ROUGH_GROUPS = 4, 8
_ROWS = np.array([*WINDOWS, GROUP, GROUP * _ROUGH_GROUPS])[:, None]


def summarise(residuals: Array, standardised: Array, last: Array) -> Array:
    """(groups, 3, columns): each group's residual, value and roughness. `last` came before."""
    summary = np.empty((len(residuals) // GROUP, 3, residuals.shape[1]))
    residuals = residuals.reshape(len(summary), GROUP, -1)
    summary[:, 0] = np.add.reduce(residuals, 1) / GROUP
    summary[:, 1] = np.add.reduce(standardised.reshape(residuals.shape), 1) / GROUP
    summary[:, 2] = np.minimum.reduce(np.abs(residuals[:, 1:] - residuals[:, :-1]), 1)
    if (blank := np.isnan(summary[:, 1])).any():
        for at in np.flatnonzero(blank.any(1)):
            summary[at, 1] = np.where(
                blank[at], summary[at - 1, 1] if at else last[1], summary[at, 1]
            )
    return summary


def of(series: Array) -> Array:
    """(groups, statistics, columns), for the summaries that follow the first `PAST`."""
    groups, width = len(series) - PAST, series.shape[-1]
    return np.asarray(_filters(groups) @ series.reshape(-1, width)).reshape(
        groups, STATISTICS, width
    )


def usual(peaks: Array) -> Array:
    rank = int(_USUAL * len(peaks) - 1e-9)
    return np.asarray(np.partition(peaks.astype(float), rank, axis=0)[rank])


def limits(
    usual: Array, moments: Moments, unexplained: Array, factor: float
) -> tuple[Array, Array]:
    """Where each statistic is unusual, and where it is also worth telling.

    None is below `factor` standard deviations of the residual.
    """
    counts = moments.count.diagonal()
    youth = 1 + _YOUNG * np.maximum(_ROWS, PERIOD) / np.maximum(counts - PERIOD, 1)
    least = _LEAST * (GROUP / _ROWS) ** 0.25 / unexplained
    least[JUMP] = _LEAST_JUMP
    least[ROUGH] /= 2
    unusual = np.where(moments.changes > LIVELY, factor * youth * np.maximum(usual, 1), np.inf)
    return unusual, np.maximum(unusual, least)


@functools.cache
def _filters(groups: int) -> Array:
    filters = np.zeros((groups, STATISTICS, PAST + groups, 3))
    for at, end in enumerate(range(PAST + 1, PAST + groups + 1)):
        for statistic, rows in enumerate(WINDOWS):
            filters[at, statistic, end - rows // GROUP : end, 0] = GROUP / rows
        filters[at, JUMP, end - 1 - _BEFORE_JUMP : end - 1, 1] = -1 / _BEFORE_JUMP
        filters[at, JUMP, end - 1, 1] = 1
        filters[at, ROUGH, end - _ROUGH_GROUPS : end, 2] = 1 / _ROUGH_GROUPS
    return filters.reshape(groups * STATISTICS, -1)
