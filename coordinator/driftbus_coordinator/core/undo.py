"""Taking back a step of the coordinator that failed halfway.

A copy of the stored state is kept as it stood after the last whole step. A step's effects name all
that it changed, so keeping the copy costs as much as the step did, however large the fleet.
"""

from copy import copy
from operator import attrgetter
from typing import Any

from driftbus_coordinator.core.effects import Effects
from driftbus_coordinator.core.state import FleetState

_FLEET = ("serial", "next_cluster", "next_event", "merged")
_CLUSTER = ("version", "model", "loss", "samples", "used")
_DEVICE = (
    "boot",
    "stream",
    "cluster",
    "moved",
    "founded",
    "reports",
    "spent",
    "online",
    "origin",
    "arrivals",
    "scored",
)
"""Each is replaced, never changed in place. A cluster's `rounds` is not here: no id is reused."""
_GETTERS: dict[tuple[str, ...], Any] = {
    fields: attrgetter(*fields) for fields in (_FLEET, _CLUSTER, _DEVICE)
}

_Saved = tuple[Any, tuple[Any, ...]]


class Undo:
    def __init__(self, state: FleetState) -> None:
        self._state = state
        self._fleet = _save(state, _FLEET)
        self._clusters = {id: _save(c, _CLUSTER) for id, c in state.clusters.items()}
        self._devices = {name: _save(d, _DEVICE) for name, d in state.devices.items()}
        self._records = {kind: copy(records) for kind, records in state.records.items()}

    def accept(self, effects: Effects) -> None:
        """From now on, `restore` keeps these changes."""
        state = self._state
        self._fleet = _save(state, _FLEET)
        _follow(self._clusters, state.clusters, effects.clusters, _CLUSTER)
        _follow(self._devices, state.devices, effects.devices, _DEVICE)
        for kind, key in effects.records:
            saved = self._records.setdefault(kind, {})
            if key in state.records[kind]:
                saved[key] = state.records[kind][key]
            else:
                saved.pop(key, None)

    def restore(self) -> None:
        """Put back all that is stored. Open rounds go on with the members that they still have."""
        state = _load(self._fleet, _FLEET)
        state.clusters = {id: _load(self._clusters[id], _CLUSTER) for id in sorted(self._clusters)}
        state.devices = {name: _load(saved, _DEVICE) for name, saved in self._devices.items()}
        state.records = {kind: copy(records) for kind, records in self._records.items()}
        for cluster in state.clusters.values():
            cluster.members = set()
        for device in state.devices.values():
            if device.cluster is not None:
                state.clusters[device.cluster].members.add(device.name)
        for cluster in state.clusters.values():
            for name in cluster.updates.keys() - cluster.members:
                del cluster.updates[name]
            if cluster.round:
                cluster.round.silent &= cluster.members


def _save(holder: object, fields: tuple[str, ...]) -> _Saved:
    return holder, _GETTERS[fields](holder)


def _load(saved: _Saved, fields: tuple[str, ...]) -> Any:
    holder, values = saved
    for name, value in zip(fields, values, strict=True):
        setattr(holder, name, value)
    return holder


def _follow(
    saved: dict[Any, _Saved], live: dict[Any, Any], changed: set[Any], fields: tuple[str, ...]
) -> None:
    for key in changed:
        if key in live:
            saved[key] = _save(live[key], fields)
        else:
            saved.pop(key, None)
