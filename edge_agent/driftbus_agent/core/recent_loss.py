"""The loss of the answers that a device has served lately, for its heartbeats."""

import numpy as np

from driftbus_shared import privacy
from driftbus_shared.messages import MAX_LOSS
from driftbus_shared.spec import MIN_SAMPLES, Task

_BLOCKS = 10


class RecentLoss:
    """It moves in blocks of `MIN_SAMPLES` labels, so two heartbeats never differ by one label.

    A block in which a regression's labels stood still is left out, as its loss would give them.
    """

    def __init__(self, task: Task | None) -> None:
        self._task = task
        self._block: list[tuple[float, float]] = []
        self._blocks = 0
        self._mean = 0.0
        self.labels_still = task == "regression"
        """Whether they stood still in the last block. Before the first, they may have."""

    def add(self, loss: float, label: float) -> None:
        self._block.append((loss, label))
        if len(self._block) == MIN_SAMPLES:
            (losses, labels), self._block = np.array(self._block).T, []
            self.labels_still = self._task == "regression" and privacy.labels_still(labels)
            if self.labels_still:
                return
            block = np.minimum(losses, MAX_LOSS)
            self._blocks = min(self._blocks + 1, _BLOCKS)
            self._mean += (float(privacy.mean_loss(self._task, block)) - self._mean) / self._blocks

    @property
    def mean(self) -> float | None:
        return self._mean if self._blocks else None
