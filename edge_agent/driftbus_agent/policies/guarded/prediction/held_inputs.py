"""Inputs that move, but never on a labelled row, as when labels come at the same hour every day.

A network uses such an input as a second bias, so at any other value its answer can be wild. It is
therefore given the value that the labels had, unless the shared model bears out its answer: peers
may have had labels at the other values.
"""

import numpy as np

from driftbus_shared.model import Array

_MISSED_LABELS = 3
"""An input is held once chance would have given so many labels at its other values."""


class HeldInputs:
    def __init__(self) -> None:
        self.active = True
        """False once every input has moved among the labels. There is then no more to do."""
        self._rows = self._labels = 0
        self._still = self._held = np.empty(0, np.intp)
        """The inputs that have had one value in all labelled rows, and those that are held."""
        self._values, self._away = np.empty(0), np.empty(0)
        """For each still input: that value, and how many rows have had another."""
        self._held_at = np.empty(0)
        self._has_moved = False

    def see(self, x: Array) -> None:
        self._rows += 1
        if (values := x.take(self._still)).tobytes() != self._values.tobytes():
            self._away += values != self._values
            self._has_moved = True

    def learn(self, x: Array, delay: int) -> bool:
        """`delay` labels are yet to come for the rows seen. Says whether the held set changed."""
        self._labels += 1
        if self._labels == 1:
            self._still, self._values, self._away = np.arange(len(x)), x.copy(), np.zeros(len(x))
        if (values := x.take(self._still)).tobytes() != self._values.tobytes():
            same = values == self._values
            self._still, self._values, self._away = (
                self._still[same],
                values[same],
                self._away[same],
            )
            self.active = bool(len(self._still))
        elif not self._has_moved:
            return False
        missed = self._away * self._labels > (_MISSED_LABELS + delay) * self._rows
        before, self._held, self._held_at = self._held, self._still[missed], self._values[missed]
        self._has_moved = bool(self._away.any())
        return before.tobytes() != self._held.tobytes()

    def held(self, x: Array) -> Array:
        """`x` itself, if it has the labels' values."""
        if len(self._held) and (x.take(self._held) != self._held_at).any():
            x = x.copy()
            x[self._held] = self._held_at
        return x


def safer(as_read: Array, held: Array, shared: Array | None) -> Array:
    """Each network's row of outputs: the `held` one, unless the other is nearer `shared`."""
    if shared is None:
        return held
    distances = (abs(outputs - shared).sum(1, keepdims=True) for outputs in (as_read, held))
    return np.where(np.less(*distances), as_read, held)
