"""`driftbus alerts test`: one message down each route, past the outbox and the filters."""

import asyncio
import time

from driftbus_coordinator.alerts.conditions import Condition
from driftbus_coordinator.alerts.message_text import MessageText
from driftbus_coordinator.alerts.routes import routes_of
from driftbus_coordinator.alerts.routes.base import Route, Undelivered
from driftbus_coordinator.alerts.settings import AlertSettings
from driftbus_shared.sentences import condition_text


async def try_routes(settings: AlertSettings, fleet: str) -> dict[str, str | None]:
    """For each route, why it failed, or None."""
    alert = Condition("test", "test", None, None, condition_text("test")).alert(
        round(time.time(), 3)
    )

    async def attempt(route: Route) -> tuple[str, str | None]:
        try:
            await route.send([alert])
        except Undelivered as failure:
            return route.name, str(failure)
        return route.name, None

    routes = routes_of(settings, MessageText(fleet, settings.page_url))
    return dict(await asyncio.gather(*map(attempt, routes)))
