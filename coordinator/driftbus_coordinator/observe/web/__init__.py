"""The coordinator's read-only HTTP server: the live page, `/healthz` and `/metrics`."""

import asyncio
import contextlib
import errno
import logging
import os
from collections.abc import AsyncIterator

from aiohttp import web
from aiohttp.http import HttpProcessingError

from driftbus_coordinator.config import WebSettings
from driftbus_coordinator.observe.web.guard import add_headers, host_guard
from driftbus_coordinator.observe.web.history import History
from driftbus_coordinator.observe.web.lab_run import LabRun
from driftbus_coordinator.observe.web.routes import Routes
from driftbus_coordinator.runtime.service import CoordinatorService
from driftbus_shared.errors import UserError

log = logging.getLogger(__name__)
# A client that speaks no HTTP gets its 400. aiohttp would also log a traceback each time.
log.addFilter(lambda r: not (r.exc_info and isinstance(r.exc_info[1], HttpProcessingError)))


@contextlib.asynccontextmanager
async def serving(
    service: CoordinatorService, settings: WebSettings, run: LabRun | None = None
) -> AsyncIterator[str | None]:
    """Serve for the length of the block, which gets the page's address, or None if it is off."""
    if not settings.enabled:
        yield None
        return
    app = web.Application(middlewares=[host_guard(settings)])
    app.on_response_prepare.append(add_headers)
    history = History(service.coordinator, service.clock)
    app.add_routes(Routes(service, history, run).table())
    runner = web.AppRunner(
        app,
        logger=log,
        access_log=None,
        keepalive_timeout=75,
        handler_cancellation=True,
        shutdown_timeout=0.5,
    )
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, settings.host, settings.port).start()
        except (OSError, UnicodeError) as error:
            raise _cannot_listen(settings, error) from None
        keeping = asyncio.create_task(history.keep())
        try:
            yield _address(*runner.addresses[0][:2])
        finally:
            keeping.cancel()
            await asyncio.wait([keeping])
    finally:
        await runner.cleanup()


def _address(host: str, port: int) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"


def _cannot_listen(settings: WebSettings, error: OSError | UnicodeError) -> UserError:
    number = getattr(error, "errno", None) or 0
    if number in (errno.EADDRINUSE, errno.EACCES):
        why = f"{os.strerror(number).lower()}. Choose another web.port, or set web.enabled = false"
    else:
        why = "web.host must be an address of this machine"
    return UserError(f"cannot serve the page on {settings.host!r}, port {settings.port}: {why}")
