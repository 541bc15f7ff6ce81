"""Medians by sorting. `np.median` spends most of its time on being general, and imports `numpy.ma`,
which costs an agent 1.4 MiB."""

import numpy as np

from driftbus_shared.model import Array


def median(values: Array) -> float:
    """Of one or more numbers, none of them NaN."""
    ordered = np.sort(values)
    return float(ordered.item(len(values) // 2) + ordered.item((len(values) - 1) // 2)) / 2


def column_medians(rows: Array) -> Array:
    """Of each column's numbers that are not NaN. A column without any gives NaN."""
    ordered, columns = np.sort(rows, axis=0), np.arange(rows.shape[1])
    if not len(rows):
        return np.full(len(columns), np.nan)
    count = np.count_nonzero(ordered == ordered, axis=0)
    return np.asarray((ordered[count // 2, columns] + ordered[(count - 1) // 2, columns]) / 2)
