"""Series as SVG paths, in a box of 1000 by 100 that the page stretches to any width."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from driftbus_shared.model import Array

_LARGEST = 1e150
"""Beyond it, a scale's own arithmetic would overflow."""


class Scale(NamedTuple):
    low: float
    high: float

    @classmethod
    def of(cls, *series: Array) -> Self | None:
        values = np.concatenate(series)
        values = values[np.isfinite(values)].clip(-_LARGEST, _LARGEST)
        return cls(float(values.min()), float(values.max())) if len(values) else None

    def y(self, values: Array) -> Array:
        if self.low == self.high:
            return np.full(len(values), 50.0)
        return np.asarray(100 * (self.high - values.clip(*self)) / (self.high - self.low))

    def labels(self, words: Sequence[str] = ()) -> tuple[str, str]:
        """For the top and the bottom. A category is held as its position among the `words`."""
        low, high = (words[int(v)] if 0 <= v < len(words) else self.text(v) for v in self)
        return high, low if self.low < self.high else ""

    def text(self, value: float) -> str:
        """With enough digits to tell values apart that lie a hundredth of the scale apart."""
        size = max(abs(self.low), abs(self.high))
        step = (self.high - self.low or size or 1) / 100
        places = max(0, -int(np.floor(np.log10(step))))
        if size >= 1e12 or places > 8:
            return f"{value:.4g}"
        text = f"{round(value, places) + 0:,.{places}f}"
        return text.rstrip("0").rstrip(".") if places else text


def line(x: Array, values: Array, scale: Scale, buckets: int) -> str:
    """`x` is in percent, and rises. Each of so many buckets keeps its two extremes, so that no
    spike is lost. The line breaks where values are missing, and a lone value is a dot."""
    known = np.flatnonzero(np.isfinite(values))
    bucket, y = (x[known] * buckets / 100).astype(int), scale.y(values[known])
    order = np.lexsort((y, bucket))
    firsts = np.flatnonzero(np.diff(bucket, prepend=-1))
    kept = np.union1d(order[firsts], order[np.roll(firsts, -1) - 1])
    missing = known[kept] - kept
    breaks = np.diff(missing, prepend=-1) > 0
    return "".join(
        f"M{10 * a:.0f} {b:.0f} {10 * a:.0f} {b:.0f}" if new else f" {10 * a:.0f} {b:.0f}"
        for a, b, new in zip(x[known][kept].tolist(), y[kept].tolist(), breaks, strict=True)
    )


def band(low: Array, high: Array, scale: Scale) -> str:
    """A box for each of equal stretches."""
    edges = np.linspace(0, 1000, len(low) + 1).round()
    top, bottom = scale.y(high), scale.y(low)
    return "".join(
        f"M{edges[n]:.0f} {top[n]:.0f}H{edges[n + 1]:.0f}V{bottom[n]:.0f}H{edges[n]:.0f}z"
        for n in np.flatnonzero(np.isfinite(low + high))
    )
