"""`history`, `rollback`, `backup` and `restore`, against a running coordinator and on files."""

import contextlib
import json
import resource
import sqlite3
from unittest import mock

import pytest
from click.testing import CliRunner

from driftbus_coordinator.cli import main
from driftbus_coordinator.storage.store import FILE_NAME, Store
from driftbus_shared import codec
from tests.faults.live import LiveFleet
from tests.processes import Processes, wait_until, write_toml
from tests.protocol.kit import SPEC, Hub, Puppet, make_spec


def test_an_operator_rolls_back_backs_up_and_restores_a_running_fleet(tmp_path, broker):
    with Processes(tmp_path) as processes:
        fleet = LiveFleet(tmp_path, broker, processes, coordinator={"keep_versions": 10_000})
        fleet.serve(), fleet.start("d1")
        fleet.await_round("d1"), fleet.await_round("d1")
        assert "founding" in fleet.command("history")
        assert "no cluster 7. Live clusters: 1" in fleet.command("rollback", 7, 0, code=2)
        assert "no version 9999" in fleet.command("rollback", 1, 9999, code=2)
        fleet.command("rollback", 1, 0)
        rows = map(json.loads, fleet.command("history", 1, "--json").splitlines())
        (new,) = [row["version"] for row in rows if row["origin"] == "rollback"]
        with fleet.store() as store:
            assert new >= 2 and codec.encode(store.model(1, new)) == codec.encode(store.model(1, 0))
        wait_until(lambda: fleet.answer("d1")["version"] >= new, "the device to follow")

        copy = tmp_path / "copy.sqlite"
        fleet.command("backup", copy)
        fleet.await_round("d1")
        assert "before you restore" in fleet.command("restore", copy, code=2)
        assert fleet.coordinator.stop() == 0
        assert "driftbus serve" in fleet.command("rollback", 1, 0, code=1)
        lost = fleet.events("aggregation")[-1]
        fleet.command("restore", copy)
        assert fleet.events("aggregation")[-1]["version"] < lost["version"]
        fleet.keep_predicting("d1")
        fleet.serve(), fleet.await_round("d1")
        assert fleet.events("joined")[-1]["id"] > fleet.events("restored")[0]["id"] > lost["id"]


def test_a_store_that_cannot_grow_stops_the_coordinator_with_a_clear_error(tmp_path, broker):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    with Processes(tmp_path) as processes:
        fleet = LiveFleet(tmp_path, broker, processes)
        coordinator = fleet.serve(preexec_fn=limit)
        agent = fleet.start("d1")
        assert coordinator.wait() == 1
        assert "cannot write the store" in coordinator.log and "Traceback" not in coordinator.log
        fleet.keep_predicting("d1")
        heard = max(json.loads(line)["version"] or 0 for line in agent.lines)
        assert heard <= fleet.events("aggregation")[-1]["version"]
        fleet.serve(), fleet.await_round("d1")


class Site:
    """A stopped coordinator's files. The backup has cluster 1, and the store 1 and 2."""

    def __init__(self, folder):
        self.config = write_toml(folder / "fleet.toml", SPEC)
        self.path, self.backup = folder / "state" / FILE_NAME, folder / "it's a backup.sqlite"
        self.path.parent.mkdir()
        hub = Hub(path=self.path)
        hub.cluster_of("a", value=0.5)
        self.run("backup", self.backup)
        Puppet(hub, "b").found()
        hub.store.close()

    def run(self, *arguments, code=0):
        arguments = [*map(str, arguments), "--config", str(self.config)]
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result.output

    def files(self):
        return {p.name: p.read_bytes() for p in self.path.parent.iterdir() if p.suffix != ".lock"}


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


def test_a_restore_starts_a_new_epoch_and_uses_no_id_again(site):
    backup = site.backup.read_bytes()
    output = site.run("restore", site.backup)
    hub = Hub(path=site.path)
    a = hub.state.devices["a"]
    assert hub.state.epoch != 7 and hub.weight() == 0.5 and site.backup.read_bytes() == backup
    assert (a.boot, a.cluster, a.online, a.spent) == (None, None, False, 100)
    newcomer = Puppet(hub, "c")
    newcomer.found()
    assert newcomer.cluster == 3
    hub.store.close()

    (kept,) = site.path.parent.glob("replaced-*")
    assert str(kept) in output
    site.run("restore", kept)
    assert list(Hub(path=site.path).state.clusters) == [1, 2]


@pytest.mark.parametrize("remains", [None, b"shredded" * 1000])
def test_without_a_readable_store_a_restore_skips_ids(site, remains):
    site.path.write_bytes(remains) if remains else site.path.unlink()
    site.run("restore", site.backup)
    assert [p.read_bytes() for p in site.path.parent.glob("replaced-*")] == [remains] * bool(
        remains
    )
    assert Hub(path=site.path).state.next_cluster == 1002


@pytest.mark.parametrize("afresh", [False, True])
def test_a_restore_of_a_lost_store_uses_no_number_again_and_keeps_the_events(site, afresh):
    def use_numbers(hub):
        for _ in range(2000):
            hub.core.fleet.event("online", device="a")
        hub.flush(), hub.store.close()
        return hub.state.next_event

    with contextlib.closing(Store(site.backup)) as store:
        oldest = store.events(first=1)
    used = use_numbers(Hub(path=site.path))
    for minutes in (1, 2):
        site.path.unlink()
        if afresh:
            with contextlib.closing(Store(site.path)) as store:
                store.load(make_spec(), new_epoch=8)
        with mock.patch("time.time", return_value=1_800_000_000.0 + 60 * minutes):
            site.run("restore", site.backup)
        hub = Hub(path=site.path)
        assert hub.state.next_event > used
        used = use_numbers(hub)
        with contextlib.closing(Store(site.path)) as store:
            assert store.events(first=1) == oldest
    use_numbers(Hub(path=site.path, keep_events=3000))
    with contextlib.closing(Store(site.path)) as store:
        assert len(store.events()) == 3000


def sql(statement):
    def change(site):
        with contextlib.closing(sqlite3.connect(site.backup)) as db, db:
            db.execute(statement)

    return change


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda site: site.backup.unlink(), "no file"),
        (lambda site: site.backup.write_bytes(b""), "not a backup"),
        (lambda site: site.backup.write_text("a,b\n" * 999), "not a backup"),
        (lambda site: site.backup.write_bytes(site.backup.read_bytes()[:9000]), "damaged"),
        (sql("PRAGMA user_version = 4"), "schema version 4"),
        (sql("DELETE FROM versions"), "damaged"),
        (sql("DROP TABLE fleet"), "damaged"),
        (lambda site: write_toml(site.config, SPEC | {"fleet": "mill"}), "of the fleet mill"),
        (lambda site: write_toml(site.config, SPEC | {"model": {}}), "model.hidden was [4]"),
    ],
)
def test_a_bad_backup_is_refused_and_nothing_changes(site, spoil, words):
    before = site.files()
    spoil(site)
    assert words in site.run("restore", site.backup, code=2)
    assert site.files() == before


def test_a_backup_replaces_nothing_unasked(site, tmp_path):
    assert "--overwrite" in site.run("backup", site.backup, code=2)
    assert "the store itself" in site.run("backup", site.path, "--overwrite", code=2)
    assert "cannot write in" in site.run("backup", tmp_path / "absent" / "x", code=2)
    site.run("backup", site.backup, "--overwrite"), site.run("backup", tmp_path)
    for path in (site.backup, *tmp_path.glob("plant-*.sqlite")):
        with contextlib.closing(Store(path)) as store:
            assert [row.cluster for row in store.history()] == [1, 2]
    assert site.backup.stat().st_mode & 0o777 == 0o600 and not list(tmp_path.glob(".draft*"))


def test_a_path_that_ends_in_a_slash_is_a_folder_and_is_made(site, tmp_path):
    site.run("backup", f"{tmp_path}/nightly/plant/")
    assert len(list(tmp_path.glob("nightly/plant/plant-*.sqlite"))) == 1
    before = site.backup.read_bytes()
    assert "cannot make the folder" in site.run("backup", f"{site.backup}/", "--overwrite", code=2)
    assert site.backup.read_bytes() == before
