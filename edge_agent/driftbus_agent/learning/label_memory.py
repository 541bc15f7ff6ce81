"""The labelled samples since the device's last drift, from which its shared model is summed."""

from collections import deque
from collections.abc import Callable, Sequence
from itertools import islice

import numpy as np
from pydantic import Field

from driftbus_agent.learning.samples import Sample
from driftbus_shared.config import Frozen
from driftbus_shared.model import Array
from driftbus_shared.shared_model import MEMORY

_MOST_VALUES = 2**18
"""In memory, so a model with many inputs has fewer samples."""
_SAVED_VALUES = 1024
"""In a checkpoint. So a device whose labels are rare collects them over several runs."""


class LabelState(Frozen):
    """`rows` are doubles: the inputs and the label of each of the last usable samples."""

    usable: int = Field(0, ge=0)
    spent: int = Field(0, ge=0)
    apart: bool = False
    rows: bytes = b""


class LabelMemory:
    """Samples are numbered as their labels come. The policy says which may be summed, and where.

    One with a failed sensor takes up no room, and is in no sum.
    """

    def __init__(self, inputs: int, unread: Callable[[int], Sequence[int]]) -> None:
        """`unread` gives the inputs that had had no reading yet at a sample's index."""
        self.guest_of = 0
        """The cluster whose sums the device takes part in while it is in none. 0 is any."""
        self.apart = False
        """Its labels have spoken against a cluster, so it is no guest until it has entered one."""
        self.spent = 0
        """The samples below this number are in a sum."""
        self.usable = 0
        """The samples below this number may be summed."""
        self._count = 0
        self._width, self._unread = inputs + 1, unread
        self._samples: deque[Sample] = deque(maxlen=min(MEMORY, _MOST_VALUES // self._width))
        self._sound: deque[int] = deque(maxlen=MEMORY)
        """For each of the latest labels, how many sound samples had come before it."""

    @property
    def total(self) -> int:
        """The usable samples that it still has."""
        return max(len(self._samples) - (self._count - self.usable), 0)

    def add(self, sample: Sample) -> None:
        self._sound.append(self._count)
        if sample.failed:
            return
        if unread := list(self._unread(sample.index)):
            sample = Sample(sample.index, sample.x.copy(), sample.y)
            sample.x[unread] = np.nan
        self._samples.append(sample)
        self._count += 1

    def release(self, but: int = 0) -> None:
        """All may be summed from now on, `but` so many of the newest labels."""
        self.usable = max(self.usable, self._number_of(but))

    def keep_newest(self, labels: int) -> None:
        """The earlier ones may be of another concept."""
        if labels <= len(self._sound):
            for _ in range(len(self._samples) - (self._count - self._number_of(labels))):
                self._samples.popleft()

    def table(self, most: int = MEMORY) -> Array:
        """A row of inputs and the label for each of the newest usable samples."""
        total = self.total
        chosen = list(islice(self._samples, max(total - most, 0), total))
        x = np.array([one.x for one in chosen]).reshape(len(chosen), self._width - 1)
        return np.column_stack([x, [one.y for one in chosen]])

    def state(self) -> LabelState:
        rows = self.table(_SAVED_VALUES // self._width).astype("<f8").tobytes()
        return LabelState(usable=self.usable, spent=self.spent, apart=self.apart, rows=rows)

    def resume(self, state: LabelState) -> None:
        self._count = self.usable = state.usable
        self.spent, self.apart = state.spent, state.apart
        rows = np.frombuffer(state.rows, "<f8").reshape(-1, self._width)
        self._samples.extend(Sample(-1, row[:-1], float(row[-1])) for row in rows)
        self._sound.extend(range(self._count - len(rows), self._count))

    def _number_of(self, age: int) -> int:
        """Where the newest `age` labels begin."""
        return self._count if not age else self._sound[-age] if age <= len(self._sound) else 0
