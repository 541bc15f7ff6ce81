"""Every route. `/`, `/healthz` and `/metrics` are public; what lies under `/page/` may change."""

from importlib import resources
from pathlib import PurePath

from aiohttp import web
from pydantic import ValidationError

from driftbus_coordinator.observe.metrics import CONTENT_TYPE, Metrics
from driftbus_coordinator.observe.status import broker_problem
from driftbus_coordinator.observe.web.history import History
from driftbus_coordinator.observe.web.lab_run import LabRun
from driftbus_coordinator.observe.web.view import Query, View
from driftbus_coordinator.runtime.service import CoordinatorService
from driftbus_shared.config import explain

_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}


class Routes:
    def __init__(self, service: CoordinatorService, history: History, run: LabRun | None) -> None:
        self._service = service
        self._metrics = Metrics(service)
        self._view = View(service, history, self._metrics, run)
        service.coordinator.listeners += [
            history.note,
            self._metrics.note,
            self._view.findings.note,
        ]
        folder = resources.files("driftbus_coordinator.observe.web") / "page"
        self._files = {
            file.name: (file.read_bytes(), kind)
            for file in folder.iterdir()
            if (kind := _TYPES.get(PurePath(file.name).suffix))
        }

    def table(self) -> list[web.RouteDef]:
        return [
            web.get("/", self._file),
            web.get("/healthz", self._health),
            web.get("/metrics", self._scrape),
            web.get("/page/view", self._poll),
            web.get("/page/{name}", self._file),
        ]

    async def _health(self, _: web.Request) -> web.Response:
        problem = broker_problem(self._service)
        return web.Response(status=503 if problem else 200, text=f"{problem or 'ok'}\n")

    async def _scrape(self, _: web.Request) -> web.Response:
        return web.Response(body=self._metrics.text(), headers={"Content-Type": CONTENT_TYPE})

    async def _poll(self, request: web.Request) -> web.Response:
        try:
            query = Query.model_validate(dict(request.query))
        except ValidationError as error:
            raise web.HTTPBadRequest(text=f"{explain(error)}\n") from None
        return web.Response(text=await self._view.render(query), content_type="application/json")

    async def _file(self, request: web.Request) -> web.Response:
        if not (found := self._files.get(request.match_info.get("name", "index.html"))):
            raise web.HTTPNotFound
        return web.Response(body=found[0], content_type=found[1], charset="utf-8")
