"""`driftbus alerts test`: one message down each route, past the outbox and the filters."""

import asyncio
import time

from driftbus_coordinator.alerts.concerns import Concern
from driftbus_coordinator.alerts.letters import Letters
from driftbus_coordinator.alerts.routes import Route, Undelivered, routes_of
from driftbus_coordinator.alerts.settings import AlertSettings
from driftbus_shared.sentences import concern_text


async def try_routes(settings: AlertSettings, fleet: str) -> dict[str, str | None]:
    """For each route, why it failed, or None."""
    alert = Concern("test", "test", None, None, concern_text("test")).alert(round(time.time(), 3))

    async def attempt(route: Route) -> tuple[str, str | None]:
        try:
            await route.send([alert])
        except Undelivered as failure:
            return route.name, str(failure)
        return route.name, None

    routes = routes_of(settings, Letters(fleet, settings.page_url))
    return dict(await asyncio.gather(*map(attempt, routes)))
