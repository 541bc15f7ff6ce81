"""The numbers of the masked sum "normal": how each group of columns behaves within a device, how
far the monitor's statistics go, and how the devices' means differ.

Each figure is relative to the fleet's *reference*, the geometric mean of its size over the members.
A member holds its figure to four times that, so a broken one blinds nobody. For the next reference
it adds the figure's logarithm, also within a factor of four. Over a few sums that closes in on the
members' median, which no sum could give at once.

A figure that has no reference yet goes in as it is, and the coordinator holds the members' mean to
four times their geometric mean. A spread may be of any size, so it counts as the geometric mean.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pydantic import Field

from driftbus_shared.config import Frozen
from driftbus_shared.findings import MAX_NORMALS, Normal, column_slices
from driftbus_shared.masked_sums import MAX_MEMBERS, BadInvitation, Recipe, pack_terms
from driftbus_shared.model import Array
from driftbus_shared.spec import DataSpec
from driftbus_shared.sums import LARGEST, Doubles, Sums

PEAKS = 11
"""The monitor's statistics of each column."""
OUTLIER = 4.0
_FARTHEST, _FARTHEST_AT_FIRST = 1e3, 1e9
"""A figure lies within this factor of its unit. The first sum has no units, and wider integers."""


class GroupTerms(Frozen):
    """`references` has a logarithm, or NaN, for each spread, each level and each peak."""

    columns: tuple[str, ...]
    references: Doubles


class Terms(Frozen):
    """No member weighs more than so many `rows`."""

    groups: tuple[GroupTerms, ...] = Field(max_length=MAX_NORMALS)
    rows: int = Field(ge=1)

    @property
    def first(self) -> bool:
        return all(np.isnan(group.references).all() for group in self.groups)

    @property
    def farthest(self) -> float:
        return _FARTHEST_AT_FIRST if self.first else _FARTHEST


class Opened(Frozen):
    """One group of columns in a sum. `logs` sums the logarithms of so many members' `sizes`."""

    normal: Normal
    sizes: Doubles
    logs: Doubles

    def renamed(self, columns: tuple[str, ...]) -> "Opened":
        """The same places. A column that has another name now is unmeasured."""
        old, levels = self.normal, self.normal.levels
        kept = np.array([a == b for a, b in zip(old.relations.columns, columns, strict=True)])
        normal = Normal(
            relations=old.relations.select(columns),
            peaks=old.peaks.weighted(np.tile(kept, PEAKS)),
            levels=levels and levels.select(columns),
        )
        figures = np.tile(kept, references_of(1))
        return Opened(normal=normal, sizes=self.sizes * figures, logs=self.logs * figures)


class _Part(NamedTuple):
    """The matrices are upper triangles."""

    sizes: Array
    logs: Array
    rows: Array
    products: Array
    peak_rows: Array
    peaks: Array
    peak_squares: Array
    devices: Array
    weights: Array
    levels: Array
    level_products: Array


def normal_name(data: DataSpec, column: str) -> str:
    """What a column's normal is kept under. Under another kind, or with a rate in another unit, it
    has another name, and so nothing that was learned or pooled before is taken for it."""
    kind = data.kinds.get(column)
    unit = (" per hour" if data.time else " per row") * (kind == "counter")
    return f"{column}\t{kind}{unit}" if kind else column


def without_kinds(names: Sequence[str]) -> list[str]:
    return [name.partition("\t")[0] for name in names]


def column_groups(data: DataSpec) -> list[tuple[str, ...]]:
    columns = [normal_name(data, column) for column in data.columns]
    return [tuple(columns[at]) for at in column_slices(len(columns))[:MAX_NORMALS]]


def references_of(width: int) -> int:
    return (2 + PEAKS) * width


def recipe(terms: Terms) -> Recipe:
    length = sum(sum(_lengths(len(group.columns))) for group in terms.groups)
    bits, bound = 128 if terms.first else 64, 2 * terms.farthest**2
    return Recipe(length=length, bits=bits, bound=bound, terms=pack_terms(terms))


def numbers(normals: Sequence[Normal], terms: Terms, weight: float, *, alone: bool) -> Array:
    """`weight` is the device's secret one, for its levels. Devices that are `alone` send too seldom
    for references that move step by step."""
    own = [(one.relations.columns, (references_of(len(one.relations.columns)),)) for one in normals]
    if own != [(group.columns, group.references.shape) for group in terms.groups]:
        raise BadInvitation("its columns are not this device's")
    step = math.inf if alone else math.log(OUTLIER)
    parts = (
        _part(normal, group.references, terms, weight, step)
        for normal, group in zip(normals, terms.groups, strict=True)
    )
    return np.concatenate([array for part in parts for array in part])


def opened(total: Array, terms: Terms, rows: float) -> list[Opened]:
    """Valid statistics, whatever the numbers are. A member of full weight stands for `rows`."""
    lengths = [length for group in terms.groups for length in _lengths(len(group.columns))]
    arrays = iter(np.split(total, np.cumsum(lengths)))
    parts = (_Part(*(next(arrays) for _ in _Part._fields)) for _ in terms.groups)
    return [
        _opened(part, group, rows, terms.farthest)
        for part, group in zip(parts, terms.groups, strict=True)
    ]


def _lengths(width: int) -> list[int]:
    sizes, pairs, peaks = references_of(width), width * (width + 1) // 2, PEAKS * width
    return [sizes, sizes, width, pairs, peaks, peaks, peaks, width, width, width, pairs]


def _part(own: Normal, references: Array, terms: Terms, weight: float, step: float) -> _Part:
    """A device on which a column has never moved says nothing of how far it does."""
    relations, peaks, width = own.relations, own.peaks, len(own.relations.columns)
    spread, pairs = np.sqrt(relations.variance), np.triu_indices(width)
    level, peak = np.abs(relations.mean) + spread, np.abs(peaks.mean) + np.sqrt(peaks.variance)
    sizes = np.concatenate([spread, level, peak])
    has, known = sizes > 0, references == references
    logs = np.log(np.where(has, sizes, 1.0))
    logs = np.where(known, logs.clip(references - step, references + step), logs)
    units = np.exp(np.where(known, references, 0.0))
    most = np.where(known, OUTLIER, terms.farthest)
    per_unit = np.minimum(sizes / units, most) / np.where(has, sizes, np.inf)
    per_spread, _, per_peak = np.split(per_unit, [width, 2 * width])

    shares = np.minimum(relations.count / terms.rows, 1) * has[:width]
    per_spread = np.where(known[:width], per_spread, 1 / np.where(spread > 0, spread, np.inf))
    scale = np.sqrt(shares) * per_spread
    peak_shares, mean = np.minimum(peaks.count / terms.rows, 1), peaks.mean * per_peak
    unit = units[width : 2 * width]
    fits = (level < unit * terms.farthest) & ((level > unit / terms.farthest**0.5) | (level == 0))
    placed = (relations.count > 0) & (known[width : 2 * width] | fits)
    z = (relations.mean / unit).clip(-terms.farthest, terms.farthest) * placed
    return _Part(
        sizes=has,
        logs=logs * has,
        rows=shares,
        products=(relations.covariance * np.outer(scale, scale))[pairs],
        peak_rows=peak_shares,
        peaks=peak_shares * mean,
        peak_squares=peak_shares * (mean**2 + peaks.variance * per_peak**2),
        devices=placed,
        weights=weight * placed,
        levels=weight * z,
        level_products=weight * np.outer(z, z)[pairs],
    )


def _opened(part: _Part, group: GroupTerms, rows: float, farthest: float) -> Opened:
    columns, width, known = group.columns, len(group.columns), group.references == group.references
    sizes = part.sizes.round().clip(0, MAX_MEMBERS)
    logs = _ratio(part.logs, sizes).clip(-math.log(LARGEST), math.log(LARGEST / _FARTHEST))
    units = np.exp(np.where(known, group.references, 0.0))
    spread, level, peak = np.split(units, [width, 2 * width])
    spread = np.where(known[:width], spread, np.exp(logs[:width]))

    count = part.rows.clip(0, MAX_MEMBERS)
    within = _ratio(_symmetric(part.products, width), np.sqrt(np.outer(count, count)))
    relations = _sums(columns, rows * count, np.zeros(width), within, spread, OUTLIER)

    count = part.peak_rows.clip(0, MAX_MEMBERS)
    mean = _ratio(part.peaks, count).clip(0, farthest)
    variance = (_ratio(part.peak_squares, count) - mean**2).clip(0, farthest**2)
    held = _ratio(OUTLIER * np.exp(logs[2 * width :]), mean).clip(max=1)
    peak = np.where(known[2 * width :], peak, held)
    names = tuple(map(str, range(len(mean))))
    peaks = Sums.from_variance(names, rows * count, mean * peak, variance * peak**2)

    weights = part.weights.clip(0)
    mean = _ratio(part.levels, weights).clip(-farthest, farthest)
    between = _ratio(_symmetric(part.level_products, width), np.minimum.outer(weights, weights))
    devices = part.devices.round().clip(0, MAX_MEMBERS)
    levels = _sums(columns, devices, mean, between - np.outer(mean, mean), level, farthest)
    normal = Normal(relations=relations, peaks=peaks, levels=levels)
    return Opened(normal=normal, sizes=sizes, logs=logs * sizes)


def _sums(
    columns: tuple[str, ...], count: Array, mean: Array, covariance: Array, unit: Array, most: float
) -> Sums:
    """With the nearest covariance that data could have, and spreads of at `most` so many units."""
    spread = np.sqrt(covariance.diagonal().clip(0)) * (count > 0)
    values, vectors = np.linalg.eigh(_ratio(covariance, np.outer(spread, spread)).clip(-1, 1))
    correlation = (vectors * values.clip(0)) @ vectors.T
    root = np.minimum(spread, most) * unit * np.sqrt(count)
    root = _ratio(root, np.sqrt(correlation.diagonal()))
    scatter = (correlation + correlation.T) / 2 * np.outer(root, root)
    return Sums(columns=columns, count=count, mean=mean * unit * (count > 0), scatter=scatter)


def _symmetric(triangle: Array, width: int) -> Array:
    matrix = np.zeros((width, width))
    matrix[np.triu_indices(width)] = triangle
    return matrix + np.triu(matrix, 1).T


def _ratio(above: Array, below: Array) -> Array:
    return np.asarray(np.divide(above, below, out=np.zeros(above.shape), where=below > 0))
