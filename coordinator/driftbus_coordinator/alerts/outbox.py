"""The alerts that one route has yet to deliver. They are records in the store, oldest first."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any

from driftbus_coordinator.core.effects import Event
from driftbus_coordinator.core.fleet import Fleet
from driftbus_coordinator.core.state import Record
from driftbus_shared.tally import Tally

log = logging.getLogger(__name__)

LIMIT = 20_000
"""Each device of the largest fleet may go offline and return. Beyond this the oldest is dropped."""


class Outbox:
    """An entry has the `alert`, the key of the condition that it is `about`, and its `time`."""

    def __init__(self, fleet: Fleet, route: str) -> None:
        self._fleet, self._route, self._kind = fleet, route, _kind(route)
        self._count = max(map(int, self.entries), default=0)
        self._dropped = Tally(log, "dropped the oldest undelivered alert")
        if route not in fleet.records("route"):
            fleet.put("route", route, {"problem": None, "dropped": 0})

    @property
    def entries(self) -> Mapping[str, Record]:
        return self._fleet.records(self._kind)

    def add(self, about: str, alert: Event) -> None:
        self._count += 1
        entry = {"about": about, "time": self._fleet.now, "alert": alert}
        self._fleet.put(self._kind, f"{self._count:016}", entry)
        if len(self.entries) > LIMIT:
            self.remove([next(iter(self.entries))])
            self._dropped.add(self._route, f"{LIMIT:,} are waiting")
            self._note(dropped=self._fleet.records("route")[self._route]["dropped"] + 1)

    def remove(self, keys: Iterable[str]) -> None:
        for key in keys:
            self._fleet.drop(self._kind, key)

    def report(self, problem: str | None) -> None:
        """How the last attempt went. Only a change is logged."""
        if problem == self._fleet.records("route")[self._route]["problem"]:
            return
        self._note(problem=problem)
        if problem:
            log.warning("alerts for %s wait, and will be sent again: %s", self._route, problem)
        else:
            log.info("alerts reach %s again", self._route)

    def _note(self, **changes: object) -> None:
        self._fleet.put("route", self._route, self._fleet.records("route")[self._route] | changes)


def keep_only(fleet: Fleet, routes: Iterable[str]) -> None:
    """Empty the outboxes of routes that are no longer in fleet.toml."""
    for route in fleet.records("route").keys() - set(routes):
        if keys := list(fleet.records(_kind(route))):
            log.warning("dropped %d alerts for %s, which is no longer set", len(keys), route)
        Outbox(fleet, route).remove(keys)
        fleet.drop("route", route)


def describe_routes(fleet: Fleet) -> list[dict[str, Any]]:
    return [
        {"route": route, "waiting": len(fleet.records(_kind(route))), **record}
        for route, record in sorted(fleet.records("route").items())
    ]


def _kind(route: str) -> str:
    return f"outbox/{route}"
