"""What the page shows of the past. It starts from the store, so a restart does not empty it."""

import asyncio
import itertools
import logging
import math
from collections.abc import Callable

from driftbus_coordinator.core.effects import Effects
from driftbus_coordinator.core.records import UPTIME, Uptime
from driftbus_coordinator.observe.web.error_curves import ErrorCurves
from driftbus_coordinator.observe.web.timelines import BUDGET, Timelines
from driftbus_coordinator.storage.store import Store
from driftbus_coordinator.storage.stored_coordinator import FIGURES_INTERVAL, StoredCoordinator
from driftbus_shared.errors import DriftbusError
from driftbus_shared.sentences import Wording

log = logging.getLogger(__name__)

POINTS = 400
DEAD_KEPT = 8
_DOWNTIMES = 32
_CURVES_AT_ONCE = 500
"""So many devices' curves are stored in a minute, and all when the coordinator stops."""


class History:
    """`losses` holds each cluster's points of time and loss, also for the last few that ended.

    `errors` holds the same for each device. `oldest` is the time of the first event that is known,
    and `downtimes` are the spans in which no coordinator ran.
    """

    def __init__(self, coordinator: StoredCoordinator, clock: Callable[[], float]) -> None:
        self.timelines = Timelines(Wording.of(coordinator.core.fleet.spec.data))
        self.losses: dict[int, list[tuple[float, float]]] = {}
        self._fleet = coordinator.core.fleet
        self._clock = clock
        self._dead: list[int] = []
        self.errors = ErrorCurves(self._fleet)
        self.downtimes: list[tuple[float, float]] = []
        self._interval, self._due = coordinator.core.fleet.spec.rounds.heartbeat, 0.0
        self.started = now = clock()
        self.oldest = math.inf
        try:
            self._read(coordinator.store)
            self._read_downtimes(coordinator.store)
            self.errors.load()
        except (DriftbusError, ValueError, LookupError, TypeError) as error:
            log.warning("the page starts without some of the stored history: %r", error)
        self.timelines.resume(self._fleet.state, min(self.oldest, now), now)

    def _read(self, store: Store) -> None:
        for event in store.events(first=1):
            self.oldest = float(event["time"])
        moves = store.events(but=["aggregation", "stable", "note"], last=BUDGET)
        for event in moves + store.events(types=["note"], last=BUDGET):
            self.timelines.follow(event)
        for scored, after in itertools.pairwise(store.history()):
            if scored.loss is not None and scored.cluster == after.cluster:
                self._add_loss(scored.cluster, after.time, scored.loss)

    def _read_downtimes(self, store: Store) -> None:
        """After a crash, the latest may seem to begin up to a minute early."""
        uptime = self._fleet.records(UPTIME).get("coordinator")
        self.downtimes = [(start, end) for start, end in uptime["downtimes"]] if uptime else []
        stopped = max(uptime["time"] if uptime else -math.inf, store.last_time() or -math.inf)
        if -math.inf < stopped < self.started:
            self.downtimes = [*self.downtimes, (stopped, self.started)][-_DOWNTIMES:]

    async def keep(self) -> None:
        """Until cancelled, put what no event tells among the records. The service stores them."""
        try:
            while True:
                self._store(_CURVES_AT_ONCE)
                await asyncio.sleep(FIGURES_INTERVAL)
        finally:
            self._store(None)

    def _store(self, curves: int | None) -> None:
        self.errors.extend()
        self.errors.store(curves)
        uptime = Uptime(time=round(self._clock(), 3), downtimes=list(self.downtimes))
        self._fleet.put(UPTIME, "coordinator", uptime)

    def note(self, effects: Effects) -> None:
        now = self._clock()
        for cluster, _, loss in effects.losses:
            self._add_loss(cluster, now, loss)
        for event in effects.events:
            if event["type"] == "clock_set":
                if self.downtimes and self.downtimes[-1][1] == self.started:
                    stopped, started = self.downtimes.pop()
                    started += event["seconds"]
                    self.downtimes += [(stopped, started)] * (stopped < started <= now)
                self.started = self._due = now
            self.oldest = min(self.oldest, event["time"])
            self.timelines.follow(event)
            if event["type"] in ("merged", "pruned"):
                self._dead.append(event["cluster"])
        while len(self._dead) > DEAD_KEPT:
            self.losses.pop(self._dead.pop(0), None)
        if now >= self._due:
            self._due = now + self._interval
            self.errors.extend()

    def _add_loss(self, cluster: int, time: float, loss: float) -> None:
        """A full series averages the neighbours that are closest in time for their age."""
        points = self.losses.setdefault(cluster, [])
        points.append((time, loss))
        if len(points) <= POINTS:
            return

        def spacing(at: int) -> float:
            return (points[at + 2][0] - points[at][0]) / (abs(time - points[at][0]) + 1e-9)

        closest = sorted(range(0, POINTS - 1, 2), key=spacing)[: POINTS // 8]
        for at in sorted(closest, reverse=True):
            (start, before), (end, after) = points[at : at + 2]
            points[at : at + 2] = [((start + end) / 2, (before + after) / 2)]
