"""The core together with its store, which is what both transports run."""

from collections.abc import Callable, Sequence

from driftbus_coordinator.core.coordinator import Coordinator
from driftbus_coordinator.core.effects import Effects
from driftbus_coordinator.core.settings import CoordinatorSettings
from driftbus_coordinator.core.state import InitialCluster
from driftbus_coordinator.storage.store import Store
from driftbus_shared import masks
from driftbus_shared.model import Model
from driftbus_shared.spec import FleetSpec
from driftbus_shared.topics import Publication

FIGURES_INTERVAL = 60.0
"""Heartbeats change only a device's figures, which are not worth a transaction each."""


class StoredCoordinator:
    """`listeners` are told of each batch of effects once it is stored. They must be quick.

    Those in `before_storing` see it first, so that records which they put are stored with it.
    """

    def __init__(
        self,
        spec: FleetSpec,
        settings: CoordinatorSettings,
        store: Store,
        *,
        now: float,
        new_epoch: int,
        initial: Model | None = None,
        clusters: Sequence[InitialCluster] = (),
        random: masks.Random = masks.system_random,
    ) -> None:
        self.store = store
        state = store.load(spec, new_epoch)
        stopped = store.last_time()
        self.core = Coordinator(spec, settings, state, now, initial, clusters, stopped, random)
        self.listeners: list[Callable[[Effects], None]] = []
        self.before_storing: list[Callable[[Effects], None]] = []
        self._figures_stored = now

    def clock_set(self, now: float, seconds: float) -> None:
        self.core.clock_set(now, seconds)
        self._figures_stored += seconds

    def store_figures(self) -> None:
        """Have the next flush store what devices have said of themselves since the last time."""
        fleet = self.core.fleet
        since, self._figures_stored = self._figures_stored, fleet.now
        devices = fleet.state.devices.values()
        fleet.effects.devices.update(device.name for device in devices if device.heard >= since)

    def flush(self) -> list[Publication]:
        """Store what the core has done, and return what may now be published.

        If the store cannot be written, this raises and the effects stay with the core.
        """
        fleet = self.core.fleet
        if fleet.now - self._figures_stored >= FIGURES_INTERVAL:
            self.store_figures()
        if not (fleet.effects.publications or fleet.effects.changes_state):
            return []
        if fleet.effects.changes_state:
            for prepare in self.before_storing:
                prepare(fleet.effects)
            self.store.commit(fleet.state, fleet.effects, fleet.settings)
        effects = self.core.drain()
        for listener in self.listeners:
            listener(effects)
        return effects.publications
