"""A coordinator whose clock is wrong at its start, or is set while it runs."""

import asyncio
import time

import pytest

from driftbus_coordinator import server
from driftbus_coordinator.alerts import handling
from driftbus_coordinator.config import load_config
from driftbus_coordinator.core.records import MUTES
from driftbus_coordinator.storage import backup
from driftbus_coordinator.storage.sqlite import Sqlite
from driftbus_shared import messages as m
from driftbus_shared.findings import Finding, Moment, Symptom
from tests.device.kit import fleet_toml
from tests.protocol.kit import Hub

DAY = 86_400.0
RIGHT, UNSET, IN_2099 = 1_800_000_000.0, 30.0, 4_080_000_000.0
EVERYTHING = {"device": None, "kind": None, "column": None}


def fleet_at(now):
    """Two devices at work, one that is offline with a finding, and a mute for two days."""
    hub = Hub(now=now)
    *working, parked = hub.cluster_of("a", "b", "parked")
    moment = Moment(index=5, ago=0)
    stuck = Finding(symptom=Symptom("stuck", "a"), since=moment, opened=moment)
    parked.send(m.Health, findings=[stuck])
    parked.send(m.Offline)
    handling.mute(hub.core.fleet, EVERYTHING, 2 * DAY, None)
    hub.wait(1, *working)
    return hub, working


def set_clock(hub, now):
    seconds, hub.now = now - hub.now, now
    hub.coordinator.clock_set(now, seconds)
    hub.flush()


def restart_at(hub, now):
    hub.now = now
    hub.restart()


def assert_intact(hub, working, passed=0.0):
    hub.wait(30, *working)
    (mute,) = hub.core.fleet.records(MUTES).values()
    assert mute["until"] - hub.now == pytest.approx(2 * DAY - passed, abs=200)
    assert hub.now - hub.state.devices["parked"].heard == pytest.approx(passed, abs=200)
    assert [event["state"] for event in hub.events("finding")] == ["open"]
    assert [event["device"] for event in hub.events("offline", "forgotten")] == ["parked"]
    version = hub.state.clusters[1].version
    hub.play_round(dict.fromkeys(working, 1.0))
    assert hub.state.clusters[1].version == version + 1


def test_the_service_follows_a_clock_that_is_set_after_its_start(tmp_path, monkeypatch):
    config = load_config(fleet_toml(tmp_path, "mqtt://127.0.0.1:1"))
    shown = [UNSET]
    monkeypatch.setattr(time, "time", lambda: shown[0])

    async def run():
        service = server._open(config, Sqlite(None), standby=False)
        for shown[0] in (RIGHT, RIGHT - 3600, IN_2099, RIGHT):
            service.tick()
            service.coordinator.core.fleet.event("broker_back")
            service.flush()
            (event,) = service.coordinator.store.events(last=1)
            assert event["time"] == pytest.approx(shown[0], abs=2)
        service.coordinator.store.close()

    asyncio.run(run())


@pytest.mark.parametrize(
    ("start", "end"),
    [
        (UNSET, RIGHT),
        (RIGHT, UNSET),
        (IN_2099, RIGHT),
        (RIGHT, RIGHT + 3600),
        (RIGHT, RIGHT - 3600),
    ],
)
def test_a_jump_changes_no_age_and_no_wait_then_or_at_the_next_start(start, end):
    hub, working = fleet_at(start)
    hub.play_round({working[0]: 1.0})
    set_clock(hub, end)
    hub.wait(3, *working)
    assert hub.state.clusters[1].round
    hub.wait(0.5, *working)
    assert not hub.state.clusters[1].round
    assert_intact(hub, working)
    restart_at(hub, hub.now + 5)
    assert_intact(hub, working)


@pytest.mark.parametrize(("before", "after"), [(UNSET, RIGHT), (RIGHT, UNSET), (RIGHT, IN_2099)])
def test_a_start_by_another_clock_forgets_no_device_and_ends_no_mute(before, after):
    hub, working = fleet_at(before)
    restart_at(hub, after)
    assert_intact(hub, working)


@pytest.mark.parametrize("wrong", [UNSET, RIGHT + 100, IN_2099])
def test_an_outage_counts_once_the_clock_is_put_right(wrong):
    hub, working = fleet_at(RIGHT)
    restart_at(hub, wrong)
    hub.wait(10, *working)
    set_clock(hub, RIGHT + DAY)
    assert_intact(hub, working, passed=DAY)


def test_a_backup_that_is_restored_before_the_clock_is_set_forgets_no_device():
    hub, _ = fleet_at(RIGHT)
    backup.renew(hub.store, None, 8, UNSET)
    restart_at(hub, RIGHT + DAY)
    hub.wait(30)
    assert len(hub.state.devices) == 3


def test_a_device_that_is_really_silent_for_long_is_still_forgotten():
    hub, working = fleet_at(RIGHT)
    restart_at(hub, RIGHT + 100 * DAY)
    hub.wait(1, *working)
    assert [event["device"] for event in hub.events("forgotten")] == ["parked"]
