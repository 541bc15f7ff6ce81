"""Finding samples whose terms add up to given totals, by Levenberg and Marquardt's method.

The equations are whitened first: the entries of a Gram matrix are so strongly correlated that
plain least squares stalls long before it has read anything.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from driftbus_shared.model import Array
from driftbus_shared.spec import Scaling

_STEPS = 40
_POOL = 1000
_NUDGE = 1e-5
_FAINTEST = (0.1, 0.01, 0.001)
"""Whitening takes no direction's spread for less than this share of the largest.
A fit goes through them in turn, from the coarse shape to the detail."""
_TRIED_SAMPLES = 24
"""Fewer samples than this get several starts, and the best fit counts."""


class Clue(NamedTuple):
    """The `terms` of the samples at `places`, a row for each, add up to `total`."""

    terms: Callable[[Array], Array]
    places: Array
    total: Array


def standard(scaling: Scaling) -> tuple[Array, Array]:
    """The mean and the spread of each column, with the label last."""
    mean, scale = (*scaling.mean, scaling.target_mean), (*scaling.scale, scaling.target_scale)
    return np.array(mean), np.array(scale)


def fit(clues: Sequence[Clue], scaling: Scaling, rng: np.random.Generator) -> Array:
    """Samples with the label last. All that is known of them beforehand is the `scaling`."""
    (mean, scale), count = standard(scaling), max(clue.places.max() for clue in clues) + 1

    def standardised(clue: Clue) -> Clue:
        return clue._replace(terms=lambda z: clue.terms(mean + scale * z))

    clues = [standardised(clue) for clue in clues]
    drawn = [c.terms(rng.normal(size=(200 + 2 * len(c.total), len(mean)))) for c in clues]
    whitenings = [_whitenings(one, len(c.places)) for one, c in zip(drawn, clues, strict=True)]
    starts = rng.normal(size=(max(_TRIED_SAMPLES // count, 1), count, len(mean)))
    fits = [(0.0, start) for start in starts]
    for stage in zip(*whitenings, strict=True):
        fits = [_descend(list(zip(clues, stage, strict=True)), z) for _, z in fits]
    _, best = min(fits, key=lambda one: one[0])
    return np.asarray(mean + scale * best)


def pursue(
    terms: Callable[[Array], Array], total: Array, shape: tuple[int, int], rng: np.random.Generator
) -> tuple[Array, Array]:
    """Standardised samples, and a factor for each by which their terms add up to `total`.

    This is orthogonal matching pursuit with a random search, for terms that jump as a ReLU's do.
    """
    pool = rng.normal(size=(_POOL, shape[1]))
    white = _whitenings(drawn := terms(pool), 1)[-1]
    drawn, total = drawn @ white, total @ white
    z, chosen = np.zeros(shape), np.zeros((shape[0], len(total)))
    for turn in range(max(2 * len(z), _TRIED_SAMPLES)):
        at = turn % len(z)
        others = np.linalg.qr(np.delete(chosen[: turn + 1], at, axis=0).T)[0]
        rest = total - others @ (total @ others)
        near, rows = np.vstack([pool, z[at]]), np.vstack([drawn, terms(z[at, None]) @ white])
        for radius in (0.8, 0.4, 0.2, 0.1, 0.05, 0.02, 0):
            novel = (rows**2).sum(axis=1) - ((rows @ others) ** 2).sum(axis=1)
            best = np.argmax((rows @ rest) ** 2 / (novel + 1e-9))
            z[at], chosen[at] = near[best], rows[best]
            near = np.vstack([z[at], z[at] + radius * rng.normal(size=(32, shape[1]))])
            rows = terms(near) @ white
    return z, np.linalg.lstsq(chosen.T, total, rcond=None)[0]


def _whitenings(drawn: Array, count: int) -> list[Array]:
    """For the sum of `count` rows like these, one for each of `_FAINTEST`."""
    variances, axes = np.linalg.eigh(np.cov(drawn.T) * count)
    return [axes / np.sqrt(variances.clip(0) + share**2 * variances[-1]) for share in _FAINTEST]


def _descend(system: Sequence[tuple[Clue, Array]], z: Array) -> tuple[float, Array]:
    def misses(z: Array) -> Array:
        return np.hstack([(c.terms(z[c.places]).sum(0) - c.total) @ white for c, white in system])

    def slopes(clue: Clue, white: Array) -> Array:
        own, every = z[clue.places], np.zeros((*z.shape, len(white)))
        nudged = own[:, None] + _NUDGE * np.eye(z.shape[1])
        moved = clue.terms(nudged.reshape(-1, z.shape[1])).reshape(*own.shape, -1)
        every[clue.places] = (moved - clue.terms(own)[:, None]) / _NUDGE
        return np.asarray(every.reshape(z.size, -1) @ white)

    miss, damping, moved = misses(z), 1.0, True
    for _ in range(_STEPS):
        if miss @ miss < 1e-8 or damping > 1e6:
            break
        if moved:
            jacobian = np.hstack([slopes(*one) for one in system])
            few = len(miss) < z.size
            square = jacobian.T @ jacobian if few else jacobian @ jacobian.T
        damped = square + damping * np.eye(len(square))
        step = np.linalg.solve(damped, miss if few else jacobian @ miss)
        tried = (z - (jacobian @ step if few else step).reshape(z.shape)).clip(-6, 6)
        new = misses(tried)
        if moved := bool(new @ new < miss @ miss):
            z, miss = tried, new
        damping *= 0.3 if moved else 4
    return float(miss @ miss), z
