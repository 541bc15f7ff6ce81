"""Matching the routes in the store with those in fleet.toml, when the coordinator starts."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from driftbus_coordinator.alerts.outbox import alert_id
from driftbus_coordinator.alerts.routes.base import Route
from driftbus_coordinator.core.fleet import Fleet
from driftbus_coordinator.core.records import (
    DELIVERED,
    OPEN_ALERTS,
    OUTBOX,
    ROUTES,
    QueuedAlert,
    RouteState,
    Table,
)

log = logging.getLogger(__name__)


def store_routes(fleet: Fleet, routes: Sequence[Route]) -> None:
    """Give each route its record. An edited route keeps its backlog, and a removed one loses it.

    What a removed route's receiver holds as open is kept, to be closed if the route comes back.
    """
    stored, ids = dict(fleet.records(ROUTES)), {route.id for route in routes}
    gone = {id: record for id, record in stored.items() if id not in ids}
    new = [route for route in routes if route.id not in stored]
    for id, record in gone.items():
        if "name" not in record:
            _upgrade(fleet, id)
        successors = _successors(id, gone, new)
        for route in successors:
            stored[route.id] = record
            for table in (OUTBOX, DELIVERED):
                for key, entry in fleet.records(table.of_route(id)).items():
                    fleet.put(table.of_route(route.id), key, entry)
        waiting, left_open = (
            len(fleet.records(table.of_route(id))) for table in (OUTBOX, DELIVERED)
        )
        if successors:
            _clear(fleet, DELIVERED.of_route(id))
        elif waiting or left_open:
            text = "dropped %d alerts for %s, which is no longer set; %d stay open at its receiver"
            log.warning(text, waiting, record.get("name", id), left_open)
        _clear(fleet, OUTBOX.of_route(id))
        fleet.drop(ROUTES, id)
    for route in routes:
        record = stored.get(route.id, RouteState(problem=None, dropped=0))
        fleet.put(ROUTES, route.id, record | {"name": route.name, "server": route.server_id})


def _successors(id: str, gone: Mapping[str, RouteState], new: Sequence[Route]) -> list[Route]:
    """A URL was edited if it is the only one to go from its server, and only one has come."""
    if "name" not in gone[id]:
        return [route for route in new if route.name.partition("/")[0] == id]
    server = gone[id]["server"]
    went = [record for record in gone.values() if record.get("server") == server]
    came = [route for route in new if route.server_id == server]
    return came if len(went) == len(came) == 1 else []


def _upgrade(fleet: Fleet, name: str) -> None:
    """Release 0.2.0 stored a route under its name, and did not record what it had delivered."""
    for about, opened in fleet.records(OPEN_ALERTS).items():
        if not (opened["muted"] and name.startswith("alertmanager")):
            entry = QueuedAlert(about=about, time=fleet.now, alert=opened["alert"])
            fleet.put(DELIVERED.of_route(name), alert_id(opened["alert"]), entry)


def _clear(fleet: Fleet, table: Table[Any]) -> None:
    for key in list(fleet.records(table)):
        fleet.drop(table, key)
