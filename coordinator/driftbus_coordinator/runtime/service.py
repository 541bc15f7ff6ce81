"""The coordinator on a real broker."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator

from driftbus_coordinator.runtime import lease
from driftbus_coordinator.storage.database import Disconnected, explaining
from driftbus_coordinator.storage.stored_coordinator import StoredCoordinator
from driftbus_shared.broker import BrokerSettings
from driftbus_shared.mqtt.link import Link
from driftbus_shared.topics import Publication

_UNANSWERED = 5
"""The broker sends each renewal of the lease back. After this many it is taken to be frozen."""
_SMALLEST_JUMP = 2.0
"""Seconds. The system's clock is followed once it has been set by more."""


def steady_wall_clock() -> Callable[[], float]:
    """Unix time as of now, advancing steadily even if the system's clock is set."""
    offset = time.time() - time.monotonic()
    return lambda: time.monotonic() + offset


class CoordinatorService:
    """The given `clock` is steady. Each tick sets it by `system_clock`, if there is one."""

    def __init__(
        self,
        coordinator: StoredCoordinator,
        broker: BrokerSettings,
        clock: Callable[[], float],
        system_clock: Callable[[], float] | None = None,
    ) -> None:
        fleet = coordinator.core.fleet
        self.coordinator = coordinator
        self.clock: Callable[[], float] = lambda: clock() + self._set_by
        self.received = 0
        self.link = Link(
            broker,
            f"{fleet.spec.fleet}.coordinator",
            on_message=self._on_message,
            on_connect=self._on_connect,
        )
        self._lease = lease.Lease(fleet.spec.fleet, coordinator.store.db)
        self._up = f"{fleet.topics.root}up/"
        self._work = asyncio.Event()
        self._unanswered = 0
        self._system_clock = system_clock
        self._set_by = 0.0
        self.link.subscribe([*coordinator.core.subscriptions, self._lease.topic])

    @property
    def problem(self) -> str | None:
        """Why the coordinator is not connected, if it has tried and failed."""
        frozen = f"the broker has not answered for {_UNANSWERED * lease.INTERVAL:g} s"
        unanswered = frozen if self._unanswered >= _UNANSWERED else None
        return self._lease.problem or self.link.problem or unanswered

    async def run(self) -> None:
        """Serve until cancelled. Messages that arrive together are stored in one transaction.

        Fails if the fleet has another coordinator, or the store cannot be written.
        """
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._hold_on())
            await self._lease.look(self.link.broker)
            tasks.create_task(self.link.run())
            try:
                await self._answer_and_tick()
            finally:
                if not self._lease.yielded:
                    self.link.publish(self._lease.release())

    async def _answer_and_tick(self) -> None:
        """An answer waits for no tick, which looks at every cluster and sum. One follows soon."""
        interval = min(self.coordinator.core.fleet.spec.rounds.deadline / 20, 0.25)
        now = asyncio.get_running_loop().time
        due = now() + interval
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout_at(due):
                    await self._work.wait()
            self._work.clear()
            if now() < due:
                self.flush()
                due = min(due, now() + interval / 5)
            else:
                self.tick()
                due = now() + interval

    def tick(self) -> None:
        jump = self._system_clock() - self.clock() if self._system_clock else 0.0
        if abs(jump) > _SMALLEST_JUMP:
            self._set_by += jump
            self.coordinator.clock_set(self.clock(), jump)
        if self.problem:
            self.coordinator.core.disconnected(self.clock())
        self.coordinator.core.tick(self.clock())
        self.flush()

    def flush(self) -> None:
        """A deposed leader publishes nothing, not even what it stored while it led."""
        with self._leading():
            for publication in self.coordinator.flush():
                self.link.publish(publication)

    @contextlib.contextmanager
    def _leading(self) -> Iterator[None]:
        db = self.coordinator.store.db
        try:
            with explaining(db, contents=False):
                db.confirm_lock()
            yield
        except Disconnected:
            self._lease.yielded = True
            raise

    async def _hold_on(self) -> None:
        """Keep the store's lock, and once connected the lease."""
        while True:
            await asyncio.sleep(lease.INTERVAL)
            with self._leading():
                if self.link.connected:
                    self._unanswered += 1
                    self.link.publish(self._lease.renewal())

    def _on_connect(self) -> None:
        self._unanswered = 0
        self.link.publish(self._lease.renewal())
        self.coordinator.core.connected(self.clock())
        self._work.set()

    def _on_message(self, message: Publication) -> None:
        core = self.coordinator.core
        thawed, self._unanswered = self._unanswered >= _UNANSWERED, 0
        if thawed:
            core.connected(self.clock())
        if message.topic != self._lease.topic:
            self.received += message.topic.startswith(self._up)
            core.receive(message, self.clock())
        elif self._lease.hear(message.payload) and not message.retain:
            core.connected(self.clock())  # The other has replaced our retained messages.
        if core.fleet.effects.publications:
            self._work.set()
