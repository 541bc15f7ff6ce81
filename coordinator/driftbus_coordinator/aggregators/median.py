"""The coordinate-wise median. Each device has one vote, whatever its number of samples.

Yin et al., "Byzantine-Robust Distributed Learning: Towards Optimal Statistical Rates", 2018.
"""

from collections.abc import Sequence

import numpy as np

from driftbus_shared.model import Weights


def aggregate(updates: Sequence[Weights], counts: Sequence[float]) -> Weights:
    return {name: np.median([update[name] for update in updates], axis=0) for name in updates[0]}
