"""One leader through a real PgBouncer, and with a URL that names a primary and its replica."""

import contextlib
import os
import shutil
import time

import psycopg
import pytest

from driftbus_coordinator.core.settings import CoordinatorSettings
from driftbus_coordinator.runtime import lease
from driftbus_coordinator.storage import engines, lock
from driftbus_coordinator.storage import postgres as driver
from driftbus_coordinator.storage.database import Disconnected, explaining
from driftbus_shared.errors import UserError
from tests.processes import free_port, wait_until
from tests.store.kit import PASSWORD, find_postgres, private_server
from tests.store.test_standby import SharedFleet


@pytest.fixture
def pooled(postgres, processes, tmp_path):
    """The URL of an empty database, behind PgBouncer in transaction mode."""
    if not (program := shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")):
        pytest.skip("PgBouncer is not installed (apt install pgbouncer)")
    port = free_port()
    postgres.run(f"CREATE DATABASE pooled{port}")
    (tmp_path / "pgbouncer.ini").write_text(
        f"[databases]\nfleet = host=127.0.0.1 port={postgres.port} dbname=pooled{port} "
        f"user=fleet password={PASSWORD}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        "auth_type = any\npool_mode = transaction\n" + "user = nobody\n" * (os.getuid() == 0)
    )
    processes.start("pgbouncer", program, tmp_path / "pgbouncer.ini").wait_for("process up")
    return f"postgresql://fleet@127.0.0.1:{port}/fleet"


def lead(url, tmp_path):
    return lock.leading(CoordinatorSettings(store=url, state_dir=tmp_path), "", serving=True)


def can_lead(url, tmp_path):
    with contextlib.suppress(lock.Held), lead(url, tmp_path):
        return True


def test_through_a_pooler_one_leads_and_then_the_other(pooled, tmp_path, mosquitto, processes):
    first, second = (SharedFleet(tmp_path / name, mosquitto, processes, pooled) for name in "ab")
    leader = first.serve()
    standby = processes.serve(second.config, "--standby")
    assert standby.wait_for("standing by: another leads|serving fleet")[0] != "serving fleet"
    first.start("d1")
    first.await_round("d1")
    assert "serving fleet" not in standby.log
    leader.kill()
    standby.wait_for("serving fleet")
    second.await_round("d1")


def test_a_pooled_leader_keeps_its_lock_through_commits_and_failures(pooled, tmp_path):
    with lead(pooled, tmp_path) as db, psycopg.connect(pooled, autocommit=True) as other:
        db.execute("CREATE TABLE t (n INTEGER)")
        with db.transaction():
            db.executemany("INSERT INTO t VALUES (?)", [(1,), (2,)])
        with pytest.raises(psycopg.DataError), db.transaction():
            db.execute("INSERT INTO t VALUES (3)")
            db.execute("SELECT 1 / 0")
        with pytest.raises(psycopg.DataError):
            db.execute("SELECT 1 / 0")
        db.execute("INSERT INTO t VALUES (4)")
        assert other.execute("SELECT n FROM t ORDER BY n").fetchall() == [(1,), (2,), (4,)]
        assert not can_lead(pooled, tmp_path)
    wait_until(lambda: can_lead(pooled, tmp_path), "the lock to be free", 5)


def test_a_frozen_pooled_leader_is_deposed_and_cannot_write(pooled, tmp_path, monkeypatch):
    monkeypatch.setattr(driver, "SILENCE", 1.0)
    with lead(pooled, tmp_path) as db:
        wait_until(lambda: can_lead(pooled, tmp_path), "the lock to be free", 20)
        with pytest.raises(Disconnected), explaining(db):
            db.execute("CREATE TABLE t (n INTEGER)")


def test_a_leader_whose_commit_fails_gives_up_the_lead(pooled, tmp_path):
    with lead(pooled, tmp_path) as db:
        db.execute("CREATE TABLE t (n INTEGER UNIQUE DEFERRABLE INITIALLY DEFERRED)")
        with pytest.raises(Disconnected), explaining(db):
            db.execute("INSERT INTO t VALUES (1), (1)")


def test_a_lease_that_keeps_advancing_on_the_same_store_stops_the_younger(new_site, monkeypatch):
    monkeypatch.setattr(lease, "INTERVAL", 0.02)
    site = new_site("postgres")
    older, younger = (lease.Lease("plant", site.open()) for _ in range(2))
    younger.renewal()
    with monkeypatch.context() as late:
        late.setattr(lease, "INTERVAL", 60.0)
        for _ in range(10):  # what a deposed leader had queued arrives all at once
            younger.hear(older.renewal().payload)
    with pytest.raises(UserError, match="another coordinator is serving"):
        for _ in range(10):
            time.sleep(0.02)
            older.hear(younger.renewal().payload)
            younger.hear(older.renewal().payload)
    assert younger.yielded and not older.yielded


@pytest.mark.usefixtures("postgres")
def test_a_standby_waits_while_there_is_only_a_replica(tmp_path, mosquitto, processes):
    programs = find_postgres()
    with private_server(programs) as primary, private_server(programs, primary) as replica:
        hosts = f"127.0.0.1:{primary.port},127.0.0.1:{replica.port}"
        url = f"postgresql://fleet:{PASSWORD}@{hosts}/postgres"
        fleet = SharedFleet(tmp_path / "a", mosquitto, processes, url)
        standby = processes.serve(fleet.config, "--standby")
        standby.wait_for("serving fleet")
        primary.stop()
        standby.wait_for("standing by: .*cannot connect")
        with engines.existing(CoordinatorSettings(store=url)) as db:  # reading needs no primary
            assert list(db.execute("SELECT pg_is_in_recovery()")) == [(True,)]
        replica.run("SELECT pg_promote()")
        standby.wait_for("(?s)serving fleet.*serving fleet")
        assert standby.stop() == 0
