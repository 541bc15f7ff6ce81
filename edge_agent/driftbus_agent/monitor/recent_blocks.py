"""A group's latest rows, kept in the blocks in which they were judged."""

from collections import deque
from collections.abc import Sequence

import numpy as np

from driftbus_agent.monitor.journal import When
from driftbus_shared.model import Array


class RecentBlocks:
    """As many blocks as it takes to hold the last `rows`. Each has the same few tables."""

    def __init__(self, rows: int) -> None:
        self._wanted, self.rows = rows, 0
        self._blocks: deque[tuple[Sequence[When], tuple[Array, ...]]] = deque()

    def add(self, whens: Sequence[When], *tables: Array) -> None:
        self._blocks.append((whens, tables))
        self.rows += len(whens)
        while self.rows - len(self._blocks[0][0]) >= self._wanted:
            self.rows -= len(self._blocks.popleft()[0])

    def whens(self) -> list[When]:
        return [when for whens, _ in self._blocks for when in whens]

    def tables(self) -> list[Array]:
        return list(map(np.concatenate, zip(*(tables for _, tables in self._blocks), strict=True)))
