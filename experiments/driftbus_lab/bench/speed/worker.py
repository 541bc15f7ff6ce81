"""A child process that holds many clients, and takes its orders as lines of JSON."""

import asyncio
import json
import subprocess
import sys
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from driftbus_lab.bench._commands import Child

_PATIENCE = 300.0

Start: TypeAlias = Callable[[Coroutine[Any, Any, None]], object]


class Worker(Child):
    """Runs `module`, which calls `serve_orders`. The first answer says that it is ready."""

    def __init__(self, module: str, log: Path, **arguments: object) -> None:
        command = [sys.executable, "-m", module, json.dumps(arguments)]
        super().__init__(command, log, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)

    def order(self, name: str) -> None:
        assert self.stdin
        try:
            self.stdin.write(f"{name}\n".encode())
        except BrokenPipeError:
            raise self.failure() from None

    def answer(self) -> Any:
        assert self.stdout
        if not (line := self.stdout.readline()):
            raise self.failure()
        return json.loads(line)


def ask(workers: Sequence[Worker], order: str) -> list[Any]:
    for worker in workers:
        worker.order(order)
    return [worker.answer() for worker in workers]


def serve_orders(make: Callable[..., Any]) -> None:
    """In the child: `make` an object from the arguments, and await its method for each order.

    Its method `connect` comes first, and gets a function that starts a background task.
    """

    async def main() -> None:
        orders = asyncio.StreamReader()
        loop = asyncio.get_running_loop()
        await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(orders), sys.stdin)
        work = make(**json.loads(sys.argv[1]))
        async with asyncio.TaskGroup() as tasks:
            await _report(work.connect(tasks.create_task))
            async for order in orders:
                await _report(getattr(work, order.decode().strip())())
            sys.exit()

    asyncio.run(main())


async def _report(result: Awaitable[object]) -> None:
    print(json.dumps(await asyncio.wait_for(result, _PATIENCE)), flush=True)
