"""What operators can ask of a running coordinator. Each module has `run(service, **arguments)`,
which is a coroutine if it waits for a device."""

import asyncio
import contextlib
import inspect
import json
import logging
from collections.abc import Callable
from pathlib import Path

from driftbus_coordinator.observe.enrolments import EnrolmentReader
from driftbus_coordinator.runtime import control
from driftbus_coordinator.runtime.service import CoordinatorService
from driftbus_shared.errors import DriftbusError
from driftbus_shared.plugins import Choices

log = logging.getLogger(__name__)


async def serve_operations(
    service: CoordinatorService, state_dir: Path, ready: Callable[[], None] = lambda: None
) -> None:
    """Answer calls on the control socket until cancelled. `ready` is called once it listens."""

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError, ValueError):
            async with asyncio.timeout(30):
                outcome = await _perform(service, await reader.readline())
                writer.write(json.dumps(outcome).encode() + b"\n")
                await writer.drain()

    with control.address(state_dir) as path:
        server = await asyncio.start_unix_server(answer, path)
    (state_dir / control.SOCKET_NAME).chmod(0o600)
    try:
        ready()
        await server.serve_forever()
    finally:
        (state_dir / control.SOCKET_NAME).unlink(missing_ok=True)


async def _perform(service: CoordinatorService, line: bytes) -> dict[str, object]:
    """An operation sees the latest enrolments, and its changes are stored before the answer."""
    try:
        request = json.loads(line)
        operation = Choices("operation", __name__).load(request["operation"])
        service.tick()
        EnrolmentReader(service.coordinator.core.fleet).look()
        result = operation.run(service, **request["arguments"])
        if inspect.isawaitable(result):
            result = await result
        service.flush()
        return {"result": result}
    except DriftbusError as error:
        return {"error": str(error), "exit_code": error.exit_code}
    except (ValueError, LookupError, TypeError) as error:
        log.warning("an operator's call failed: %r", error)
        return {"error": f"the coordinator could not do this: {error!r}", "exit_code": 1}
