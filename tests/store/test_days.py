"""The error by day: from a device's labels to the store, `status` and `driftbus days`."""

import csv
import json
import sqlite3

import numpy as np
import pytest

from driftbus_agent.core.exit import Exit
from driftbus_agent.core.recent_loss import RecentLoss
from driftbus_agent.serving.waiting import Served
from driftbus_agent.storage import waiting_sample
from driftbus_coordinator.core.effects import DAY
from driftbus_coordinator.observe.weeks import Weeks, sentences
from driftbus_coordinator.storage import days, schema
from driftbus_coordinator.storage.store import Store
from driftbus_shared import messages as m
from driftbus_shared.sentences import Wording
from driftbus_shared.spec import FleetSpec
from tests.protocol.kit import SPEC, Hub, Puppet, Wire, make_spec, read

TODAY = 20_000
NOON = (TODAY + 0.5) * DAY
LOCAL = {"policy": {"name": "local"}}
REGRESSION = {"features": ["a", "b"], "target": "y", "task": "regression"}


def labels_by_day(hub, device="a"):
    rows = days.read(hub.store.db, devices=True)
    return {day - TODAY: labels for day, name, _, labels, *_ in rows if name == device}


def report(puppet, *periods):
    """Each is a period's labels, its two losses, and its age in days."""
    scored = puppet.hub.state.devices[puppet.name].scored
    periods = [m.Period(*figures, age * DAY) for *figures, age in periods]
    return puppet.send(m.Errors, scored=scored, periods=periods)


def settle(wire):
    for _ in range(3):
        wire.hub.now += 1000
        for agent in wire.agents.values():
            agent.tick(wire.hub.now)
        wire.carry()


@pytest.fixture
def wire():
    return Wire(Hub(make_spec(**LOCAL), now=NOON), "a")


@pytest.mark.parametrize("held", ["/errors", "/ack"])
def test_a_report_that_is_lost_repeated_or_late_counts_once(wire, held):
    wire.hold = lambda publication: publication.topic.endswith(held)
    wire.feed(150)
    settle(wire)
    assert len(wire.held) > 1
    late = list(wire.held)
    wire.hub.restart()
    wire.release()
    settle(wire)
    for publication in late:
        wire.deliver(publication)
    assert labels_by_day(wire.hub) == labels_by_day(wire.hub, days.FLEET) == {0: 150}


def test_days_offline_keep_their_dates_through_restarts_with_few_labels_each(wire):
    wire.feed(1)
    wire.hold = lambda publication: True
    for _ in range(3):
        for _ in range(3):
            wire.feed(20)
            wire.start("a", wire.agents["a"].checkpoint()).tick(wire.hub.now)
        wire.hub.now += DAY
        wire.agents["a"].tick(wire.hub.now)
    wire.held.clear()
    wire.release()
    settle(wire)
    assert labels_by_day(wire.hub) == {0: 60, 1: 60, 2: 60}


@pytest.mark.parametrize(("rereading", "total"), [(True, 360), (False, 540)])
def test_a_device_with_older_state_adds_only_its_new_labels(wire, rereading, total):
    wire.feed(120)
    image = wire.agents["a"].checkpoint()
    assert image.task.errors.periods
    wire.feed(180)
    settle(wire)
    wire.start("a", image).rewinder.rereading = rereading
    wire.feed(240)
    settle(wire)
    assert labels_by_day(wire.hub) == {0: total}


def test_a_device_keeps_its_figures_until_a_clock_that_was_set_has_stood(wire):
    hub, agent = wire.hub, wire.agents["a"]
    hub.coordinator.clock_set(hub.now, DAY)
    wire.feed(90)
    settle(wire)
    assert not labels_by_day(hub) and not agent.outbox.open(m.Errors)
    settle(wire)
    assert labels_by_day(hub) == {0: 90}


def test_a_long_time_offline_takes_bounded_room(wire):
    wire.offline.add("a")
    task = wire.agents["a"].task
    for hour in range(600):
        wire.agents["a"].tick(wire.hub.now + 3600 * hour)
        for _ in range(30):
            block = wire.agents["a"].outbox.exit.recent.add(1, 0, 0)
        task.errors.add(block, rereading=False)
    assert len(task.errors.state().periods) <= m.MAX_PERIODS + 1
    wire.hub.now += 3600 * 599
    wire.carry()
    wire.connect("a")
    settle(wire)
    counted = labels_by_day(wire.hub)
    assert sum(counted.values()) == 600 * 30 and list(counted) == list(range(26))


def test_the_baseline_is_the_last_label_known_at_the_prediction():
    wire = Wire(Hub(make_spec(data=REGRESSION, **LOCAL), now=NOON), "a")
    agent, rng = wire.agents["a"], np.random.default_rng(0)
    made = [agent.observe(rng.normal(size=2).tolist())]
    for index in range(1, 305):  # Labels go 0, 1, ... 9, 0, ... and come four rows late.
        made.append(agent.observe(rng.normal(size=2).tolist()))
        if index >= 4:
            packed = waiting_sample.pack(Served(None, 0, 0, None, None, None, made[index - 4]))
            agent.learn(waiting_sample.unpack(packed, "ab").prediction, float((index - 4) % 10))
    settle(wire)
    week = Weeks(wire.hub.coordinator).of("a")["this_week"]
    misses = [abs(one.value - one.index % 10) for one in made[:300]]
    assert week["labels"] == 300 and week["last_label_loss"] == pytest.approx(5, abs=0.1)
    assert week["loss"] == pytest.approx(np.mean(misses), rel=0.05)


def test_the_figures_give_no_label_away():
    recent, labels = RecentLoss("regression"), np.random.default_rng(0).normal(size=30).tolist()
    assert not any(recent.add(1.0, 7.0, 7.0) for _ in range(60))
    *early, block = [recent.add(1.0, label, 1e6) for label in [1e6, *labels[1:]]]
    assert not any(early) and block.baseline < 3
    sent = Exit("binary").release(m.Errors, {"periods": [m.Period(30, 1 / 30, 7 / 30, 5)]})
    assert sent == {"periods": [(30, 0.033, 0.23, 5)]}


def test_heartbeats_and_impossible_errors_store_nothing():
    puppet = Puppet(hub := Hub(now=NOON), "a")
    (refusal,) = read(report(puppet, (30, 0.5, 1.5, 0)), m.Refusal)
    written = hub.store.db.total_changes
    puppet.send(m.Heartbeat, loss=0.5)
    assert "above 1" in refusal.detail and not labels_by_day(hub)
    assert hub.store.db.total_changes == written


@pytest.mark.parametrize("jump", [-NOON, 40 * DAY, 30_000 * DAY])
def test_a_clock_that_is_wrong_for_hours_misdates_and_removes_nothing(jump):
    puppet = Puppet(hub := Hub(now=NOON), "a")
    report(puppet, (30, 0.1, 0.2, 300))
    for seconds, answered in ((jump, False), (-jump, True)):
        hub.now += seconds
        hub.coordinator.clock_set(hub.now, seconds)
        hub.now += 7200
        assert bool(read(report(puppet, (60, 0.1, 0.2, 0)), m.Ack)) == answered
    assert labels_by_day(hub) == {-300: 30, 0: 60}


@pytest.mark.parametrize(
    ("this", "trend", "rival"),
    [
        ((3000, 0.05, 0.2), "better", "better"),
        ((3000, 0.15, 0.1), "worse", "worse"),
        ((300, 0.12, 0.1), "same", "same"),
        ((270, 0.5, 0.1), "too_early", "too_early"),
    ],
)
def test_this_week_against_the_last_and_the_last_label(this, trend, rival):
    puppet = Puppet(hub := Hub(now=NOON), "a")
    report(puppet, (9000, 0.9, 0.9, 14), (3000, 0.1, 0.3, 7), (*this, 6))
    working = Weeks(hub.coordinator).of("a")
    assert (working["trend"], working["against_last_label"]) == (trend, rival)
    assert working == Weeks(hub.coordinator, days.FLEET).of()
    first = sentences(working, Wording.of(hub.spec.data))[0]
    assert trend.replace("_", " ") in first and f"{this[1]:.1%}" in first


def test_a_fleet_without_a_target_has_only_the_findings_part():
    hub = Hub(FleetSpec(fleet="plant", data={"features": ["a"]}), now=NOON)
    said = sentences(Weeks(hub.coordinator).of(), Wording.of(hub.spec.data))
    assert said == ["No finding has a verdict yet."]


@pytest.mark.parametrize("restored_to", ["sqlite", "postgres"])
def test_a_year_is_kept_through_a_backup_and_can_be_exported(site, new_site, restored_to, tmp_path):
    hub = site.hub(now=NOON)
    a, b = Puppet(hub, "a"), Puppet(hub, "b")
    for ages in (range(200, 400), range(200)):
        report(a, *((30, 0.1, 0.5, age) for age in ages))
    report(b, (90, 0.3, 0.1, 0))
    assert Weeks(hub.coordinator).of()["this_week"]["labels"] == 300
    site.run("backup", tmp_path / "copy.sqlite")
    other = new_site(restored_to, "other")
    other.run("restore", tmp_path / "copy.sqlite")

    fleet = list(map(json.loads, other.run("days", "--json").splitlines()))
    today = {"day": "2024-10-04", "device": None, "target": SPEC["data"]["target"], "labels": 120}
    assert len(fleet) == 366 and fleet[-1] == today | {"loss": 0.25, "last_label_loss": 0.2}
    _, row = csv.reader(other.run("days", "--csv", "--device", "b*").splitlines())
    assert row == ["2024-10-04", "b", "y", "90", "0.3", "0.1"]
    assert "2024-10-04  (fleet)" in other.run("days")
    assert "for such a device" in other.run("days", "--device", "c")


def test_a_store_from_before_the_days_is_read_and_copied_as_it_is(site, tmp_path):
    db = Store(site.open(), 2).db
    assert "No error is stored" in site.run("days")
    site.run("backup", tmp_path / "copy.sqlite")
    copy = sqlite3.connect(tmp_path / "copy.sqlite")
    assert copy.execute("PRAGMA user_version").fetchone() == (schema.version_of(db),) == (2,)
    copy.close()
    report(Puppet(hub := site.hub(now=NOON), "a"), (30, 0.1, 0.2, 0))
    assert labels_by_day(hub) == {0: 30}
