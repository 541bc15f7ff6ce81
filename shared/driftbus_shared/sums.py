"""Statistics of named columns that add up across rows, periods and devices.

Column i has a count nᵢ, a mean mᵢ and a scatter Sᵢᵢ = Σ (xᵢ - mᵢ)². With *products*, the scatter is
the matrix Sᵢⱼ = Σ (xᵢ - mᵢ)(xⱼ - mⱼ), in which a missing cell counts as its column's mean. So it is
positive semi-definite, whichever cells are missing. Two parts a and b add up as in Chan, Golub and
LeVeque (1979). With dᵢ = mᵢᵇ - mᵢᵃ and wᵢ = nᵢᵃ nᵢᵇ / nᵢ:

    nᵢ = nᵢᵃ + nᵢᵇ        mᵢ = mᵢᵃ + dᵢ nᵢᵇ / nᵢ        Sᵢⱼ = Sᵢⱼᵃ + Sᵢⱼᵇ + √(wᵢ wⱼ) dᵢ dⱼ

That is exact for counts, means and variances, and for the products of columns with no missing cell.

>>> bus = Sums.of(("speed", "load"), [[10, 1], [30, np.nan]])
>>> van = Sums.of(("speed",), [[50]])
>>> (bus + van).mean.tolist()
[30.0, 1.0]
"""

from collections.abc import Sequence
from typing import Annotated, Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from pydantic import PlainSerializer, PlainValidator, model_validator

from driftbus_shared.config import Frozen
from driftbus_shared.model import Array

LARGEST = 1e30
"""No mean or spread is larger than this, so that no square overflows."""

_MAX_COUNT = 2.0**53
_LEAST = np.array([[0], [-LARGEST], [0]])
_MOST = np.array([[_MAX_COUNT], [LARGEST], [LARGEST**2]])
"""Of a count, a mean and a variance."""


def _doubles(value: object) -> Array:
    try:
        return np.asarray(value, np.float64)
    except (TypeError, ValueError, OverflowError):
        raise ValueError("expected a list of numbers, or such lists of one length") from None


def _listed(array: Array) -> object:
    return array.tolist()


Doubles: TypeAlias = Annotated[Array, PlainValidator(_doubles), PlainSerializer(_listed)]


class Sums(Frozen):
    """A column with a `count` of 0 is unmeasured. The arrays are shared: never write to them.

    `model_dump()` gives lists of doubles, fit for msgpack and JSON, and `model_validate` checks and
    reads them.
    """

    columns: tuple[str, ...]
    count: Doubles
    mean: Doubles
    scatter: Doubles

    @model_validator(mode="after")
    def _check(self) -> Self:
        count, scatter, width = self.count, self.scatter, len(self.columns)
        if len(set(self.columns)) != width:
            raise ValueError("a column is named twice")
        if not count.shape == self.mean.shape == (width,):
            raise ValueError("expected a count and a mean for each column")
        if scatter.shape not in ((width,), (width, width)):
            raise ValueError("expected a scatter for each column, or for each pair")
        squares = self._squares
        sound = (count >= 0) & (count <= _MAX_COUNT) & (np.abs(self.mean) <= LARGEST)
        if not (sound.all() and ((squares >= 0) & (squares <= 4 * LARGEST**2 * count)).all()):
            raise ValueError("a count, mean or scatter is out of range, or not finite")
        if self.products:
            most = _outer(np.sqrt(squares) + 1e-150)  # The square of a tiny spread rounds to 0.
            if not (np.abs(scatter) <= 1.001 * most).all():
                raise ValueError("a correlation is beyond ±1, or not finite")
            if not (np.abs(scatter - scatter.T) <= 0.001 * most).all():
                raise ValueError("the products are not symmetric")
        return self

    @classmethod
    def of(cls, columns: Sequence[str], rows: ArrayLike, products: bool = False) -> "Sums":
        """NaN is a missing cell. With no rows, every column is unmeasured."""
        values = np.asarray(rows, np.float64)
        values = values.reshape(len(values), len(columns)).clip(-LARGEST / 2, LARGEST / 2)
        if len(values) and not np.count_nonzero(np.isnan(total := np.add.reduce(values, 0))):
            count = np.full(len(columns), float(len(values)))
            centred = values - (mean := total / count)
        else:
            present = ~np.isnan(values)
            count = present.sum(0, dtype=np.float64)
            mean = _ratio(np.where(present, values, 0.0).sum(0), count)
            centred = np.where(present, values - mean, 0.0)
        scatter = centred.T @ centred if products else np.square(centred).sum(0)
        return _unchecked(tuple(columns), count, mean, scatter)

    @classmethod
    def from_variance(
        cls, columns: Sequence[str], count: Array, mean: Array, variance: Array
    ) -> "Sums":
        """Means and spreads are held to `LARGEST`. An unmeasured column's are ignored."""
        mean = np.where(count > 0, mean.clip(-LARGEST, LARGEST), 0.0)
        return _unchecked(tuple(columns), count, mean, np.minimum(variance, LARGEST**2) * count)

    @property
    def products(self) -> bool:
        return self.scatter.ndim == 2

    @property
    def variance(self) -> Array:
        """Sᵢᵢ / nᵢ, and 0 for an unmeasured column."""
        return _ratio(self._squares, self.count)

    @property
    def covariance(self) -> Array:
        """Sᵢⱼ / √(nᵢ nⱼ). Without products, the columns count as uncorrelated."""
        if not self.products:
            return np.diag(self.variance)
        return _ratio(self.scatter, _outer(np.sqrt(self.count)))

    @property
    def _squares(self) -> Array:
        return self.scatter.diagonal() if self.products else self.scatter

    def __add__(self, other: "Sums") -> "Sums":
        """Over the columns of either, these first. It has products only if both have."""
        if other.columns != self.columns:
            columns = tuple(dict.fromkeys(self.columns + other.columns))
            return self.select(columns) + other.select(columns)
        count = self.count + other.count
        share = _ratio(other.count, count)
        mean = np.where(self.count > 0, self.mean + share * (other.mean - self.mean), other.mean)
        apart = np.sqrt(self.count * share) * (other.mean - self.mean)
        if self.products and other.products:
            scatter = self.scatter + other.scatter + _outer(apart)
        else:
            scatter = self._squares + other._squares + apart * apart
        return _unchecked(self.columns, count, mean, scatter)

    def weighted(self, factor: float | Array) -> "Sums":
        """As if each row counted `factor` times, in all columns or in each. 0 forgets a column."""
        factors = np.full(self.count.shape, factor, np.float64)
        scatter = self.scatter * (_outer(np.sqrt(factors)) if self.products else factors)
        mean = np.where(factors > 0, self.mean, 0.0)
        return _unchecked(self.columns, self.count * factors, mean, scatter)

    def at_most(self, count: float) -> "Sums":
        """Weighted down, so that no column counts more than `count` rows."""
        if not np.count_nonzero(self.count > count):
            return self
        return self.weighted(count / np.maximum(self.count, count))

    def select(self, columns: Sequence[str]) -> "Sums":
        """These columns, in this order. Those that it lacks are unmeasured."""
        if (columns := tuple(columns)) == self.columns:
            return self
        places = {name: at for at, name in enumerate(self.columns)}
        at = np.array([places.get(name, -1) for name in columns], int)
        count, mean, scatter = (np.pad(a, (0, 1)) for a in (self.count, self.mean, self.scatter))
        pairs = np.ix_(at, at) if self.products else at
        return _unchecked(columns, count[at], mean[at], scatter[pairs])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sums) and self.model_dump() == other.model_dump()


def without_names(sums: Sums) -> dict[str, Any]:
    """The short form: `mean`, `variance`, and whole counts, given once if they are all equal."""
    counts = [round(count) for count in sums.count.tolist()]
    count = counts[0] if len(set(counts)) == 1 else counts
    return {"count": count, "mean": sums.mean.tolist(), "variance": sums.variance.tolist()}


def _numbered(value: object) -> Sums:
    """The short form, with columns named "0", "1" and so on. Every update passes here, so all its
    figures are checked as one array."""
    match value:
        case Sums():
            return value
        case {"count": count, "mean": list(mean), "variance": variance}:
            counts = count if isinstance(count, list) else [count] * len(mean)
            figures = _doubles([counts, mean, variance])
            if figures.ndim == 2 and ((figures >= _LEAST) & (figures <= _MOST)).all():
                columns = tuple(map(str, range(len(mean))))
                return _unchecked(columns, figures[0], figures[1], figures[0] * figures[2])
    raise ValueError("expected a count, a mean and a variance for each column, none out of range")


UnnamedSums: TypeAlias = Annotated[Sums, PlainValidator(_numbered), PlainSerializer(without_names)]
"""Sums without products that travel in the short form, since the receiver knows their columns."""


def _unchecked(columns: tuple[str, ...], count: Array, mean: Array, scatter: Array) -> Sums:
    return Sums.model_construct(columns=columns, count=count, mean=mean, scatter=scatter)


def _ratio(above: Array, below: Array) -> Array:
    if np.count_nonzero(some := below > 0) == some.size:
        return np.asarray(above / below)
    return np.asarray(np.divide(above, below, out=np.zeros(above.shape), where=some))


def _outer(vector: Array) -> Array:
    return vector * vector[:, None]
