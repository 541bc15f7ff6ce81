"""What the page shows of the past. It starts from the store, so a restart does not empty it."""

import itertools
import logging
import math
from array import array
from collections.abc import Callable

from driftbus_coordinator.core.effects import Effects
from driftbus_coordinator.observe.web.timelines import BUDGET, Timelines
from driftbus_coordinator.storage.store import Store
from driftbus_coordinator.storage.stored_coordinator import StoredCoordinator
from driftbus_shared.errors import DriftbusError
from driftbus_shared.sentences import Wording

log = logging.getLogger(__name__)

POINTS = 400
DEAD_KEPT = 8
DEVICE_POINTS = 96


class History:
    """`losses` holds each cluster's points of time and loss, also for the last few that ended.

    `errors` holds the same for each device, as one flat array. It is not stored. `oldest` is
    the time of the first event that is known.
    """

    def __init__(self, coordinator: StoredCoordinator, clock: Callable[[], float]) -> None:
        self.timelines = Timelines(Wording.of(coordinator.core.fleet.spec.data))
        self.losses: dict[int, list[tuple[float, float]]] = {}
        self._state = coordinator.core.fleet.state
        self._clock = clock
        self._dead: list[int] = []
        self.errors: dict[str, array[float]] = {}
        self._interval, self._due = coordinator.core.fleet.spec.rounds.heartbeat, 0.0
        self.started = now = clock()
        self.oldest = math.inf
        try:
            self._read(coordinator.store)
        except (DriftbusError, ValueError, LookupError, TypeError) as error:
            log.warning("the page starts without some of the stored history: %r", error)
        self.timelines.resume(self._state, min(self.oldest, now), now)

    def _read(self, store: Store) -> None:
        for event in store.events(first=1):
            self.oldest = float(event["time"])
        moves = store.events(but=["aggregation", "stable", "note"], last=BUDGET)
        for event in moves + store.events(types=["note"], last=BUDGET):
            self.timelines.follow(event)
        for scored, after in itertools.pairwise(store.history()):
            if scored.loss is not None and scored.cluster == after.cluster:
                self._add_loss(scored.cluster, after.time, scored.loss)

    def note(self, effects: Effects) -> None:
        now = self._clock()
        for cluster, _, loss in effects.losses:
            self._add_loss(cluster, now, loss)
        for event in effects.events:
            if event["type"] == "clock_set":
                self.started = self._due = now
            self.oldest = min(self.oldest, event["time"])
            self.timelines.follow(event)
            if event["type"] in ("merged", "pruned"):
                self._dead.append(event["cluster"])
        while len(self._dead) > DEAD_KEPT:
            self.losses.pop(self._dead.pop(0), None)
        self.timelines.reconcile(self._state, effects.devices, now)
        if now >= self._due:
            self._due = now + self._interval
            self._add_errors(now)

    def _add_errors(self, now: float) -> None:
        """A full series loses every other point of its older half."""
        known, self.errors = self.errors, {}
        for name, device in self._state.devices.items():
            points = self.errors[name] = known.get(name) or array("d")
            if device.online and device.loss is not None:
                points.extend((now, device.loss))
            if len(points) > 2 * DEVICE_POINTS:
                for at in range(DEVICE_POINTS - 2, 0, -4):
                    del points[at : at + 2]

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
