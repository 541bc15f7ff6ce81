"""Keeping every age and every wait as long as it was when the system's clock is set.

The coordinator notes times in Unix seconds. When its clock jumps, the times of this run move with
it. Those of earlier runs stay where they are, unless the start of this run cannot have followed on
them: it lies before them, or over a year later. Then one of the two clocks was wrong, and they are
moved so that no time has passed. They return to their places if the clock is then put right.
"""

from collections.abc import Callable

from driftbus_coordinator.core.effects import DAY
from driftbus_coordinator.core.fleet import Fleet
from driftbus_coordinator.core.records import MUTES, table_of
from driftbus_coordinator.core.state import Cluster, DeviceRecord

_LONGEST_OUTAGE = 365 * 86_400.0
_ROUNDING = 0.001
"""Seconds. Stored times may be off by this, so earlier runs are kept well clear of this one."""


class ClockSetting:
    """`stopped` is the last time that the store shows, if it shows any."""

    def __init__(self, fleet: Fleet, stopped: float | None) -> None:
        self._fleet = fleet
        self._started = fleet.now
        self._stopped = stopped
        self._earlier_mutes = dict(fleet.records(MUTES))
        self._jumped, self._last_jump = self._correction(), fleet.now
        if correction := self._correction():
            self._move(0.0, correction)
            fleet.event("clock_set", seconds=round(correction, 3))
        for device in fleet.state.devices.values():  # A restore dates them, by a clock of its own.
            if device.boot is None and abs(fleet.now - device.heard) > _LONGEST_OUTAGE:
                device.heard = fleet.now
                fleet.effects.devices.add(device.name)

    def follow(self, seconds: float) -> None:
        """The clock has jumped by `seconds`, which `fleet.now` includes."""
        before, was_started = self._correction(), self._started
        self._started += seconds
        self._last_jump += seconds
        self._jumped = seconds + self._jumped * self.in_doubt
        if before and not self._correction():
            self._jumped = 0.0
        self._last_jump = self._fleet.now
        self._move(seconds, self._correction() - before, was_started)
        self._fleet.event("clock_set", seconds=round(seconds, 3))

    @property
    def in_doubt(self) -> bool:
        """Whether a jump may yet be undone: for an hour per day of its size, and a day at most."""
        return self._fleet.now - self._last_jump < min(abs(self._jumped) / 24, DAY)

    def _correction(self) -> float:
        outage = 0.0 if self._stopped is None else self._started - self._stopped
        return 0.0 if -1 < outage <= _LONGEST_OUTAGE else outage - 10 * _ROUNDING

    def _move(self, seconds: float, earlier: float, started: float = float("inf")) -> None:
        """Move the times since `started` by `seconds`, and those of earlier runs by `earlier`."""
        fleet = self._fleet

        def moved(time: float, by: float | None = None) -> float:
            if by is None:
                by = seconds if time >= started - _ROUNDING else earlier
            # Release 0.2.0 left the times of right and wrong clocks side by side.
            astray = abs(time + by - fleet.now) > abs(time - fleet.now) + _LONGEST_OUTAGE
            return time if astray else time + by

        for device in fleet.state.devices.values():
            _move_device(device, seconds, moved)
        for cluster in fleet.state.clusters.values():
            _move_cluster(cluster, seconds, moved)
        fleet.effects.devices.update(fleet.state.devices)
        fleet.effects.clusters.update(fleet.state.clusters)
        for table in map(table_of, list(fleet.state.records)):
            if field := table.time:
                for key, record in list(fleet.records(table).items()):
                    # A mute's time lies ahead, so it does not show which run set it.
                    old = table == MUTES and self._earlier_mutes.get(key) == record
                    by = None if table != MUTES else earlier if old else seconds
                    fleet.put(table, key, record | {field: round(moved(record[field], by), 3)})
                    if old:
                        self._earlier_mutes[key] = fleet.records(MUTES)[key]


def _move_device(device: DeviceRecord, seconds: float, moved: Callable[[float], float]) -> None:
    """`seconds` is for the times that are not stored, and so are of this run."""
    device.heard = moved(device.heard)
    device.cloned = device.cloned and moved(device.cloned)
    device.uncounted_since = device.uncounted_since and moved(device.uncounted_since)
    device.booted += seconds
    device.contributed += seconds
    device.messages.time += seconds
    device.foundings.time += seconds
    device.notes.time += seconds


def _move_cluster(cluster: Cluster, seconds: float, moved: Callable[[float], float]) -> None:
    cluster.used = moved(cluster.used)
    cluster.requested += seconds
    cluster.last_round += seconds
    cluster.patience.clock_set(seconds)
    if cluster.round:
        cluster.round.opened += seconds
        cluster.round.called += seconds
