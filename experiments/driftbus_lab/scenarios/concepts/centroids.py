"""One centre per class, in the order of the classes. A point belongs to the nearest."""

import numpy as np
from pydantic import Field

from driftbus_lab.scenarios.concepts import Concept
from driftbus_shared.model import Array
from driftbus_shared.spec import DataSpec


class Rule(Concept):
    centres: tuple[tuple[float, ...], ...] = Field(min_length=2)

    def score(self, u: Array, outputs: int) -> Array:
        centres = np.array(self.centres)
        nearness: Array = u[:, : centres.shape[1]] @ centres.T - (centres**2).sum(axis=1) / 2
        return nearness if outputs > 1 else nearness[:, 1:] - nearness[:, :1]

    def problem(self, data: DataSpec) -> str | None:
        if len(self.centres) != len(data.classes):
            return f"{len(self.centres)} centres for {len(data.classes)} classes"
        sizes = {len(centre) for centre in self.centres}
        if len(sizes) > 1 or not 1 <= min(sizes) <= data.inputs:
            return f"the centres must have the same number of coordinates, 1 to {data.inputs}"
        return None
