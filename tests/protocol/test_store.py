"""What survives in SQLite, for how long, and what the store refuses."""

import contextlib
import sqlite3

import pytest

from driftbus_coordinator.storage.store import Store
from driftbus_shared import messages as m
from driftbus_shared.errors import DriftbusError, UserError
from tests.protocol.kit import SPEC, Hub, Puppet, make_spec, read


@pytest.fixture
def path(tmp_path):
    return tmp_path / "driftbus.sqlite"


def test_a_restart_continues_where_it_stopped(path):
    hub = Hub(path=path)
    a, b = hub.cluster_of("a", "b")
    hub.play_round({a: 0.25, b: 0.25}, loss=0.1)
    counted = b.last
    hub.wait(1), a.request(), a.update(9.0)
    hub.published.clear(), hub.restart()
    (version, _) = read(hub.published, m.Version)
    assert (version.epoch, version.version, version.loss, hub.weight()) == (7, 1, 0.1, 0.25)
    assert read(hub.receive(counted), m.Receipt)[0].counted
    hub.play_round({a: 0.5, b: 0.5})
    (event,) = hub.events("aggregation")
    assert (event["version"], event["round"], hub.weight()) == (2, 3, 0.75)
    assert [stored["id"] for stored in hub.store.events()] == list(range(1, event["id"] + 1))


def test_a_cluster_id_is_not_used_again_after_a_restart(path):
    hub = Hub(path=path)
    (a,) = hub.cluster_of("a")
    hub.core.fleet.remove_cluster(hub.state.clusters[1], into=None)
    hub.flush(), hub.restart(), a.found()
    assert a.cluster == 2


def test_a_round_id_is_not_used_again_however_the_last_round_ended(path):
    hub = Hub(path=path)
    (a,) = hub.cluster_of("a")
    crash, empty, counted = hub.restart, a.abstain, lambda: a.update(0.1)
    for end in (crash, crash, empty, empty, crash, counted, crash, counted):
        hub.wait(1), a.request(), end()
    ids = [call.round for call in read(hub.published, m.Collect)]
    assert len(ids) == 8 and ids == sorted(set(ids))


def test_a_round_opens_without_waiting_for_the_disk(path):
    hub = Hub(path=path)
    (a,) = hub.cluster_of("a")
    written = hub.store.db.total_changes
    assert read(a.request(), m.Collect) and hub.store.db.total_changes == written


def test_versions_and_events_are_kept_up_to_their_limits():
    hub = Hub(keep_versions=3, keep_events=5)
    (a,) = hub.cluster_of("a")
    for _ in range(10):
        hub.play_round({a: 0.1})
    assert [row.version for row in hub.store.history()] == [8, 9, 10]
    assert [event["version"] for event in hub.store.events()] == [6, 7, 8, 9, 10]


def test_old_aggregations_also_go_by_size_and_other_events_stay(monkeypatch):
    monkeypatch.setattr("driftbus_coordinator.storage.store.AGGREGATION_BYTES", 1000)
    hub = Hub()
    (a,) = hub.cluster_of("a")
    for _ in range(20):
        hub.play_round({a: 0.1})
    events = hub.store.events()
    versions = [event["version"] for event in events if event["type"] == "aggregation"]
    assert versions == list(range(versions[0], 21)) and 3 <= len(versions) <= 6
    assert "founded" in [event["type"] for event in events]


def test_a_long_gone_device_is_forgotten_and_may_come_back():
    hub = Hub(keep_devices_days=0.01)
    a, b = hub.cluster_of("a", "b")
    hub.wait(800, a)
    assert not hub.events("forgotten")
    hub.wait(100, a), hub.restart()
    assert [event["device"] for event in hub.events("forgotten")] == ["b"]
    assert hub.state.clusters[1].members == hub.state.devices.keys() == {"a"}
    b.hello(cluster=1)
    assert b.cluster == 1


def test_with_a_full_disk_nothing_unstored_is_published(path):
    hub = Hub(make_spec(model={"hidden": [64, 64], "precision": "single"}), path=path)
    (a,) = hub.cluster_of("a")
    a.request()
    hub.store.db.execute("PRAGMA max_page_count = 1")
    before = len(hub.published)
    for attempt in (lambda: a.update(0.5), lambda: a.send(m.Fetch)):
        with pytest.raises(DriftbusError, match=r"cannot write the store .* disk is full"):
            attempt()
    assert len(hub.published) == before
    hub.restart()
    assert hub.weight() == 0


def test_a_newer_schema_is_refused_and_left_alone(path):
    with contextlib.closing(Store(path)) as store:
        assert store.db.execute("PRAGMA user_version").fetchone() == (3,)
        store.db.execute("PRAGMA user_version = 4")
    before = path.read_bytes()
    with pytest.raises(UserError, match=r"schema version 4.* Upgrade"):
        Store(path)
    assert path.read_bytes() == before


def test_other_files_are_not_taken_for_a_store(path):
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.execute("CREATE TABLE recipes (name)")
    with pytest.raises(UserError, match="not a Driftbus store"):
        Store(path)
    path.write_bytes(b"not a database" * 100)
    with pytest.raises(UserError, match=r"damaged.*driftbus restore"):
        Store(path)


def test_a_damaged_model_is_reported_with_the_way_out(path):
    hub = Hub(path=path)
    hub.cluster_of("a")
    with hub.store.db as db:
        db.execute("UPDATE versions SET model = x'c1'")
    with pytest.raises(UserError, match=r"damaged.*driftbus restore"):
        hub.restart()


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"model": {"hidden": [8]}}, r"model.hidden was \[4\]"),
        ({"model": {"hidden": [4], "activation": "tanh"}}, "model.activation was 'relu'"),
        ({"model": {"hidden": [4], "scaling": "off"}}, "model.scaling was 'auto'"),
        ({"data": {**SPEC["data"], "features": ["c", "d"]}}, "data.features was"),
        ({"data": {**SPEC["data"], "classes": ["yes", "no"]}}, "data.classes was"),
        ({"fleet": "mill"}, "fleet was 'plant'"),
        ({"policy": {"name": "global"}}, "'global' cannot keep 2 clusters"),
        ({"policy": {"name": "local"}}, "'local' cannot keep 2 clusters"),
    ],
)
def test_a_spec_that_does_not_fit_is_refused_with_the_way_out(changes, words):
    hub = Hub()
    Puppet(hub, "a").found(), Puppet(hub, "b").found()
    with pytest.raises(UserError, match=f"{words}.*Change it back.*state_dir"):
        hub.store.load(make_spec(**changes), 8)
    assert hub.store.spec() == hub.spec


def test_what_does_not_touch_the_models_may_change():
    hub = Hub()
    hub.spec = make_spec(model={"hidden": [8]})  # There are no models yet.
    hub.restart(), hub.cluster_of("a", value=0.5)
    hub.spec = make_spec(model={"hidden": [8]}, policy={"name": "global"}, training={"batch": 1})
    hub.restart()
    assert hub.store.spec() == hub.spec and hub.weight() == 0.5
