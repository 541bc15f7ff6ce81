"""The receivers of alerts."""

from driftbus_coordinator.alerts.message_text import MessageText
from driftbus_coordinator.alerts.routes.alertmanager import Alertmanager
from driftbus_coordinator.alerts.routes.apprise import apprise_routes
from driftbus_coordinator.alerts.routes.base import Route
from driftbus_coordinator.alerts.routes.webhook import Webhook
from driftbus_coordinator.alerts.settings import AlertSettings


def routes_of(settings: AlertSettings, text: MessageText) -> list[Route]:
    """They are called `webhook`, `webhook-2`, and so on. One that is listed twice counts once."""
    routes: list[Route] = [Webhook(name, url, text) for name, url in settings.urls("webhook")]
    routes += [Alertmanager(name, url, text) for name, url in settings.urls("alertmanager")]
    for name, url in settings.urls("apprise"):
        routes += apprise_routes(name, url, text)
    unique: dict[str, Route] = {}
    for route in routes:
        unique.setdefault(route.id, route)
    return list(unique.values())
