"""What every kind of database must do for the store."""

import json

import pytest

from driftbus_coordinator.core.records import MUTES, Table
from driftbus_coordinator.export.model_file import read_model
from driftbus_coordinator.storage import lock, schema
from driftbus_coordinator.storage.store import Store, open_store
from driftbus_shared import codec
from driftbus_shared import messages as m
from driftbus_shared.errors import DriftbusError, UserError
from tests.protocol.kit import Puppet

AWKWARD = "'; DROP TABLE records; -- %s ? \0 \ud800 é"
NOTES, QUEUE = Table("note"), Table("queue")


def test_records_outlive_a_restart(site):
    hub = site.hub()
    fleet = hub.core.fleet
    fleet.put(NOTES, AWKWARD, {"text": AWKWARD}), fleet.put(NOTES, "2", {"text": "old"})
    fleet.put(MUTES, "2", {}), fleet.put(MUTES, "3", {})
    hub.flush()
    (
        fleet.put(NOTES, "2", {"text": "winter"}),
        fleet.drop(MUTES, "3"),
        fleet.drop(Table("no"), "such"),
    )
    hub.flush(), hub.restart()
    names = {AWKWARD: {"text": AWKWARD}, "2": {"text": "winter"}}
    assert hub.state.records == {"note": names, "mute": {"2": {}}}
    assert hub.store.records(NOTES) == names


def test_a_record_is_stored_with_its_event_or_not_at_all(site):
    hub = site.hub()

    def queue(effects):
        for event in effects.events:
            hub.core.fleet.put(QUEUE, str(event["id"]), event)

    hub.coordinator.before_storing.append(queue)
    hub.core.fleet.event("noted"), hub.flush()
    hub.state.next_event = 1  # The events are written last, and this one's id is taken.
    hub.core.fleet.put(QUEUE, "lost", {}), hub.core.fleet.event("lost")
    with pytest.raises(DriftbusError, match=r"(?i)unique"):
        hub.flush()
    hub.restart()
    assert [*hub.core.fleet.records(QUEUE).values()] == hub.store.events() != []


@pytest.mark.parametrize(
    ("filters", "ids"),
    [
        ({"after": 4}, [5, 6]),
        ({"types": ["drift", "merged"]}, [1, 3, 4, 6]),
        ({"but": ["drift"], "last": 2}, [4, 5]),
        ({"types": ["merged", "' OR 1=1 --"]}, [4]),
        ({"since": 20, "until": 40}, [2, 3, 4]),
        ({"types": ["drift"], "first": 1}, [1]),
        ({"last": 0}, []),
    ],
)
def test_events_are_filtered(site, filters, ids):
    hub = site.hub()
    fleet = hub.core.fleet
    for step in ("drift a", "stable a", "drift b", "merged", "stable b", "drift a"):
        fleet.now += 10
        kind, *device = step.split()
        fleet.event(kind, **({"device": device[0]} if device else {}))
    hub.flush()
    assert [event["id"] for event in hub.store.events(**filters)] == ids


def test_the_last_known_figures_outlive_a_crash(site):
    hub = site.hub()
    (a,) = hub.cluster_of("a")
    a.send(m.Heartbeat, cluster=1, version=0, catalog=1, rows=700, rejected=3, loss=0.25)
    hub.wait(60), hub.restart()
    device = hub.state.devices["a"]
    assert (device.rows, device.rejected, device.loss) == (700, 3, 0.25)


def busy_fleet(site):
    hub = site.hub()
    a, b = hub.cluster_of("a", "b")
    hub.play_round({a: 0.25, b: 0.25}, loss=0.1)
    Puppet(hub, "c", boot=2**53 - 1).found(0.5)
    hub.core.fleet.put(NOTES, AWKWARD, {"text": AWKWARD})
    hub.core.fleet.event("noted", text=AWKWARD), hub.flush()
    return hub


def kept(hub):
    """What a restore must bring back."""
    store, state = hub.store, hub.state
    return {
        "models": [(*row, codec.encode(store.model(*row[:2]))) for row in store.history()],
        "clusters": [(c.id, c.version, c.loss, c.used) for c in state.clusters.values()],
        "devices": [(d.name, d.stream, d.spent) for d in state.devices.values()],
        "records": {kind: records for kind, records in state.records.items() if records},
        "events": store.events(but=["restored"]),
    }


def test_a_restart_continues_where_it_stopped(site):
    hub = busy_fleet(site)
    before, boots = kept(hub), [device.boot for device in hub.state.devices.values()]
    hub.restart()
    assert kept(hub) == before and len(before["models"]) == 3 and hub.state.epoch == 7
    assert [device.boot for device in hub.state.devices.values()] == boots
    assert hub.state.clusters[1].members == {"a", "b"} and hub.store.find(1, 0).loss == 0.1


def test_what_is_past_retention_or_gone_is_deleted(site, monkeypatch):
    monkeypatch.setattr("driftbus_coordinator.storage.store.AGGREGATION_BYTES", 600)
    hub = site.hub(keep_versions=3, keep_events=8, keep_devices_days=0.01)
    a, _ = hub.cluster_of("a", "b")
    Puppet(hub, "c").found()
    hub.core.fleet.remove_cluster(hub.state.clusters[2], into=hub.state.clusters[1])
    hub.wait(900, a)
    for _ in range(6):
        hub.play_round({a: 0.1})
    hub.restart()
    assert [row[:2] for row in hub.store.history()] == [(1, 4), (1, 5), (1, 6)]
    assert [*hub.state.devices] == ["a"] and hub.state.merged == {2: 1}
    assert 0 < len(hub.store.events(types=["aggregation"])) < 6
    assert hub.store.events(first=1)[0]["id"] == hub.state.next_event - 8


def test_a_reader_sees_one_moment(site):
    hub = site.hub(keep_versions=1)
    (a,) = hub.cluster_of("a")
    with open_store(site.settings) as store:
        version = store.find(1).version
        hub.play_round({a: 0.5})
        assert not store.model(1, version).weights["w0"].any()
    assert json.loads(site.run("history", "--json"))["version"] == version + 1


def test_a_reader_makes_no_store(site):
    for command in (["history"], ["backup", site.folder]):
        assert "has not run there" in site.run(*command, code=2)
    assert site.open().schema_version() == 0


def test_one_holds_the_lock_at_a_time(site):
    busy_fleet(site), site.run("backup", backup := site.folder / "backup.sqlite")
    with lock.leading(site.settings, "", serving=True):
        assert "already running" in site.run("restore", backup, code=2)


def test_a_later_schema_and_a_strangers_tables_are_refused(site):
    db = site.open()
    db.execute("CREATE TABLE recipes (name TEXT)")
    with pytest.raises(UserError, match="not a Driftbus store"):
        Store(db)
    with db.transaction():
        db.alter([], schema.VERSION + 1)
    with pytest.raises(UserError, match="Upgrade Driftbus"):
        Store(db)


@pytest.mark.parametrize("engine", ["sqlite", "postgres"])
def test_backup_and_restore_move_a_fleet(site, new_site, engine):
    busy, backup = busy_fleet(site), site.folder / "backup.sqlite"
    before = kept(busy)
    assert "clusters: 2" in site.run("backup", backup)
    other = new_site(engine, "other")
    other.hub().cluster_of("z"), other.close()
    other.run("restore", backup)
    hub = other.hub(now=busy.now)
    assert kept(hub) == before and hub.state.epoch != 7 and hub.state.next_cluster == 3
    other.close()
    other.run("restore", *other.state_dir.glob("replaced-*.sqlite"))
    assert [*other.hub().state.devices] == ["z"]


def test_a_model_is_exported(site):
    hub = busy_fleet(site)
    site.run("export", 1, "--out", site.folder / "model.safetensors")
    exported = read_model(site.folder / "model.safetensors", hub.spec)
    assert codec.encode(exported) == codec.encode(hub.state.clusters[1].model)
