"""The answers that still wait for their labels."""

import itertools
from collections import OrderedDict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Protocol

from driftbus_agent.core.task import Prediction


@dataclass(slots=True)
class Served:
    """An answer that was given. Its `prediction` is let go once no label can join it here.

    One that is `recalled` has come back from the overflow.
    """

    key: Hashable
    index: int
    predicted: str | float
    cluster: int | None
    time: float | None
    width: float | None
    prediction: Prediction | None
    label: str | float | None = None
    recalled: bool = False


class Overflow(Protocol):
    """Where answers go on waiting once memory has no room for them, or the agent has stopped."""

    @property
    def oldest(self) -> int | None:
        """The first index that may be here."""

    def add(self, served: Served) -> None:
        """One that is here already stays as it is."""

    def at(self, index: int) -> Served | None: ...

    def find(self, key: Hashable) -> list[int]:
        """The indices that were added with `key`, oldest first, even if removed since."""

    def labelled(self, index: int) -> bool:
        """Whether it was removed, as opposed to lost."""

    def remove(self, index: int) -> None:
        """It has had its label. It need not be here."""


class Waiting:
    """The last `limit` answers are in memory, and older ones in `overflow`. Keys may repeat."""

    def __init__(self, limit: int) -> None:
        self.overflow: Overflow | None = None
        self._limit = limit
        self._by_index: OrderedDict[int, Served] = OrderedDict()
        self._by_key: dict[Hashable, list[Served]] = {}
        self._copied = self._seen = -1
        """The newest index at the last two calls of `copy_lasting`."""

    def __iter__(self) -> Iterator[Served]:
        """Those in memory."""
        return iter(self._by_index.values())

    @property
    def oldest(self) -> int | None:
        older = self.overflow.oldest if self.overflow else None
        firsts = (older, next(iter(self._by_index), None))
        return min((index for index in firsts if index is not None), default=None)

    def add(self, served: Served) -> None:
        """An answer without a key is not kept, but it still counts towards the limit."""
        if self._by_index and next(iter(self._by_index)) <= served.index - self._limit:
            self._expire()
        if served.key is not None:
            self._by_index[served.index] = served
            self._by_key.setdefault(served.key, []).append(served)

    def at(self, index: int) -> Served | None:
        return self._by_index.get(index) or (self.overflow.at(index) if self.overflow else None)

    def knows(self, key: Hashable) -> bool:
        """Whether the newest with `key` is in memory or has had its label, and so was not lost."""
        if key in self._by_key:
            return True
        older = self.overflow.find(key) if self.overflow else None
        return bool(self.overflow and older and self.overflow.labelled(older[-1]))

    def newest(self, key: Hashable) -> Served | None:
        if key in self._by_key:
            return self._by_key[key][-1]
        older = self.overflow.find(key) if self.overflow else None
        return self.at(older[-1]) if older else None

    def unlabelled(self, key: Hashable, *, newest: bool) -> Served | None:
        """The oldest or newest with `key` that has no label yet."""
        here = [served for served in self._by_key.get(key, ()) if served.prediction]
        if not (newest and here) and self.overflow:
            indices = [index for index in self.overflow.find(key) if index not in self._by_index]
            older = map(self.overflow.at, indices[:: -1 if newest else 1])
            if found := next(filter(None, older), None):
                return found
        return here[-1 if newest else 0] if here else None

    def settle(self, served: Served) -> None:
        served.prediction = None
        if self.overflow and (served.key is not None or served.recalled):
            self.overflow.remove(served.index)

    def copy_lasting(self) -> None:
        """Copy into the overflow those that have waited since the last call, so that they outlive
        a crash. One whose label comes sooner never gets there."""
        newest_first = reversed(self._by_index.values())
        new = list(itertools.takewhile(lambda one: one.index > self._copied, newest_first))
        for served in reversed(new):
            if served.prediction and served.index <= self._seen and self.overflow:
                self.overflow.add(served)
        self._copied, self._seen = self._seen, new[0].index if new else self._seen

    def spill(self) -> None:
        """Empty the memory into the overflow."""
        while self._by_index:
            self._expire()
        self._copied = self._seen = -1

    def _expire(self) -> None:
        _, oldest = self._by_index.popitem(last=False)
        if oldest.prediction and self.overflow:
            self.overflow.add(oldest)
        oldest.prediction = None
        del self._by_key[oldest.key][0]
        if not self._by_key[oldest.key]:
            del self._by_key[oldest.key]
