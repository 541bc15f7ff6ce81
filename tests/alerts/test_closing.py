"""Every alert that opens is closed, whatever happens to the clocks, the store or the routes."""

import json
import time
import urllib.request

import pytest

from driftbus_coordinator.core.records import ENROLMENTS
from driftbus_coordinator.core.settings import CoordinatorSettings
from driftbus_coordinator.operations import mute
from driftbus_coordinator.storage import backup
from driftbus_coordinator.storage.store import FILE_NAME, Store
from driftbus_shared import messages as m
from tests.alerts.kit import SPEC, Alertmanager, Watch
from tests.links import running, until
from tests.observe.kit import Clock
from tests.processes import Processes, free_port, wait_until

STUCK, MISSING = ("stuck", "a"), ("missing", "b")
ALL = {"device": None, "kind": None, "column": None}


@pytest.fixture
def manager(tmp_path):
    manager = Alertmanager(tmp_path, f"http://127.0.0.1:{free_port()}")

    def answers():
        try:
            return manager.firing() == []
        except OSError:
            return False

    with Processes(tmp_path) as processes:
        processes.start("alertmanager", *manager.command)
        wait_until(answers, "Alertmanager")
        yield manager


def firing(manager):
    return sorted(alert["labels"]["alertname"] for alert in manager.firing())


def still_open(receiver):
    """What a program that pairs openings with closings would show."""
    last = {body.get("finding") or body["alert"]: body for body in receiver.bodies}
    return sorted(body["kind"] for body in last.values() if body["state"] == "open")


async def settle(watch, *alive):
    """Check for alerts, and deliver them all."""
    watch.wait(10, *alive)
    async with running(watch.alerts, wait=False):
        await until(lambda: not watch.queued() and not watch.queued("alertmanager"))


@pytest.mark.parametrize("ahead", [0.7, 3600, -30 * 86_400])
async def test_alertmanager_fires_and_resolves_whatever_our_clock_says(manager, monkeypatch, ahead):
    true_time = time.time
    monkeypatch.setattr(time, "time", lambda: true_time() + ahead)
    watch = Watch(clock=Clock(time.time() - 60), alertmanager=manager.url)
    watch.script.hello("d1"), watch.script.shows("d1", STUCK)
    await settle(watch, "d1")
    assert firing(manager) == ["DriftbusStuck"]
    watch.script.shows("d1")
    await settle(watch, "d1")
    assert firing(manager) == []


async def test_a_closing_that_alertmanager_did_not_take_is_sent_again(manager):
    watch = Watch(alertmanager=manager.url)
    watch.script.hello("d1"), watch.script.shows("d1", STUCK)
    async with running(watch.alerts, wait=False):
        await until(lambda: not watch.queued("alertmanager"))
        (opened,) = manager.firing()
        watch.script.shows("d1")
        await until(lambda: not watch.queued("alertmanager"))
        post(manager, opened["labels"])  # As if the opening had been held up on its way.
        watch.wait(70, "d1")
        await until(lambda: firing(manager) == [])


def post(manager, labels):
    body, headers = json.dumps([{"labels": labels}]).encode(), {"Content-Type": "application/json"}
    urllib.request.urlopen(
        urllib.request.Request(f"{manager.url}/api/v2/alerts", body, headers)
    ).close()


async def restored(folder, lose_store, **alerts):
    """`missing` opens before the backup and `stuck` after it. Both are delivered."""
    (state := folder / "state").mkdir()
    settings = CoordinatorSettings(state_dir=state)
    watch = Watch(Store(state / FILE_NAME), **alerts)
    watch.script.hello("d1", "d2"), watch.script.shows("d1", MISSING)
    watch.wait(10, "d1", "d2")
    backup.back_up(settings, folder / "backup.sqlite")
    watch.script.shows("d2", STUCK)
    await settle(watch, "d1", "d2")
    watch.service.coordinator.store.close()
    if lose_store:
        (state / FILE_NAME).unlink()
    backup.restore(folder / "backup.sqlite", settings, SPEC)
    return Watch(Store(state / FILE_NAME), Clock(time.time()), **alerts)


@pytest.mark.parametrize("lose_store", [False, True])
async def test_a_restore_resolves_later_alerts_in_alertmanager_and_nobody_elses(
    tmp_path, manager, lose_store
):
    watch = await restored(tmp_path, lose_store, alertmanager=manager.url)
    post(manager, {"alertname": "DriftbusDown", "fleet": "plant", "kind": "down", "job": "x"})
    ours = {"alertname": "DriftbusCloned", "severity": "warning", "kind": "cloned"}
    post(manager, ours | {"fleet": "another"})
    assert "DriftbusStuck" in firing(manager)
    async with running(watch.alerts, wait=False):
        await until(lambda: "DriftbusStuck" not in firing(manager))
    assert firing(manager) == ["DriftbusCloned", "DriftbusDown", "DriftbusMissing"]
    watch.service.coordinator.store.close()


async def test_a_restore_closes_later_alerts_at_a_webhook_and_repeats_none(tmp_path, receiver):
    watch = await restored(tmp_path, False, webhook=receiver.start().url)
    assert still_open(receiver) == ["missing", "stuck"]
    await settle(watch)
    assert still_open(receiver) == ["missing"] and len(receiver.bodies) == 3
    assert "If its cause lasts" in receiver.bodies[-1]["outcome"]
    watch.service.coordinator.store.close()


async def test_after_a_lost_store_one_message_closes_all_since_the_backup(tmp_path, receiver):
    watch = await restored(tmp_path, True, webhook=receiver.start().url)
    await settle(watch)
    await settle(watch := Watch(watch.service.coordinator.store, watch.clock, webhook=receiver.url))
    before, after, *later = receiver.bodies
    (notice,) = [body for body in later if body["kind"] == "restored"]
    assert notice["state"] == "closed"
    assert before["time"] <= notice["since"] < after["time"] < notice["time"]
    watch.service.coordinator.store.close()


@pytest.mark.parametrize("backed_up", ["delivered", "queued", "muted"])
async def test_after_a_lost_store_what_is_still_open_is_sent_again(tmp_path, receiver, backed_up):
    settings, url = CoordinatorSettings(state_dir=tmp_path), receiver.start().url
    watch = Watch(Store(tmp_path / FILE_NAME), Clock(time.time() - 100), webhook=url)
    watch.script.hello("d1"), watch.script.shows("d1", STUCK)
    if backed_up != "queued":
        await settle(watch, "d1")
    if backed_up == "muted":
        mute.run(watch.service, None, ALL, 200, None), watch.wait(10, "d1")
    backup.back_up(settings, tmp_path / "backup.sqlite")
    watch.script.shows("d1"), watch.script.shows("d1", STUCK)
    await settle(watch, "d1")
    watch.service.coordinator.store.close(), (tmp_path / FILE_NAME).unlink()
    backup.restore(tmp_path / "backup.sqlite", settings, SPEC)
    watch = Watch(Store(tmp_path / FILE_NAME), Clock(time.time()), webhook=url)
    for _ in range(3):
        await settle(watch)
        watch.wait(100)
    notice, again = receiver.bodies[-2:]
    assert notice["kind"] == "restored" and again == receiver.bodies[0]
    watch.service.coordinator.store.close()


async def test_what_a_full_outbox_drops_is_made_up_for(receiver, monkeypatch):
    monkeypatch.setattr("driftbus_coordinator.alerts.outbox.LIMIT", 2)
    watch = Watch(webhook=receiver.start().url)
    watch.script.hello("d1", "d2"), watch.script.shows("d1", STUCK)
    await settle(watch)
    watch.script.shows("d1")
    watch.script.shows("d2", MISSING, ("input_stopped",), ("labels_stopped", "y"))
    await settle(watch), await settle(watch)
    assert still_open(receiver) == ["input_stopped", "labels_stopped", "missing"]


async def test_a_route_that_comes_back_is_brought_up_to_date(receiver):
    watch = Watch(webhook=receiver.start().url)
    store, clock = watch.service.coordinator.store, watch.clock
    watch.script.hello("d1", "d2"), watch.script.shows("d1", STUCK)
    await settle(watch)
    watch = Watch(store, clock, webhook=f"http://127.0.0.1:{free_port()}")
    watch.script.send("d1", m.Health, seq=1000), watch.script.shows("d2", MISSING)
    await settle(Watch(store, clock, webhook=receiver.url))
    assert still_open(receiver) == ["missing"]


def forget(watch):
    watch.clock.now += 400 * 86_400
    watch.wait(30)
    assert "d1" not in watch.fleet.state.devices


def revoke(watch):
    watch.fleet.put(ENROLMENTS, "d1", {"state": "revoked", "time": watch.clock()})


def mute_and_repair(watch):
    mute.run(watch.service, None, ALL, 3600, None)
    watch.wait(10)
    watch.script.send("d1", m.Health, seq=1000)


@pytest.mark.parametrize(
    ("end", "words"),
    [(forget, "no longer part"), (revoke, "no longer part"), (mute_and_repair, "")],
)
async def test_alerts_close_after_a_restart_that_filters_them_out(receiver, manager, end, words):
    routes = {"webhook": receiver.start().url, "alertmanager": manager.url, "group_wait": "0s"}
    watch = Watch(**routes)
    watch.script.hello("d1"), watch.script.shows("d1", STUCK)
    watch.wait(700)
    await settle(watch)
    assert still_open(receiver) == ["offline", "stuck"] and len(firing(manager)) == 2
    watch = Watch(watch.service.coordinator.store, watch.clock, kinds=["cloned"], **routes)
    end(watch)
    await settle(watch)
    assert still_open(receiver) == firing(manager) == []
    assert all(words in body.get("outcome", "") for body in receiver.bodies[2:])
