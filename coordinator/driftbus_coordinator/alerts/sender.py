"""Getting one outbox to its receiver: at least once, in order for each condition, with backoff."""

import asyncio
import contextlib
import itertools
import math
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import TypeVar

from driftbus_coordinator.alerts.outbox import Outbox
from driftbus_coordinator.alerts.routes.base import Undelivered
from driftbus_coordinator.core.effects import Event

BACKOFF = (1.0, 60.0)
REPEAT = 60.0

_POLL = 0.2
_LONGEST_WAIT = 6
"""Times `group_wait`, for a storm that does not let up."""
_LONGEST_RETRY_AFTER = 3600.0
_LARGEST = 1000
_REFUSED_PAUSE = 300.0

T = TypeVar("T")


class Sender:
    """`open_alerts` leaves out the muted ones. `store` makes a change to the outbox last."""

    def __init__(
        self,
        outbox: Outbox,
        group_wait: float,
        open_alerts: Callable[[], list[Event]],
        clock: Callable[[], float],
        store: Callable[[], None],
    ) -> None:
        self._route, self._outbox, self._wait = outbox.route, outbox, group_wait
        self._open_alerts, self._clock, self._store = open_alerts, clock, store
        self._refused: dict[str, float] = {}
        """The conditions whose alert the receiver would not take, and when that was."""
        self._repeated = -math.inf

    async def run(self) -> None:
        pause, longest = BACKOFF
        while True:
            try:
                sent = await self._deliver() or await self._repeat()
            except Undelivered as failure:
                self._outbox.report(str(failure))
                self._store()
                await asyncio.sleep(max(pause, min(failure.retry_after, _LONGEST_RETRY_AFTER)))
                pause = min(2 * pause, longest)
                continue
            if sent:
                pause = BACKOFF[0]
                if not self._refused:
                    self._outbox.report(None)
                self._store()
            else:
                await asyncio.sleep(_POLL)

    async def _deliver(self) -> bool:
        """A refused alert waits, with the later ones of its condition. The others go on."""
        now, entries = self._clock(), self._outbox.entries
        if self._refused:
            waiting = {entry["about"] for entry in entries.values()}
            self._refused = {about: at for about, at in self._refused.items() if about in waiting}
        due = {about for about, at in self._refused.items() if abs(now - at) >= _REFUSED_PAUSE}
        keys = self._next(now, lambda about: about not in self._refused) or (
            self._next(now, due.__contains__) if due else []
        )
        batch = {key: entries[key] for key in keys}
        for entry in batch.values():
            self._refused.pop(entry["about"], None)

        async def send(part: Sequence[str]) -> None:
            if part := [key for key in part if batch[key]["about"] not in self._refused]:
                with _contained():
                    await self._route.send([batch[key]["alert"] for key in part])
                self._outbox.delivered({key: batch[key] for key in part})
                self._store()

        def refused(key: str, why: str) -> None:
            self._refused[batch[key]["about"]] = now
            self._outbox.report(why)

        await self._in_parts(keys, send, refused)
        return bool(keys)

    def _next(self, now: float, may_go: Callable[[str], bool]) -> list[str]:
        """The keys of the next message. Those that can be grouped wait until no more are coming."""
        route, entries = self._route, self._outbox.entries
        ready = (key for key in sorted(entries) if may_go(entries[key]["about"]))
        if route.reminds:
            return list(itertools.islice(ready, _LARGEST))
        group = []
        for key in ready:
            if not route.groups(entries[key]["alert"]):
                return [key]
            group.append(key)
        if not group:
            return []
        first, last = (now - entries[key]["time"] for key in (group[0], group[-1]))
        if 0 <= last < self._wait and first < _LONGEST_WAIT * self._wait:
            return []
        return group[: _LARGEST if len(group) >= route.storm else 1]

    async def _repeat(self) -> bool:
        """Alertmanager forgets its alerts when it restarts, and expects to be sent them again."""
        if not self._route.reminds or 0 <= self._clock() - self._repeated < REPEAT:
            return False
        now, alerts = self._clock(), self._open_alerts()

        async def send(part: Sequence[Event]) -> None:
            with _contained():
                await self._route.send(part)

        await self._in_parts(alerts, send)
        with _contained():
            closings = await self._route.closings_due(alerts)
        await self._in_parts(closings, send)
        self._repeated = now
        return True

    async def _in_parts(
        self,
        items: Sequence[T],
        send: Callable[[Sequence[T]], Awaitable[None]],
        refused: Callable[[T, str], None] = lambda item, why: None,
    ) -> None:
        """Send `items` in order. A message that is refused is halved, until it is taken or holds
        only the one item that is at fault."""
        size, done = _LARGEST, 0
        while done < len(items):
            part = items[done : done + size]
            if len(part) < self._route.storm:
                part = part[:1]
            try:
                await send(part)
            except Undelivered as failure:
                if not failure.refused or failure.retry_after > 0:
                    raise
                if len(part) > 1:
                    size = len(part) // 2
                    continue
                refused(part[0], str(failure))
                size = _LARGEST
            done += len(part)


@contextlib.contextmanager
def _contained() -> Iterator[None]:
    """Whatever goes wrong with one receiver must not stop the coordinator."""
    try:
        yield
    except Undelivered:
        raise
    except Exception as error:
        raise Undelivered(f"sending failed ({type(error).__name__})") from None
