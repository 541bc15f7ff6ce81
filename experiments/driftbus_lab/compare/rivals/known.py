"""All that a rival knows about a device at each row, as arrays."""

from typing import NamedTuple

import numpy as np

from driftbus_lab.information import NEVER, labels, model_inputs
from driftbus_lab.plan import NO_CLUSTER, Plan, Stream, Trace
from driftbus_shared import angles
from driftbus_shared.model import Array
from driftbus_shared.spec import HistorySpec

_LAGS = 3
_MEANS = (4, 32)


class Arrivals(NamedTuple):
    """`label` is what each row is scored against. `taught` are the rows whose labels arrive, in
    that order, each after the prediction of its row in `after`. `arrived` says for each row how
    many have arrived before it."""

    stream: Stream
    label: Array
    taught: Array
    after: Array
    arrived: Array
    circular: bool = False

    def newest(self, back: int = 0) -> Array:
        """For each row the newest label that has arrived, or one `back` from that. NaN if none."""
        values = np.append(np.nan, self.label[self.taught])
        found: Array = values[np.maximum(self.arrived - back, np.minimum(self.arrived, 1))]
        return found

    def lags(self, classes: int) -> Array:
        """(rows, lags): the newest labels and their means, NaN before the first.

        For `classes`, each one's share of the newest label and of those in the means. For an
        angle, the mean sine and cosine of the newest one, two and three, and of those.
        """
        values = self.label[self.taught, None]
        if classes:
            values = (values == np.arange(classes)).astype(float)
        elif self.circular:
            values = angles.points(values[:, 0])
        sums = np.vstack([np.zeros(values.shape[1]), values.cumsum(axis=0)])
        newest = 1 if classes else _LAGS if self.circular else 0
        columns = [] if newest else [self.newest(back)[:, None] for back in range(_LAGS)]
        for length in (*range(1, newest + 1), *_MEANS):
            used = np.minimum(self.arrived, length)
            total = sums[self.arrived] - sums[self.arrived - used]
            columns.append(total / np.where(used, used, np.nan)[:, None])
        return np.hstack(columns)

    def trace(self, prediction: Array) -> Trace:
        """Where a rival knows nothing yet it answers 0, or the first class."""
        clusters = np.full(len(prediction), NO_CLUSTER)
        answers = np.nan_to_num(prediction)
        return Trace(self.label, answers, clusters, self.stream.time, circular=self.circular)


def arrivals(plan: Plan, device: str) -> Arrivals:
    label, _, arrives = labels(plan, device)
    taught = np.flatnonzero((arrives != NEVER) & ~np.isnan(label))
    after = np.maximum.accumulate(arrives[taught])
    count = np.searchsorted(after, np.arange(len(label)))
    return Arrivals(plan.streams[device], label, taught, after, count, plan.spec.data.circular)


def inputs(plan: Plan, device: str) -> Array:
    """The model's inputs, with the default history even if Driftbus runs without any."""
    data = plan.spec.data
    remembering = data.model_copy(update={"history": data.history or HistorySpec()})
    return model_inputs(remembering, plan.streams[device])
