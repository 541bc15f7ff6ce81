"""`driftbus serve`: takes the lead, and runs the coordinator's parts until it is told to stop."""

import asyncio
import contextlib
import logging
import signal
import time

from driftbus_coordinator.alerts.service import AlertService
from driftbus_coordinator.config import FleetConfig, WebSettings
from driftbus_coordinator.observe import enrolments, web
from driftbus_coordinator.observe.log_lines import LogLines
from driftbus_coordinator.operations import serve_operations
from driftbus_coordinator.runtime.initial_models import initial_clusters, initial_model
from driftbus_coordinator.runtime.service import CoordinatorService, steady_wall_clock
from driftbus_coordinator.storage import lock
from driftbus_coordinator.storage.database import Database, Disconnected, Unreachable
from driftbus_coordinator.storage.preparation import prepare
from driftbus_coordinator.storage.store import new_epoch
from driftbus_coordinator.storage.stored_coordinator import StoredCoordinator
from driftbus_shared.errors import DriftbusError, UserError, first_of
from driftbus_shared.sentences import Wording

log = logging.getLogger(__name__)

_RETRY = 1.0


async def serve(config: FleetConfig, standby: bool = False) -> None:
    config.broker.secret()
    config.broker.tls_context()
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    await (_stand_by(config, stop) if standby else _lead(config, stop, standby=False))
    log.info("stopped")


async def _stand_by(config: FleetConfig, stop: asyncio.Event) -> None:
    """Lead whenever no other does. A database that has once answered is waited for."""
    said = None
    while not stop.is_set():
        try:
            await _lead(config, stop, standby=True)
        except (lock.Held, Disconnected, Unreachable) as error:
            if said is None and isinstance(error, Unreachable):
                raise
            why = f"another leads {error.store}" if isinstance(error, lock.Held) else str(error)
            if why != said:
                log.info("standing by: %s", said := why)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), _RETRY)


async def _lead(config: FleetConfig, stop: asyncio.Event, standby: bool) -> None:
    other = "state_dir" if config.coordinator.store is None else "store"
    advice = f"Stop it first, name another coordinator.{other}, or wait with --standby"
    try:
        with lock.leading(config.coordinator, advice, serving=True) as db:
            await _run(config, _open(config, db, standby), stop, standby)
    except* (DriftbusError, OSError) as failures:
        raise first_of(failures) from None


def _open(config: FleetConfig, db: Database, standby: bool) -> CoordinatorService:
    spec, settings, clock = config.spec, config.coordinator, steady_wall_clock()
    store = prepare(db, spec, settings.state_dir, standby=standby)
    initial = initial_model(settings.initial_model, spec, store)
    given = initial_clusters(settings, spec, store)
    coordinator = StoredCoordinator(
        spec, settings, store, now=clock(), new_epoch=new_epoch(), initial=initial, clusters=given
    )
    return CoordinatorService(coordinator, config.broker, clock, time.time)


async def _run(
    config: FleetConfig, service: CoordinatorService, stop: asyncio.Event, standby: bool
) -> None:
    def say_ready() -> None:
        spec, clusters = config.spec, len(service.coordinator.core.fleet.state.clusters)
        job = f"{spec.policy.name}, {clusters} clusters" if spec.data.target else "monitoring only"
        log.info("serving fleet %s (%s)", spec.fleet, job)

    lines = LogLines(Wording.of(config.data))
    alerts = AlertService(service, config.alerts)
    service.coordinator.listeners.append(lines.note)
    async with contextlib.AsyncExitStack() as page, asyncio.TaskGroup() as group:
        if not standby:
            await _open_page(page, service, config.web)
        parts = [
            service.run(),
            serve_operations(service, config.coordinator.state_dir, say_ready),
            lines.run(),
            alerts.run(),
            enrolments.follow(service),
        ]
        if standby:
            parts.append(_open_page_when_free(page, service, config.web))
        tasks = [group.create_task(part) for part in parts]
        await stop.wait()
        for task in tasks:
            task.cancel()
    service.coordinator.store_figures()
    service.coordinator.flush()


async def _open_page(
    stack: contextlib.AsyncExitStack, service: CoordinatorService, settings: WebSettings
) -> None:
    if address := await stack.enter_async_context(web.serving(service, settings)):
        log.info("the live page is at %s", address)


async def _open_page_when_free(
    stack: contextlib.AsyncExitStack, service: CoordinatorService, settings: WebSettings
) -> None:
    """A frozen leader on this host still holds the port, and the fleet must not wait for that."""
    said = False
    while True:
        try:
            return await _open_page(stack, service, settings)
        except UserError as error:
            if not said:
                log.warning("serving without the page for now: %s", error)
            said = True
            await asyncio.sleep(5 * _RETRY)
