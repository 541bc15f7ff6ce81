"""Running a blocking iterator beside the event loop."""

import asyncio
import contextlib
import threading
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterable
from typing import TypeVar

T = TypeVar("T")

_FULL, _LOW = 256, 64


async def in_thread(produce: Callable[[threading.Event], Iterable[T]]) -> AsyncGenerator[T, None]:
    """The items of `produce(stop)`, read a bounded way ahead. Its exception is raised here.

    The thread is a daemon, since a read from a silent pipe cannot be interrupted. The two sides
    wake each other only when the queue is empty or has been full, not for every item.
    """
    loop = asyncio.get_running_loop()
    items: deque[T] = deque()
    ended: list[Exception | None] = []
    stop, room, hungry = threading.Event(), threading.Event(), threading.Event()
    arrived = asyncio.Event()

    def wake() -> None:
        if hungry.is_set():
            hungry.clear()
            with contextlib.suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(arrived.set)

    def work() -> None:
        try:
            for item in produce(stop):
                items.append(item)
                wake()
                if len(items) >= _FULL:
                    room.clear()
                    if len(items) > _LOW and not stop.is_set():
                        room.wait()
                if stop.is_set():
                    break
            ended.append(None)
        except Exception as error:
            ended.append(error)
        wake()

    threading.Thread(target=work, name="driftbus-input", daemon=True).start()
    try:
        while not ended or items:
            if items:
                item = items.popleft()
                if len(items) <= _LOW and not room.is_set():
                    room.set()
                yield item
            else:
                arrived.clear()
                hungry.set()
                if not items and not ended:
                    await arrived.wait()
        if ended[0]:
            raise ended[0]
    finally:
        stop.set()
        room.set()
