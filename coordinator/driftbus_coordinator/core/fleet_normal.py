"""Pooling what devices have found to be normal, and sending that to each device that lacks it.

The pool comes from masked sums: see `normal_sum.py`. It is renewed when the rows behind it have
grown by half, and at once while its references are on the move.
"""

import math
from collections.abc import Sequence

import numpy as np

from driftbus_coordinator.core import sum_history
from driftbus_coordinator.core.fleet import Fleet
from driftbus_coordinator.core.records import NORMAL_POOL, NormalPool, NormalSum
from driftbus_coordinator.core.state import DeviceRecord
from driftbus_coordinator.core.summation import Group, OpenedSum
from driftbus_shared import messages as m
from driftbus_shared import normal_sum
from driftbus_shared.findings import Normal
from driftbus_shared.masked_sums import MIN_MEMBERS, Recipe, Subject
from driftbus_shared.model import Array
from driftbus_shared.normal_sum import GroupTerms, Opened, Terms

_SUMS_KEPT, _DEVICES = 24, 64
"""Of a larger fleet, those that were summed last stand for all."""
_ROWS = 4096
"""No device weighs more, so that an old one does not drown out the rest."""
_LEAD = 2
"""Nor more than so many times the third of its group, or the sum would be nearly its own."""
_MOVED = math.log(2)


class FleetNormal:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._groups = normal_sum.column_groups(fleet.spec.data)
        self._message = self._pooled()

    def plan(self, subject: Subject, groups: Sequence[Group]) -> Recipe | None:
        pool, groups = self._pool(), sum_history.ready(groups)
        if not (
            groups and (pool.unsettled or sum_history.outdated(self._fleet, pool.sums, groups))
        ):
            return None
        totals = [sorted(samples.total for samples in group.members.values()) for group in groups]
        thirds = [own[-MIN_MEMBERS] for own in totals if len(own) >= MIN_MEMBERS]
        pairs = zip(self._groups, self._references(pool.sums), strict=True)
        terms = Terms(
            groups=[GroupTerms(columns=columns, references=logs) for columns, logs in pairs],
            rows=min(_LEAD * min(thirds, default=_ROWS), _ROWS),
        )
        return normal_sum.recipe(terms)

    def take(self, subject: Subject, recipe: Recipe, sums: Sequence[OpenedSum]) -> None:
        fleet, pool, terms = self._fleet, self._pool(), recipe.read(Terms)
        if [group.columns for group in terms.groups] != self._groups:
            return
        new = [
            NormalSum(
                members=[*one.members],
                current=[*one.members],
                groups=normal_sum.opened(one.numbers, terms, _rows_of_each(one, terms)),
            )
            for one in sums[-_SUMS_KEPT:]
        ]
        history = sum_history.extended(fleet, pool.sums, new, _SUMS_KEPT)
        while sum(len(one.current) for one in history[1:]) >= _DEVICES:
            del history[0]
        before, now = (np.concatenate(self._references(s)) for s in (pool.sums, history))
        unsettled = bool(((now == now) & ~(np.abs(now - before) <= _MOVED)).any())
        renewed = NormalPool(serial=recipe.seed + 1, sums=history, unsettled=unsettled)
        fleet.put(NORMAL_POOL, "fleet", renewed)
        self._message = self._pooled()
        for name in sorted({name for one in new for name in one.members}):
            if (device := fleet.state.devices.get(name)) and device.reachable and not device.slow:
                self.send(device, 0)

    def send(self, device: DeviceRecord, held: int | None) -> None:
        """Unless the device holds the present one, or wants none now."""
        if self._message and held not in (None, self._message.serial):
            self._fleet.send_large(device, self._message, self._message.serial)

    def _pool(self) -> NormalPool:
        """Empty if the columns have changed. Devices keep the one that they hold meanwhile. If only
        a column's kind has, that column alone starts afresh."""
        pool = self._fleet.records(NORMAL_POOL).get("fleet")
        groups = [group.normal.relations.columns for group in pool.sums[0].groups] if pool else []
        if pool and groups == self._groups:
            return pool
        plain = normal_sum.without_kinds
        if not pool or [*map(plain, groups)] != [*map(plain, self._groups)]:
            return NormalPool()
        sums = [
            one.model_copy(update={"groups": [*map(Opened.renamed, one.groups, self._groups)]})
            for one in pool.sums
        ]
        return NormalPool(serial=pool.serial, sums=sums, unsettled=True)

    def _references(self, sums: Sequence[NormalSum]) -> list[Array]:
        references = []
        for at, columns in enumerate(self._groups):
            sizes = logs = np.zeros(normal_sum.references_of(len(columns)))
            for one in sums:
                sizes = sizes + one.share * one.groups[at].sizes
                logs = logs + one.share * one.groups[at].logs
            references.append(logs / np.where(sizes > 0, sizes, np.nan))
        return references

    def _pooled(self) -> m.FleetNormal | None:
        """One device alone has no peers to learn from."""
        pool, normals = self._pool(), []
        if sum(len(one.current) for one in pool.sums) < 2:
            return None
        for at in range(len(self._groups)):
            fields = {}
            for name in Normal.model_fields:
                each = [getattr(s.groups[at].normal, name).weighted(s.share) for s in pool.sums]
                fields[name] = sum(each[1:], each[0])
            normals.append(Normal(**fields))
        return m.FleetNormal(epoch=self._fleet.state.epoch, serial=pool.serial, normals=normals)


def _rows_of_each(group: Group, terms: Terms) -> float:
    """The members' weights were evened out, but their figures rest on all of their rows."""
    totals = [samples.total for samples in group.members.values()]
    return sum(min(n, _ROWS) for n in totals) / sum(min(n / terms.rows, 1) for n in totals)
