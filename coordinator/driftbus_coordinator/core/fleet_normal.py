"""Pooling what devices have found to be normal, and sending that to each device that lacks it.

The pool has the relations of the columns within a device, the peaks of their statistics, and how
the devices' means differ. It is renewed when the rows behind it have changed by 30%.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from driftbus_coordinator.core.fleet import Fleet
from driftbus_coordinator.core.records import NORMALS, QUARANTINED, DeviceNormals
from driftbus_coordinator.core.state import DeviceRecord
from driftbus_shared import messages as m
from driftbus_shared.findings import MAX_NORMALS, Normal
from driftbus_shared.model import Array
from driftbus_shared.sums import Sums

_DEVICES = 64
"""Of a larger fleet, those with the most rows stand for all."""
_ROWS = 4096
"""No device weighs more, so that an old one does not drown out the rest."""
_GROWTH = 1.3
_OUTLIER = 4.0
"""A device's figure counts as at most this many times the median, so a broken one blinds nobody."""


class FleetNormal:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._message: m.FleetNormal | None = None
        self._rows, self._groups, self._left_out = 0, set[object](), set[str]()
        self._stale = True

    def take(self, device: DeviceRecord, normals: Sequence[Normal], rows: int) -> None:
        """A device's words reach its peers, so it may name only the spec's columns."""
        fleet, columns = self._fleet, set(self._fleet.spec.data.columns)
        normals = [one for one in normals if columns.issuperset(one.relations.columns)]
        if normals:
            fleet.put(NORMALS, device.name, DeviceNormals(rows=rows, normals=normals))
            if len(records := fleet.records(NORMALS)) > _DEVICES:
                fleet.drop(NORMALS, min(records, key=lambda name: records[name].rows))
            self._stale = True

    def send(self, device: DeviceRecord, held: int | None) -> None:
        """Unless the device holds the present one, or wants none now."""
        fleet = self._fleet
        left_out = fleet.records(QUARANTINED).keys() & fleet.records(NORMALS).keys()
        if self._stale or left_out != self._left_out:
            self._renew(left_out)
        if self._message and held not in (None, self._message.serial):
            fleet.send_large(device, self._message, self._message.serial)

    def _renew(self, left_out: set[str]) -> None:
        records = [r for name, r in self._fleet.records(NORMALS).items() if name not in left_out]
        alike = defaultdict(list)
        for normal in (normal for record in records for normal in record.normals):
            alike[normal.relations.columns, len(normal.peaks.columns)].append(normal)
        groups = {key: normals for key, normals in alike.items() if len(normals) > 1}
        rows, self._stale = sum(record.rows for record in records) % 2**52, False
        same = groups.keys() == self._groups and left_out == self._left_out
        if not (same and self._rows / _GROWTH < rows < self._rows * _GROWTH):
            self._rows, self._groups, self._left_out = rows, set(groups), left_out
            pools = list(map(_pool, sorted(groups.values(), key=len, reverse=True)[:MAX_NORMALS]))
            message = m.FleetNormal(epoch=self._fleet.state.epoch, serial=rows + 1, normals=pools)
            self._message = message if pools else None


def _pool(normals: list[Normal]) -> Normal:
    """A device on which a column has never moved says nothing of how far it does."""
    relations = [one.relations.at_most(_ROWS) for one in normals]
    peaks = [one.peaks.at_most(_ROWS) for one in normals]
    within = [
        one.model_copy(
            update={"mean": 0 * one.mean, "scatter": one.scatter * np.outer(by, by)}
        ).weighted(one.variance > 0)
        for one, by in zip(
            relations, _shrinking([one.variance**0.5 for one in relations]), strict=True
        )
    ]
    bounded = [
        Sums.from_variance(one.columns, one.count, one.mean * by, one.variance * by**2)
        for one, by in zip(
            peaks, _shrinking([abs(one.mean) + one.variance**0.5 for one in peaks]), strict=True
        )
    ]
    means = [np.where(one.count > 0, one.mean, np.nan) for one in relations]
    return Normal(
        relations=sum(within[1:], within[0]),
        peaks=sum(bounded[1:], bounded[0]),
        levels=Sums.of(relations[0].columns, means, products=True),
    )


def _shrinking(figures: Sequence[Array]) -> Array:
    """For each device and column, the factor that keeps its figure near those above 0."""
    values = np.array(figures)
    ordered, positive = np.sort(np.where(values > 0, values, np.inf), axis=0), (values > 0).sum(0)
    median = ordered[np.maximum(positive - 1, 0) // 2, np.arange(values.shape[1])]
    return np.asarray(np.minimum(_OUTLIER * median / np.where(values > 0, values, 1.0), 1.0))
