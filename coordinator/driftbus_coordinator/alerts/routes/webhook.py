"""Alerts as JSON, for a program."""

from collections.abc import Sequence

from yarl import URL

from driftbus_coordinator.alerts.message_text import MessageText
from driftbus_coordinator.alerts.routes import http
from driftbus_coordinator.alerts.routes.base import Route
from driftbus_coordinator.core.effects import Event


class Webhook(Route):
    kind = "webhook"
    storm = 5

    def __init__(self, name: str, url: str, text: MessageText) -> None:
        self._url = URL(url)
        super().__init__(name, text, url, f"{self._url.host}:{self._url.port}")

    def groups(self, alert: Event) -> bool:
        """Programs count on getting each event as it is, and after a restore's notice."""
        return bool(alert["type"] == "alert" and alert["kind"] != "restored")

    async def send(self, alerts: Sequence[Event]) -> None:
        storm = {"type": "storm", "text": self._text.title(alerts), "alerts": alerts}
        await http.post(self._url, storm if len(alerts) > 1 else alerts[0])
