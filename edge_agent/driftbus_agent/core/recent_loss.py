"""The loss of the answers that a device has served lately, for its heartbeats and its days."""

import math
from collections.abc import Sequence
from operator import ne
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from driftbus_shared import angles, privacy
from driftbus_shared.config import Frozen
from driftbus_shared.messages import MAX_LOSS
from driftbus_shared.spec import MIN_SAMPLES, Task

_BLOCKS = 10


class Block(NamedTuple):
    """The mean losses of the answers and of repeating the last label. A `resumed` block has labels
    from the checkpoint, which an earlier run may have reported."""

    loss: float
    baseline: float
    resumed: bool


class BlockState(Frozen):
    """The arguments of each `add` since the last block, and the labels' range so far."""

    open: tuple[tuple[float, float, float | None], ...] = ()
    range: tuple[float, float] | None = None


class RecentLoss:
    """It moves in blocks of `MIN_SAMPLES` labels, so two figures never differ by one label.

    A block in which a regression's labels stood still is left out, as its loss would give them.
    """

    def __init__(self, task: Task | None, circular: bool = False) -> None:
        self._task, self._circular = task, circular
        self._blocks = 0
        self._mean = 0.0
        self.labels_still = task == "regression"
        """Whether they stood still in the last block. Before the first, they may have."""
        self.resume(BlockState())

    def resume(self, state: BlockState) -> None:
        self._block, self._range, self._resumed = list(state.open), state.range, bool(state.open)

    def state(self) -> BlockState:
        return BlockState(open=tuple(self._block), range=self._range)

    def add(self, loss: float, label: float, last: float | None = None) -> Block | None:
        """`last` is the last label known when the answer was given. Returns a completed block."""
        self._block.append((float(loss) if loss < MAX_LOSS else MAX_LOSS, label, last))
        if len(self._block) < MIN_SAMPLES:
            return None
        (losses, labels, lasts), resumed = zip(*self._block, strict=True), self._resumed
        self._block, self._resumed = [], False
        self.labels_still = self._task == "regression" and privacy.labels_still(np.array(labels))
        if self.labels_still:
            return None
        baseline = self._misses(labels, [0.0 if last is None else last for last in lasts])
        if None in lasts:  # With no label to repeat yet, it is a draw.
            baseline = np.where([last is None for last in lasts], losses, baseline)
        means = privacy.mean_loss(self._task, np.array([losses, baseline], float))
        block = Block(float(means[0]), float(means[1]), resumed)
        if not resumed:
            self._blocks = min(self._blocks + 1, _BLOCKS)
            self._mean += (block.loss - self._mean) / self._blocks
        return block

    def _misses(self, labels: Sequence[float], lasts: Sequence[float]) -> ArrayLike:
        """An outsized label is a miss each time that it is repeated, so the mean would give it
        away. It is first brought into the range that two labels of one block have reached."""
        if self._task != "regression":
            return list(map(ne, labels, lasts))
        if self._circular:  # No angle is outsized.
            return [abs(turn) for turn in map(angles.difference, labels, lasts)]
        ordered, (low, high) = sorted(labels), self._range or (math.inf, -math.inf)
        self._range = low, high = min(low, float(ordered[1])), max(high, float(ordered[-2]))
        both = np.minimum(np.maximum([labels, lasts], low), high)
        misses: ArrayLike = np.minimum(abs(both[0] - both[1]), MAX_LOSS)
        return misses

    @property
    def mean(self) -> float | None:
        return self._mean if self._blocks else None
