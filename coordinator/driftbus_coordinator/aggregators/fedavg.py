"""FedAvg: the mean, weighted by samples.

McMahan et al., "Communication-Efficient Learning of Deep Networks from Decentralized Data", 2017.
"""

from collections.abc import Sequence

import numpy as np

from driftbus_shared.model import Weights


def aggregate(updates: Sequence[Weights], counts: Sequence[float]) -> Weights:
    total = float(sum(counts))
    mean = {name: np.zeros(tensor.shape, np.float32) for name, tensor in updates[0].items()}
    for update, count in zip(updates, counts, strict=True):
        share = np.float32(count / total)
        for name, tensor in mean.items():
            tensor += share * update[name]
    return mean
