"""Matching the routes in the store with those in fleet.toml, when the coordinator starts."""

import logging
from collections.abc import Mapping, Sequence

from driftbus_coordinator.alerts.outbox import alert_id
from driftbus_coordinator.alerts.routes.base import Route
from driftbus_coordinator.core.fleet import Fleet
from driftbus_coordinator.core.state import Record
from driftbus_coordinator.storage.alert_records import DELIVERED, OUTBOX, ROUTE, TOLD

log = logging.getLogger(__name__)


def store_routes(fleet: Fleet, routes: Sequence[Route]) -> None:
    """Give each route its record. An edited route keeps its backlog, and a removed one loses it.

    What a removed route's receiver holds as open is kept, to be closed if the route comes back.
    """
    stored, ids = dict(fleet.records(ROUTE)), {route.id for route in routes}
    gone = {id: record for id, record in stored.items() if id not in ids}
    new = [route for route in routes if route.id not in stored]
    for id, record in gone.items():
        if "name" not in record:
            _upgrade(fleet, id)
        successors = _successors(id, gone, new)
        for route in successors:
            stored[route.id] = record
            for prefix in (OUTBOX, DELIVERED):
                for key, entry in fleet.records(prefix + id).items():
                    fleet.put(prefix + route.id, key, entry)
        waiting, left_open = (len(fleet.records(prefix + id)) for prefix in (OUTBOX, DELIVERED))
        if successors:
            _clear(fleet, DELIVERED + id)
        elif waiting or left_open:
            text = "dropped %d alerts for %s, which is no longer set; %d stay open at its receiver"
            log.warning(text, waiting, record.get("name", id), left_open)
        _clear(fleet, OUTBOX + id)
        fleet.drop(ROUTE, id)
    for route in routes:
        record = stored.get(route.id, {"problem": None, "dropped": 0})
        fleet.put(ROUTE, route.id, record | {"name": route.name, "server": route.server_id})


def _successors(id: str, gone: Mapping[str, Record], new: Sequence[Route]) -> list[Route]:
    """A URL was edited if it is the only one to go from its server, and only one has come."""
    if "name" not in gone[id]:
        return [route for route in new if route.name.partition("/")[0] == id]
    server = gone[id]["server"]
    went = [record for record in gone.values() if record.get("server") == server]
    came = [route for route in new if route.server_id == server]
    return came if len(went) == len(came) == 1 else []


def _upgrade(fleet: Fleet, name: str) -> None:
    """Release 0.2.0 stored a route under its name, and did not record what it had delivered."""
    for about, told in fleet.records(TOLD).items():
        if not (told["muted"] and name.startswith("alertmanager")):
            entry = {"about": about, "alert": told["alert"]}
            fleet.put(DELIVERED + name, alert_id(told["alert"]), entry)


def _clear(fleet: Fleet, kind: str) -> None:
    for key in list(fleet.records(kind)):
        fleet.drop(kind, key)
