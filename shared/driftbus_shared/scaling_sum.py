"""The numbers of the masked sums "scaling" and "target", from which a scaling follows.

For each column, a member adds w, w m and w (m² + s²), from its mean m and spread s and a secret
weight w around 1. So each device counts about once, however many rows it has, and the sums from
before and after it joined do not give its figures by their difference.

Nobody can check a part, so the member holds m and s to the recipe's `Bounds` itself. It also adds
its `Votes`, which tell the coordinator how many members the bounds are too narrow or too wide for.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from driftbus_shared import privacy
from driftbus_shared.config import Frozen
from driftbus_shared.masked_sums import MAX_MEMBERS, Recipe, pack_terms
from driftbus_shared.model import Array
from driftbus_shared.sums import LARGEST, Doubles, Sums

_BASE = 2 * MAX_MEMBERS
"""A column's votes are the digits of one number, in this base."""
_NUMBERS = 4


class Bounds(Frozen):
    """A mean may lie `reach` from the `centre`, and a spread may be `widest`. Both are infinite
    for a column that the fleet has not seen move. A spread from `wide` on is a vote for that."""

    centre: Doubles
    reach: Doubles
    widest: Doubles
    wide: Doubles

    @property
    def finite(self) -> bool:
        return bool(np.isfinite(self.unit).all())

    @property
    def unit(self) -> Array:
        return np.asarray(np.maximum(self.reach, self.widest))


class Terms(Frozen):
    """With `lone_target`, the last column is the target, which too few devices have for a sum of
    its own."""

    bounds: Bounds
    lone_target: bool = False


class Votes(NamedTuple):
    """For each column, how many members have measured it, seen it move, have a wide spread, and
    lie beyond the bounds."""

    measured: Array
    moved: Array
    wide: Array
    beyond: Array


def recipe(terms: Terms) -> Recipe:
    """Without bounds a column may be of any size, which takes wide integers."""
    bounds = terms.bounds
    bits, bound = (64, float(_BASE**4)) if bounds.finite else (384, 16 * LARGEST**2)
    return Recipe(
        length=_NUMBERS * len(bounds.centre), bits=bits, bound=bound, terms=pack_terms(terms)
    )


def bounded(own: Sums, bounds: Bounds) -> tuple[Sums, Votes]:
    """As one device's. A column that is too wide shrinks towards the centre, mean and all.

    The mean of a column that stands still was rounded. It is taken to lie as near the centre as
    that allows, so that the rounding does not pass for a spread.
    """
    measured, spread, offset = own.count > 0, np.sqrt(own.variance), own.mean - bounds.centre
    slack = privacy.still_step(own.mean) / 2 * ((spread == 0) & np.isfinite(bounds.reach))
    offset -= offset.clip(-slack, slack)
    beyond = measured & ((spread > bounds.widest) | (np.abs(offset) > bounds.reach))
    shrink = np.minimum(bounds.widest / np.where(spread > 0, spread, bounds.widest.clip(max=1)), 1)
    mean = bounds.centre + (shrink * offset).clip(-bounds.reach, bounds.reach)
    held = Sums.from_variance(own.columns, measured * 1.0, mean, (shrink * spread) ** 2)
    return held, Votes(*np.array([measured, spread > 0, spread >= bounds.wide, beyond], float))


def numbers(own: Sums, bounds: Bounds, weight: float) -> list[Fraction]:
    held, votes = bounded(own, bounds)
    digits = (_BASE ** np.arange(len(votes)) @ np.array(votes)).tolist()
    figures = held.count * weight, held.mean, held.variance, bounds.centre, _units(bounds)
    part = []
    for packed, column in zip(digits, np.transpose(figures).tolist(), strict=True):
        w, mean, variance, centre, unit = map(Fraction, column)
        z = (mean - centre) / unit
        part += [Fraction(packed), w, w * z, w * (z * z + variance / unit**2)]
    return part


def opened(columns: Sequence[str], total: list[Fraction], bounds: Bounds) -> tuple[Sums, Votes]:
    """The group's figures, with its members as their count. They keep to the bounds even if a
    member has not."""
    figures = np.zeros((2 + len(Votes._fields), len(columns)))
    units = _units(bounds).tolist()
    for at, (centre, unit) in enumerate(zip(bounds.centre.tolist(), units, strict=True)):
        packed, w, first, second = total[_NUMBERS * at : _NUMBERS * (at + 1)]
        if w > 0:
            digits = [round(packed) // _BASE**place % _BASE for place in range(len(Votes._fields))]
            mean = Fraction(centre) + Fraction(unit) * first / w
            variance = max(second / w - (first / w) ** 2, Fraction(0)) * Fraction(unit) ** 2
            figures[:, at] = [float(mean), float(variance), *digits]
    votes = Votes(*figures[2:])
    means = figures[0].clip(bounds.centre - bounds.reach, bounds.centre + bounds.reach)
    variances = np.minimum(figures[1], bounds.reach**2 + bounds.widest**2)
    return Sums.from_variance(columns, votes.measured, means, variances), votes


def unbounded(centre: Array) -> Bounds:
    endless = np.full(len(centre), math.inf)
    return Bounds(centre=centre, reach=endless, widest=endless, wide=endless)


def _units(bounds: Bounds) -> Array:
    return bounds.unit if bounds.finite else np.ones(len(bounds.centre))
