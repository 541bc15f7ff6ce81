"""The labelled samples since the device's last drift, from which its shared model is summed."""

from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Sequence

import numpy as np
from pydantic import Field

from driftbus_agent.learning.samples import Sample
from driftbus_shared.config import Frozen
from driftbus_shared.masked_sums import Samples
from driftbus_shared.model import Array
from driftbus_shared.shared_model import MEMORY

_MOST_VALUES = 2**18
"""In memory, so a model with many inputs has fewer samples."""
_SAVED_VALUES = 1024
"""In a checkpoint. So a device whose labels are rare collects them over several runs."""
_SPARSEST = 1 / 8
"""The share of its older samples that a full memory keeps, at least."""
_GOLDEN = 0.6180339887
"""Its multiples pick samples evenly, and in step with no cycle of the readings."""


class LabelState(Frozen):
    """`rows` are doubles: the inputs and the label of each of the last usable samples."""

    usable: int = Field(0, ge=0)
    spent: int = Field(0, ge=0)
    apart: bool = False
    rows: bytes = b""


class LabelMemory:
    """Samples are numbered as their labels come. The policy says which may be summed, and where.

    One with a failed sensor is left out. A full memory keeps its newest quarter whole and thins out
    the rest, since a model that is refitted to the latest stretch alone forgets the others.
    """

    def __init__(self, inputs: int, unread: Callable[[int], Sequence[int]]) -> None:
        """`unread` gives the inputs that had had no reading yet at a sample's index."""
        self.guest_of = 0
        """The cluster whose sums the device takes part in while it is in none. 0 is any."""
        self.apart = False
        """It has been in a cluster, or its labels have spoken against all. So it is no guest."""
        self.spent = 0
        """The samples below this number are in a sum."""
        self.usable = 0
        """The samples below this number may be summed."""
        self._count = 0
        self._width, self._unread = inputs + 1, unread
        self._room, self._share = min(MEMORY, _MOST_VALUES // self._width), 1.0
        self._x: Array = np.empty((self._room + 1, inputs))
        self._y: list[float] = []
        self._numbers: list[int] = []
        """Of the samples, whose inputs are the first rows of `_x`."""
        self._sound: deque[int] = deque(maxlen=MEMORY)
        """For each of the latest labels, how many sound samples had come before it."""

    def samples(self, spent: int) -> Samples:
        """The usable ones that it still has. Those from the number `spent` on are new."""
        total = self._place(self.usable)
        return Samples(max(total - self._place(spent), 0), total)

    def add(self, sample: Sample) -> None:
        self._sound.append(self._count)
        if sample.failed:
            return
        held = len(self._y)
        self._x[held] = sample.x
        if unread := self._unread(sample.index):
            self._x[held, list(unread)] = np.nan
        self._y.append(sample.y)
        self._numbers.append(self._count)
        self._count += 1
        if held >= self._room:
            self._thin()

    def release(self, but: int = 0) -> None:
        """All may be summed from now on, `but` so many of the newest labels."""
        if (number := self._number_of(but)) > self.usable:
            self.usable = number

    def keep_newest(self, labels: int) -> None:
        """The earlier ones may be of another concept."""
        if labels <= len(self._sound):
            self._keep(np.arange(self._place(self._number_of(labels)), len(self._y)))
            self._share = 1.0

    def table(self, most: int = MEMORY) -> Array:
        """A row of inputs and the label for each of the newest usable samples."""
        total = self._place(self.usable)
        chosen = slice(max(total - most, 0), total)
        return np.column_stack([self._x[chosen], self._y[chosen]])

    def state(self) -> LabelState:
        rows = self.table(_SAVED_VALUES // self._width).astype("<f8").tobytes()
        return LabelState(usable=self.usable, spent=self.spent, apart=self.apart, rows=rows)

    def resume(self, state: LabelState) -> None:
        self._count = self.usable = state.usable
        self.spent, self.apart = state.spent, state.apart
        rows = np.frombuffer(state.rows, "<f8").reshape(-1, self._width)
        self._sound.extend(range(self._count - len(rows), self._count))
        self._x[: len(rows)], self._y = rows[:, :-1], rows[:, -1].tolist()
        self._numbers = list(self._sound)

    def _thin(self) -> None:
        numbers, newest = np.array(self._numbers), self._count - self._room // 4
        self._share = max(0.75 * self._share, _SPARSEST)
        kept = np.flatnonzero((numbers >= newest) | (numbers * _GOLDEN % 1 < self._share))
        self._keep(kept[-(self._room * 7 // 8) :])

    def _keep(self, places: Array) -> None:
        self._x[: len(places)] = self._x.take(places, 0)
        self._y = np.take(self._y, places).tolist()
        self._numbers = np.take(self._numbers, places).tolist()

    def _place(self, number: int) -> int:
        return bisect_left(self._numbers, number)

    def _number_of(self, age: int) -> int:
        """Where the newest `age` labels begin."""
        return self._count if not age else self._sound[-age] if age <= len(self._sound) else 0
