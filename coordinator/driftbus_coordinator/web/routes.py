"""Every route."""

from aiohttp import web

from driftbus_coordinator.service import Service


class Routes:
    def __init__(self, service: Service) -> None:
        self._service = service

    def table(self) -> list[web.RouteDef]:
        return [web.get("/healthz", self._health)]

    async def _health(self, _: web.Request) -> web.Response:
        if self._service.link.connected:
            return web.Response(text="ok\n")
        problem = self._service.problem or "not connected to the broker yet"
        return web.Response(status=503, text=f"{problem}\n")
