"""The device's part in the scalings: each input's mean and spread, and the target's.

The figures cover the device's whole life, or all its time in a cluster. Those of each stretch would
trace a slow column, such as a battery's charge.
"""

from collections.abc import Sequence

import numpy as np

from driftbus_agent.core.exit import release_statistics
from driftbus_agent.core.outbox import Outbox
from driftbus_agent.policies import Membership
from driftbus_shared import privacy, scaling, scaling_sum
from driftbus_shared.config import Frozen
from driftbus_shared.masked_sums import (
    Addend,
    BadInvitation,
    Kind,
    Recipe,
    Samples,
    Subject,
    renewable,
)
from driftbus_shared.masks import Random
from driftbus_shared.model import Array
from driftbus_shared.spec import MIN_SAMPLES
from driftbus_shared.sums import Sums

_BLOCK = 128
"""Rows that are measured together, among which a wild value stands out."""
_WIDER = 1.5
_BORROWERS_WEIGHT = 0.5
"""Borrowers help to hide a cluster's members. But one that has chosen badly must not draw the
scaling so far towards itself that it stays."""


class Statistics(Frozen):
    """`total` covers so many `rows`. `summed` is what it was at the last sum of the coordinator
    `epoch`, which had the first `spent` rows."""

    total: Sums
    summed: Sums
    rows: int = 0
    spent: int = 0
    epoch: int = 0


class _Columns:
    def __init__(self, names: tuple[str, ...], saved: Statistics | None) -> None:
        empty = Sums.of(names, [])
        saved = saved or Statistics(total=empty, summed=empty)
        self._total, self._summed = saved.total.select(names), saved.summed.select(names)
        self.rows, self._spent, self._epoch = saved.rows, saved.spent, saved.epoch
        self._block: list[Array | float] = []
        self._spreads_summed = _spreads(self._summed)
        self._widened = False

    def add(self, row: Array | float) -> None:
        self.rows += 1
        self._block.append(row)
        if len(self._block) >= _BLOCK:
            self._total, self._block = self.total, []
            wider = _spreads(self._total) > _WIDER * self._spreads_summed
            begun = (self._total.count > 0) & (self._summed.count == 0)
            self._widened = bool(np.count_nonzero(wider | begun))

    @property
    def total(self) -> Sums:
        if not self._block:
            return self._total
        rows = np.array(self._block).reshape(len(self._block), -1)
        return self._total + scaling.without_wild(self._total.columns, rows)

    def samples(self, epoch: int) -> Samples:
        """Once a spread has grown by half, the past says no more than the new rows do."""
        new = self.rows - (self._spent if epoch == self._epoch else 0)
        return Samples(new, min(self.rows, 2 * new) if self._widened and new else self.rows)

    def spend(self, rows: int, epoch: int) -> None:
        self._spent, self._epoch = min(rows, self.rows), epoch
        self._summed, self._widened = self.total, False
        self._spreads_summed = _spreads(self._summed)

    def state(self) -> Statistics:
        marks = {"rows": self.rows, "spent": self._spent, "epoch": self._epoch}
        return Statistics(total=self.total, summed=self._summed, **marks)


class ScalingSummand:
    """Rows count for the inputs whether they get a label or not. In a fleet of several clusters
    they also count for the one that the device is in, or borrows."""

    def __init__(
        self,
        membership: Membership,
        outbox: Outbox,
        random: Random,
        saved: Sequence[tuple[Subject, Statistics]],
    ) -> None:
        self._membership, self._outbox, self._random = membership, outbox, random
        data, self._names = membership.spec.data, scaling.columns_by_kind(membership.spec)
        self._optional = np.array([one.column in data.optional for one in data.layout])
        self._columns = {
            subject: _Columns(self._names[subject.kind], own)
            for subject, own in (dict.fromkeys(map(Subject, self._names)) | dict(saved)).items()
            if subject.kind in self._names
        }
        self._follow_cluster(0)

    @property
    def kinds(self) -> list[Kind]:
        return list(self._names)

    def add_row(self, x: Array, unsound: Sequence[int]) -> None:
        """The inputs in `unsound` hold stand-ins, and are left out."""
        if unsound:
            x = x.copy()
            x[list(unsound)] = np.nan
        membership = self._membership
        served = membership.base or (None if membership.labels.apart else membership.borrowed)
        cluster = served.cluster if served and len(membership.cache.clusters) > 1 else 0
        if cluster != self._cluster:
            live = (0, *membership.cache.clusters)
            new = {Subject(kind, cluster): _Columns(n, None) for kind, n in self._names.items()}
            self._columns = new | {s: own for s, own in self._columns.items() if s.cluster in live}
            self._follow_cluster(cluster)
        for columns in self._of_inputs:
            columns.add(x)

    def add_label(self, y: float) -> None:
        if self._of_target:
            member = self._cluster == self._membership.cluster
            for columns in self._of_target if member else self._of_target[:1]:
                columns.add(y)

    def _follow_cluster(self, cluster: int) -> None:
        """Look up the columns that rows and labels count for: the fleet's, then the cluster's."""
        self._cluster = cluster
        subjects = [Subject(kind, one) for kind in self._names for one in sorted({0, cluster})]
        self._of_inputs = [self._columns[s] for s in subjects if s.kind == "scaling"]
        self._of_target = [self._columns[s] for s in subjects if s.kind == "target"]

    def news(self) -> dict[Subject, Samples]:
        """A cluster has the fleet's scaling meanwhile, so its own can wait for a block of rows."""
        return {
            subject: one.samples(self._outbox.epoch)
            for subject, one in self._columns.items()
            if not subject.cluster or (subject.cluster == self._cluster and one.rows >= _BLOCK)
        }

    def numbers(self, subject: Subject, recipe: Recipe) -> Addend | None:
        """The floor of 30 is the sum's. It is the device's own for a column that the other members
        may lack."""
        if subject not in self.news():
            return None
        columns, terms = self._columns[subject], recipe.read(scaling_sum.Terms)
        samples, own = columns.samples(self._outbox.epoch), columns.total
        common = own.count >= max(columns.rows / 2, 2)
        if subject.kind == "scaling":
            common &= ~self._optional
        if terms.lone_target and "target" in self._names:
            own, common = own + self._columns[Subject("target")].total, np.append(common, False)
        if any(np.shape(bound) != own.count.shape for _, bound in terms.bounds):
            raise BadInvitation("its bounds are for other columns")
        if not renewable(samples):
            return None
        own = own.weighted(common | (own.count >= MIN_SAMPLES))
        (released,), weight = release_statistics([own], recipe, self._random)
        if subject.cluster not in (0, self._membership.cluster):
            weight *= _BORROWERS_WEIGHT
        return Addend(scaling_sum.numbers(released, terms.bounds, weight), samples, columns.rows)

    def spent(self, subject: Subject, mark: int) -> None:
        if columns := self._columns.get(subject):
            columns.spend(mark, self._outbox.epoch)

    def state(self) -> tuple[tuple[Subject, Statistics], ...]:
        return tuple((subject, one.state()) for subject, one in self._columns.items())


def _spreads(sums: Sums) -> Array:
    spread = np.sqrt(sums.variance)
    return np.where(privacy.still(sums.mean, spread), 0.0, spread)
