"""Getting one outbox to its receiver: at least once, in order for each condition, with backoff."""

import asyncio
import itertools
import math
from collections.abc import Callable

from driftbus_coordinator.alerts.outbox import Outbox
from driftbus_coordinator.alerts.routes import Route, Undelivered
from driftbus_coordinator.core.effects import Event

BACKOFF = (1.0, 60.0)
REPEAT = 60.0

_POLL = 0.2
_LONGEST_WAIT = 6
"""Times `group_wait`, for a storm that does not let up."""
_LARGEST = 1000
_ASIDE = 300.0


class Sender:
    """`open_alerts` gives the open alerts, and `store` makes a change to the outbox last."""

    def __init__(
        self,
        route: Route,
        outbox: Outbox,
        group_wait: float,
        open_alerts: Callable[[], list[Event]],
        clock: Callable[[], float],
        store: Callable[[], None],
    ) -> None:
        self._route, self._outbox, self._wait = route, outbox, group_wait
        self._open_alerts, self._clock, self._store = open_alerts, clock, store
        self._aside: dict[str, float] = {}
        self._repeated = -math.inf

    async def run(self) -> None:
        pause, longest = BACKOFF
        while True:
            try:
                sent = await self._deliver() or await self._repeat()
            except Undelivered as failure:
                self._outbox.report(str(failure))
                self._store()
                await asyncio.sleep(pause)
                pause = min(2 * pause, longest)
                continue
            if sent:
                pause = BACKOFF[0]
                if not self._aside:
                    self._outbox.report(None)
                self._store()
            else:
                await asyncio.sleep(_POLL)

    async def _deliver(self) -> bool:
        """A message that the receiver will not take is put aside, lest it hold up all others."""
        now = self._clock()
        self._aside = {about: until for about, until in self._aside.items() if until > now}
        entries = {key: self._outbox.entries[key] for key in self._next(now)}
        if not entries:
            return False
        try:
            await self._route.send([entry["alert"] for entry in entries.values()])
        except Undelivered as failure:
            if failure.refused:
                self._aside |= {entry["about"]: now + _ASIDE for entry in entries.values()}
            raise
        self._outbox.remove(entries)
        return True

    def _next(self, now: float) -> list[str]:
        """The keys of the next message. Those that can be grouped wait until no more are coming."""
        route, entries = self._route, self._outbox.entries
        ready = (key for key in sorted(entries) if entries[key]["about"] not in self._aside)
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
        """Alertmanager forgets its alerts when it restarts, and expects to be told them again."""
        if not self._route.reminds or self._clock() - self._repeated < REPEAT:
            return False
        alerts, now = self._open_alerts(), self._clock()
        for at in range(0, len(alerts), _LARGEST):
            await self._route.send(alerts[at : at + _LARGEST])
        self._repeated = now
        return bool(alerts)
