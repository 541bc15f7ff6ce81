"""Which alerts are put in the outbox, and when."""

import pytest

from driftbus_coordinator.alerts.conditions import Condition
from driftbus_coordinator.alerts.outbox import describe_routes
from driftbus_coordinator.config import load_config
from driftbus_coordinator.core.records import ENROLMENTS, MUTES, OPEN_ALERTS
from driftbus_coordinator.observe import attention
from driftbus_coordinator.operations import mute, name
from driftbus_shared import messages as m
from driftbus_shared.errors import UserError
from tests.alerts.kit import SECRET, Watch
from tests.observe.kit import FLEET
from tests.processes import write_toml

URL = "http://127.0.0.1:1/"
STUCK, MISSING = ("stuck", "a"), ("missing", "b")
ANY = {"device": None, "kind": None, "column": None}


def watching(*devices, **alerts):
    watch = Watch(**{"webhook": URL} | alerts)
    watch.script.hello(*devices)
    return watch


def test_a_finding_is_stored_with_its_alert_and_told_once_through_a_restart():
    watch = watching("d1")
    watch.script.shows("d1", STUCK)
    store = watch.service.coordinator.store
    assert watch.queued() == store.events(types=["finding"]) != []

    watch = Watch(store, watch.clock, webhook=URL)
    watch.wait(30, "d1")
    watch.script.send("d1", m.Health, seq=1000)
    assert watch.told() == [("open", "stuck", "d1"), ("closed", "stuck", "d1")]
    assert watch.queued() == store.events(types=["finding"])


def test_filters_by_kind_and_device():
    settings = {"kinds": ["stuck"], "devices": "truck-*", "ignore_devices": ["*-9"]}
    for device, told in (("truck-1", 1), ("truck-9", 0), ("van-1", 0)):
        watch = watching(device, **settings)
        watch.script.shows(device, STUCK, MISSING)
        watch.script.shows(device)
        assert watch.told() == [("open", "stuck", device), ("closed", "stuck", device)] * told


def test_only_a_device_that_stays_offline_is_told():
    watch = watching("brief", "gone", "fine")
    watch.script.send("brief", m.Offline)
    watch.wait(300, "fine")
    watch.wait(290, "fine", "brief")
    assert watch.told() == []
    watch.wait(20, "fine", "brief")
    assert watch.told() == [("open", "offline", "gone")]
    watch.wait(10, "gone")
    opened, closed = watch.queued()
    assert (closed["alert"], closed["state"]) == (opened["alert"], "closed")
    assert closed["outcome"] == "the device is online again"


def test_a_lost_broker_is_one_alert_and_not_one_for_each_device():
    watch = watching("d1", "d2", "d3")
    watch.script.send("d1", m.Offline)  # The broker sent this will as it shut down.
    watch.core.disconnected(watch.clock())
    watch.wait(50)
    assert watch.told() == []
    watch.wait(3600)
    watch.core.connected(watch.clock())
    watch.wait(20)
    watch.wait(100, "d1", "d2")
    assert watch.told() == [
        ("open", "broker_lost", None),
        ("closed", "broker_lost", None),
        ("open", "offline", "d3"),
    ]


def test_a_device_that_rejects_every_row_alerts_until_it_accepts_one():
    def beat(rows, rejected, boot=1):
        watch.script.send("d1", m.Heartbeat, rows=rows, rejected=rejected, boot=boot)
        watch.clock.now += 10
        watch.alerts.check()

    watch = watching("d1")
    beat(0, 0), beat(0, 3000)
    assert watch.told() == [("open", "rows_rejected", "d1")]
    (item,) = attention.items(watch.core)
    assert item["level"] == "open" and "rejected" in item["text"] and "log" in item["advice"]

    watch.service.coordinator.store_figures(), watch.service.flush()
    watch = Watch(watch.service.coordinator.store, watch.clock, webhook=URL)
    watch.script.hello("d1", boot=2)
    beat(0, 0, boot=2), beat(0, 2, boot=2)
    assert len(watch.told()) == 1
    beat(1, 2, boot=2)
    assert watch.told()[1:] == [("closed", "rows_rejected", "d1")]
    assert not list(attention.items(watch.core))


def test_a_device_that_has_worked_alerts_of_rejected_rows_once_its_input_counts_as_stopped():
    watch = watching("d1")
    for rejected in (0, 3000):
        watch.script.send("d1", m.Heartbeat, rows=500, rejected=rejected)
    watch.script.shows("d1", ("input_stopped", None))
    watch.alerts.check()
    assert watch.told() == [("open", "input_stopped", "d1"), ("open", "rows_rejected", "d1")]


@pytest.mark.parametrize(("rows", "rejected"), [(1000, 50), (1, 1), (0.2, 1), (0.2, 10)])
def test_rejected_rows_among_good_ones_are_no_alert(rows, rejected):
    watch = watching("d1")
    for beat in range(40):
        watch.script.send("d1", m.Heartbeat, rows=1 + int(beat * rows), rejected=beat * rejected)
        watch.clock.now += 10
        watch.alerts.check()
    assert watch.told() == []


def test_earlier_rejections_do_not_count_again_after_a_new_hello():
    watch = watching("d1")
    for boot in (1, 2):  # An agent that takes up another spec keeps its count.
        watch.script.hello("d1", boot=boot)
        watch.script.send("d1", m.Heartbeat, rows=9000, rejected=50, boot=boot)
        watch.alerts.check()
    assert watch.told() == []


def test_a_clone_is_told_until_it_falls_silent():
    watch = watching("d1")
    watch.script.hello("d1", boot=2)
    watch.clock.now += 30
    watch.script.send("d1", m.Heartbeat, boot=2)
    watch.script.hello("d1", boot=1)
    watch.wait(10)
    assert watch.told() == [("open", "cloned", "d1")]
    watch.wait(310)
    assert watch.told()[1:] == [("closed", "cloned", "d1")]


def test_entering_a_named_cluster_is_told_and_the_name_survives_a_merge():
    watch = watching("first", "other", "next")
    script, fleet, everyone = watch.script, watch.fleet, ("first", "other", "next")
    script.found("first"), script.found("other")
    name.run(watch.service, 1, "worn bearing", alert=True)
    watch.wait(10, *everyone)
    assert watch.told() == []

    fleet.remove_cluster(fleet.state.clusters[1], fleet.state.clusters[2])
    script.join("next", 2)
    watch.wait(10, *everyone)
    (alert,) = watch.queued()
    assert (alert["device"], alert["cluster"], alert["cluster_name"]) == ("next", 2, "worn bearing")
    assert alert["text"] == "the device has entered cluster 2 (worn bearing)"
    script.drift("next")
    watch.wait(10, *everyone)
    assert watch.told()[1:] == [("closed", "entered", "next")]


def test_a_mute_covers_a_return_and_what_outlasts_it_is_told():
    watch = watching("d1", alertmanager=URL)
    watch.script.shows("d1", STUCK)
    mute.run(watch.service, watch.queued()[0]["finding"], ANY, 100, "parts are ordered")
    watch.wait(10, "d1")
    assert [state for state, *_ in watch.told("alertmanager")] == ["open", "closed"]
    watch.script.shows("d1")
    watch.script.shows("d1", STUCK, MISSING)
    watch.wait(80, "d1")
    assert watch.told()[1:] == [("closed", "stuck", "d1"), ("open", "missing", "d1")]
    watch.wait(20, "d1")
    assert watch.told()[3:] == [("open", "stuck", "d1")] and not watch.fleet.records(MUTES)


def test_a_revoked_device_is_closed_and_never_told_offline():
    watch = watching("d1")
    watch.script.shows("d1", STUCK)
    watch.fleet.put(ENROLMENTS, "d1", {"state": "revoked", "time": watch.clock()})
    watch.wait(1000)
    assert watch.told() == [("open", "stuck", "d1"), ("closed", "stuck", "d1")]
    assert "no longer part of the fleet" in watch.queued()[1]["outcome"]
    assert Condition.of(watch.queued()[0]).key not in watch.fleet.records(OPEN_ALERTS)


def test_a_full_outbox_and_a_removed_route_say_what_they_lose(monkeypatch, caplog):
    monkeypatch.setattr("driftbus_coordinator.alerts.outbox.LIMIT", 2)
    watch = watching("d1")
    watch.script.shows("d1", STUCK, MISSING, ("input_stopped",))
    assert [kind for _, kind, _ in watch.told()] == ["missing", "input_stopped"]
    assert describe_routes(watch.fleet)[0]["dropped"] == 1
    watch = Watch(watch.service.coordinator.store, watch.clock)
    watch.wait(10)
    assert not any(kept for kind, kept in watch.fleet.state.records.items() if "outbox" in kind)
    assert "dropped the oldest" in caplog.text and "dropped 2 alerts for webhook" in caplog.text


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ({"webhook": f"hooks.invalid/{SECRET}"}, r"alerts.webhook.0: expected a URL"),
        ({"kinds": ["stuk"]}, "Did you mean 'stuck'"),
        ({"offline_after": "600"}, "offline_after: expected a duration"),
        ({"slack": "x"}, "alerts.slack: unknown key"),
    ],
)
def test_a_wrong_setting_is_named_without_its_secret(tmp_path, table, words):
    with pytest.raises(UserError, match=words) as caught:
        load_config(write_toml(tmp_path / "fleet.toml", FLEET | {"alerts": table}))
    assert SECRET not in str(caught.value)
