"""One coordinator per store and per fleet, on an open broker and on one with accounts."""

import asyncio
import contextlib
import time

import pytest

from driftbus_coordinator.config import load_config
from driftbus_coordinator.runtime import lease
from driftbus_coordinator.runtime.service import CoordinatorService
from driftbus_shared.broker import BrokerSettings
from driftbus_shared.errors import UserError, first_of
from driftbus_shared.topics import Publication
from tests.deploy.servers import Server, open_folder
from tests.faults.live import LiveFleet
from tests.links import Peer, running, until
from tests.processes import Processes
from tests.protocol.kit import TOPICS, Hub, make_spec


@pytest.fixture
def rivals(tmp_path):
    """Makes services with a store each. `connects` counts how often one has reached the broker."""

    def make(name, broker, fleet="plant"):
        hub = Hub(make_spec(fleet=fleet), path=tmp_path / f"{name}.sqlite")
        service = CoordinatorService(hub.coordinator, broker, time.monotonic)
        service.connects = lambda: hub.state.serial - 1
        return service

    return make


@contextlib.asynccontextmanager
async def serving(service):
    task = asyncio.create_task(service.run())
    try:
        await until(lambda: task.done() or (service.link.connected and service.link.idle))
        assert not task.done(), task.exception()
        yield task
    finally:
        task.cancel()
        await asyncio.wait([task])


async def assert_second_is_refused(first, second):
    async with serving(first):
        with pytest.RaisesGroup(
            pytest.RaisesExc(UserError, match=r"another coordinator .*first\.sqlite")
        ):
            await asyncio.wait_for(second.run(), 60)
        assert first.link.connected and (first.connects(), second.connects()) == (1, 0)
    async with serving(second):
        assert second.connects() == 1


async def test_on_an_open_broker_the_second_is_refused_and_the_first_undisturbed(broker, rivals):
    settings = BrokerSettings(url=broker.url)
    await assert_second_is_refused(rivals("first", settings), rivals("second", settings))


async def test_with_one_connection_per_account_too(mosquitto_program, rivals):
    with open_folder() as folder, Server(folder) as server:
        config = load_config(server.config)
        first, second = (rivals(name, config.broker, config.fleet) for name in ("first", "second"))
        await assert_second_is_refused(first, second)


async def test_without_a_probe_the_first_comes_back_and_the_second_publishes_nothing(
    mosquitto_program, rivals, monkeypatch
):
    monkeypatch.setattr(BrokerSettings, "probe", lambda broker: None)
    with open_folder() as folder, Server(folder) as server:
        config = load_config(server.config)
        first, second = (rivals(name, config.broker, config.fleet) for name in ("first", "second"))
        async with serving(first):
            with pytest.RaisesGroup(pytest.RaisesExc(UserError, match="another coordinator")):
                await asyncio.wait_for(second.run(), 60)
            await until(lambda: first.link.connected)
            assert second.connects() == 0


async def test_a_lease_left_by_a_crash_elsewhere_does_not_block(broker, rivals):
    dead = lease.Notice(host="gone", store="/gone", since=1.0, beat=5)
    async with running(peer := Peer(broker.url, "peer")):
        peer.publish(Publication(TOPICS.coordinator, dead.model_dump_json().encode(), retain=True))
        await until(lambda: peer.idle)
    async with serving(service := rivals("first", BrokerSettings(url=broker.url))):
        assert service.connects() == 1


async def test_of_two_that_start_together_the_younger_stops(broker, rivals):
    older, younger = (rivals(name, BrokerSettings(url=broker.url)) for name in ("older", "younger"))
    tasks = [asyncio.create_task(service.run()) for service in (older, younger)]
    await asyncio.wait(tasks, timeout=60, return_when=asyncio.FIRST_COMPLETED)
    assert "older.sqlite" in str(first_of(tasks[1].exception()))
    await until(lambda: older.link.connected)
    tasks[0].cancel()
    await asyncio.wait(tasks)


def test_a_second_serve_exits_2_whether_it_shares_the_store_or_only_the_fleet(tmp_path, broker):
    with Processes(tmp_path) as processes:
        fleet = LiveFleet(tmp_path, broker, processes)
        first = fleet.serve()
        fleet.start("d1"), fleet.await_round("d1")
        elsewhere = LiveFleet(tmp_path / "elsewhere", broker, processes)
        for config, words in ((fleet.config, "already running"), (elsewhere.config, "another")):
            second = processes.serve(config)
            assert second.wait() == 2
            assert words in second.log and "Traceback" not in second.log
        fleet.await_round("d1"), fleet.command("rollback", 1, fleet.answer("d1")["version"])
        assert "lost the connection" not in first.log
