"""What one route has yet to deliver, oldest first, and what its receiver holds as open."""

import logging
from collections.abc import Mapping
from typing import Any

from driftbus_coordinator.alerts.routes.base import Route
from driftbus_coordinator.core.effects import Event
from driftbus_coordinator.core.fleet import Fleet
from driftbus_coordinator.core.records import (
    DELIVERED,
    OPEN_ALERTS,
    OUTBOX,
    ROUTES,
    QueuedAlert,
    RouteState,
)
from driftbus_shared.tally import Tally

log = logging.getLogger(__name__)

LIMIT = 20_000
"""Each device of the largest fleet may go offline and return. Beyond this the oldest is dropped."""


def alert_id(alert: Event) -> str:
    """The same for an opening message and its closing one."""
    return str(alert.get("finding") or alert.get("alert") or alert["id"])


class Outbox:
    def __init__(self, fleet: Fleet, route: Route) -> None:
        self.route, self._fleet = route, fleet
        self._queue, self._delivered = OUTBOX.of_route(route.id), DELIVERED.of_route(route.id)
        self._count = max(map(int, self.entries), default=0)
        self._dropped = Tally(log, "dropped the oldest undelivered alert")

    @property
    def entries(self) -> Mapping[str, QueuedAlert]:
        return self._fleet.records(self._queue)

    @property
    def open_at_receiver(self) -> Mapping[str, QueuedAlert]:
        """By `alert_id`, the entries that opened an alert whose closing is not yet delivered."""
        return self._fleet.records(self._delivered)

    @property
    def room(self) -> int:
        return LIMIT - len(self.entries)

    def add(self, about: str, alert: Event) -> None:
        self._count += 1
        entry = QueuedAlert(about=about, time=self._fleet.now, alert=alert)
        self._fleet.put(self._queue, f"{self._count:016}", entry)
        if self.room < 0:
            self._fleet.drop(self._queue, next(iter(self.entries)))
            self._dropped.add(self.route.name, f"{LIMIT:,} are waiting")
            dropped = self._record["dropped"] + 1
            self._fleet.put(ROUTES, self.route.id, self._record | {"dropped": dropped})

    def delivered(self, entries: Mapping[str, QueuedAlert]) -> None:
        for key, entry in entries.items():
            self._fleet.drop(self._queue, key)
            if (state := entry["alert"].get("state")) == "open":
                self._fleet.put(self._delivered, alert_id(entry["alert"]), entry)
            elif entry["about"] == "restored":  # It holds none of them now, so each is sent again.
                for record in self._fleet.records(OPEN_ALERTS).values():
                    self._fleet.drop(self._delivered, alert_id(record["alert"]))
            elif state == "closed":
                self._fleet.drop(self._delivered, alert_id(entry["alert"]))

    def report(self, problem: str | None) -> None:
        """How the last attempt went. Only a change is logged."""
        if problem == self._record["problem"]:
            return
        self._fleet.put(ROUTES, self.route.id, self._record | {"problem": problem})
        if problem:
            log.warning("alerts for %s wait, and will be sent again: %s", self.route.name, problem)
        else:
            log.info("alerts reach %s again", self.route.name)

    @property
    def _record(self) -> RouteState:
        return self._fleet.records(ROUTES)[self.route.id]


def describe_routes(fleet: Fleet) -> list[dict[str, Any]]:
    routes: list[dict[str, Any]] = [
        {
            "route": record.get("name", id),
            "waiting": len(fleet.records(OUTBOX.of_route(id))),
            "problem": record["problem"],
            "dropped": record["dropped"],
        }
        for id, record in fleet.records(ROUTES).items()
    ]
    return sorted(routes, key=lambda route: route["route"])
