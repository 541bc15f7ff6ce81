"""Algorithm 4 of the staggered-drift thesis: has a retrained model's error rate settled?"""

import math
from collections import deque


class Stability:
    """Stable once the running error rate was at its best for `ratio` of the last `window` samples.

    The thesis also records a minimum while the deviation is 0, after which no later rate can match
    it. Here such a minimum is not recorded.
    """

    def __init__(self, window: int, ratio: float) -> None:
        self.count = 0
        self.p = 0.0
        self._minimum: tuple[float, float] | None = None
        self._ratio = ratio
        self._flags: deque[bool] = deque(maxlen=window)

    @property
    def p_min(self) -> float:
        return self._minimum[0] if self._minimum else self.p

    @property
    def s_min(self) -> float:
        return self._minimum[1] if self._minimum else 0.0

    def update(self, error: bool) -> bool:
        self.count += 1
        self.p += (error - self.p) / self.count
        s = math.sqrt(self.p * (1 - self.p) / self.count)
        if s > 0 and (self._minimum is None or self.p + s < sum(self._minimum)):
            self._minimum = self.p, s
        self._flags.append(self.p_min - self.s_min <= self.p + s <= self.p_min + self.s_min)
        full = len(self._flags) == self._flags.maxlen
        return full and sum(self._flags) >= self._ratio * len(self._flags)
