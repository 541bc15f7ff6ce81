"""Alerts in a running coordinator. Rounds only ever fill an outbox, and never wait for a route."""

import asyncio
import functools

from driftbus_coordinator.alerts.conditions import place_of
from driftbus_coordinator.alerts.dispatcher import Dispatcher
from driftbus_coordinator.alerts.message_text import MessageText
from driftbus_coordinator.alerts.outbox import Outbox
from driftbus_coordinator.alerts.route_changes import store_routes
from driftbus_coordinator.alerts.routes import routes_of
from driftbus_coordinator.alerts.sender import Sender
from driftbus_coordinator.alerts.settings import AlertSettings
from driftbus_coordinator.runtime.service import CoordinatorService
from driftbus_shared.durations import parse_seconds

INTERVAL = 1.0


class AlertService:
    def __init__(self, service: CoordinatorService, settings: AlertSettings) -> None:
        self._service, fleet = service, service.coordinator.core.fleet
        text = MessageText(fleet.spec.fleet, settings.page_url, functools.partial(place_of, fleet))
        routes = routes_of(settings, text)
        store_routes(fleet, routes)
        outboxes = [Outbox(fleet, route) for route in routes]
        self._dispatcher = Dispatcher(fleet, settings, outboxes)
        service.coordinator.before_storing.append(self._dispatcher.follow)
        wait = parse_seconds(settings.group_wait)
        self._senders = [
            Sender(outbox, wait, self._dispatcher.open_alerts, service.clock, service.flush)
            for outbox in outboxes
        ]

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for sender in self._senders:
                tasks.create_task(sender.run())
            while True:
                await asyncio.sleep(INTERVAL)
                self.check()

    def check(self) -> None:
        self._service.tick()
        self._dispatcher.check()
        self._service.flush()
