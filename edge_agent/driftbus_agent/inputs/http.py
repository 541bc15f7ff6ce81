"""A loopback HTTP endpoint: POST /predict, POST /label and GET /status.

It has no login, so it listens on 127.0.0.1 alone. A web page that is open on the device must not
reach it either: hence the checks of Host, against DNS rebinding, and of Origin.
"""

import asyncio
import contextlib
import http.client
import json
import logging
import socket
from collections.abc import Awaitable, Callable

from pydantic import Field

from driftbus_agent.formats.json_lines import parse_object
from driftbus_agent.formats.options import MAX_LINE
from driftbus_agent.inputs._messages import Gateway, MessageInput
from driftbus_agent.serving.answer_stream import AnswerStream
from driftbus_agent.serving.answers import Answer, as_json
from driftbus_agent.serving.pipeline import Rejected, SamplePipeline
from driftbus_shared.errors import UserError, missing_extra
from driftbus_shared.spec import DataSpec

try:
    from aiohttp import web
    from aiohttp.http import HttpProcessingError
except ModuleNotFoundError as error:
    raise missing_extra(error, "http") from None

log = logging.getLogger(__name__)

HOST = "127.0.0.1"
_LABEL_STATUS = {"learned": 200, "duplicate": 200, "unknown": 404, "unusable": 422}


class HttpInput(MessageInput):
    """With `port = 0` the system picks one, and the log names it."""

    port: int = Field(8751, ge=0, le=65535)

    def check(self, data: DataSpec | None = None) -> str:
        try:
            self._listen().close()
        except UserError:
            if device := self._running_device():
                return f"the agent of {device} answers on http://{HOST}:{self.port}"
            raise
        return f"port {self.port} is free for the endpoint"

    def prepare(self) -> None:
        self._listen().close()

    async def feed(self, pipeline: SamplePipeline, answers: AnswerStream) -> None:
        routes = _Routes(pipeline, answers, Gateway(self, pipeline, scattered=False))
        app = web.Application(client_max_size=MAX_LINE, middlewares=[_guard])
        app.router.add_post("/predict", routes.predict)
        app.router.add_post("/label", routes.label)
        app.router.add_get("/status", routes.status)
        quiet = logging.getLogger(f"{__name__}.server")
        quiet.addFilter(_is_our_fault)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1.0, logger=quiet)
        await runner.setup()
        try:
            listener = self._listen()
            await web.SockSite(runner, listener).start()
            log.info("listening on http://%s:%d", *listener.getsockname())
            await routes.failure
        finally:
            await runner.cleanup()

    def _listen(self) -> socket.socket:
        try:
            return socket.create_server((HOST, self.port))
        except OSError as error:
            why = str(error.strerror).partition(" (")[0]
            raise UserError(f"input.port: cannot listen on {HOST}:{self.port}: {why}") from None

    def _running_device(self) -> str | None:
        with (
            contextlib.suppress(
                OSError, http.client.HTTPException, ValueError, KeyError, TypeError
            ),
            contextlib.closing(http.client.HTTPConnection(HOST, self.port, timeout=2)) as client,
        ):
            client.request("GET", "/status")
            return repr(json.loads(client.getresponse().read(4096))["device"])
        return None


class _Routes:
    def __init__(self, pipeline: SamplePipeline, answers: AnswerStream, gateway: Gateway) -> None:
        self._pipeline, self._answers, self._gateway = pipeline, answers, gateway
        self._turn = asyncio.Lock()
        self.failure: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def predict(self, request: web.Request) -> web.Response:
        """One sample gets its answer. Readings get those of the samples that they complete."""
        body = await request.read()
        answers: list[str] = []
        errors: list[str] = []
        async with self._turn:
            await self._answers.ready()
            for sample in self._gateway.read(body):
                try:
                    if isinstance(sample, str):
                        raise Rejected(sample)
                    answers.append(self._write(self._pipeline.take_sample(*sample)))
                except Rejected as error:
                    errors.append(str(error))
                    self._pipeline.reject(f"POST {request.path}: {error}")
                if self._gateway.joining:
                    await self._answers.ready()
            joining, pending = self._gateway.joining, self._gateway.pending
        if errors and not (answers or (joining and pending)):
            return web.json_response({"error": errors[0]}, status=400)
        if answers and not joining:
            return web.json_response(text=answers[0])
        listed = f'{{"answers": [{", ".join(answers)}], "errors": {json.dumps(errors[:10])}}}'
        return web.json_response(text=listed)

    async def label(self, request: web.Request) -> web.Response:
        try:
            if isinstance(record := parse_object(await request.read()), str):
                raise Rejected(record)
            values = self._pipeline.read(record)
            outcome = self._pipeline.take_label(values)
        except Rejected as error:
            self._pipeline.reject(f"POST {request.path}: {error}")
            return web.json_response({"error": str(error)}, status=400)
        body = {"id": self._pipeline.id_in(values), "label": outcome}
        return web.json_response(body, status=_LABEL_STATUS[outcome])

    async def status(self, request: web.Request) -> web.Response:
        return web.json_response(self._pipeline.status())

    def _write(self, answer: Answer) -> str:
        try:
            self._answers.write(answer)
        except BrokenPipeError as error:
            if not self.failure.done():
                self.failure.set_exception(error)
        return as_json(answer)


@web.middleware
async def _guard(
    request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
) -> web.StreamResponse:
    host = request.headers.get("Host", HOST).partition(":")[0].lower()
    if host not in (HOST, "localhost") or "Origin" in request.headers:
        return web.json_response({"error": "only for programs on this device"}, status=403)
    try:
        return await handler(request)
    except web.HTTPClientError as error:
        hint = "the routes are POST /predict, POST /label and GET /status"
        text = f"the limit is {MAX_LINE:,} bytes a request" if error.status == 413 else hint
        return web.json_response({"error": text}, status=error.status)


def _is_our_fault(record: logging.LogRecord) -> bool:
    """aiohttp logs a traceback for every client that hangs up or does not speak HTTP."""
    theirs = (HttpProcessingError, ConnectionError, web.RequestPayloadError)
    return not (record.exc_info and isinstance(record.exc_info[1], theirs))


INPUT = HttpInput
