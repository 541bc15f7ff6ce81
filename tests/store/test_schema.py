"""From the schema of release 0.1.0 to today's."""

import contextlib
import json
import shutil
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from driftbus_coordinator.core.records import NAMES
from driftbus_coordinator.core.settings import CoordinatorSettings
from driftbus_coordinator.storage import schema
from driftbus_coordinator.storage.store import FILE_NAME, Store, open_store

RELEASED = Path(__file__).parents[1] / "releases/0.1.0/server" / FILE_NAME
KILLED_AT = """
import os, pathlib, signal, sys
from driftbus_coordinator.storage.sqlite import Sqlite
from driftbus_coordinator.storage.store import Store
db = Sqlite(pathlib.Path(sys.argv[1]))
db.execute("PRAGMA cache_size = 1")  # so that unfinished work reaches the disk
db.set_trace_callback(lambda sql: sys.argv[2] in sql and os.kill(os.getpid(), signal.SIGKILL))
Store(db)
"""


@pytest.fixture
def path(tmp_path):
    return shutil.copyfile(RELEASED, tmp_path / FILE_NAME)


def contents(path):
    with contextlib.closing(sqlite3.connect(path)) as db:
        return db.execute("PRAGMA user_version").fetchone()[0], list(db.iterdump())


def test_released_events_can_be_filtered_by_time(path):
    with contextlib.closing(sqlite3.connect(path)) as db:
        events = [json.loads(text) for (text,) in db.execute("SELECT event FROM events")]
    middle = events[len(events) // 2]["time"]
    with contextlib.closing(Store(path)) as store:
        assert store.events() == events
        assert store.events(since=middle) == [e for e in events if e["time"] >= middle]
    assert contents(path)[0] == schema.VERSION


def test_a_reader_leaves_an_older_store_to_the_release_that_serves_it(path):
    before = contents(path)
    with open_store(CoordinatorSettings(state_dir=path.parent)) as store:
        assert store.events(since=0) and store.history() and not store.records(NAMES)
    assert contents(path) == before and before[0] == 1


def test_an_upgrade_that_is_killed_leaves_the_old_store(path):
    before = contents(path)
    killed = subprocess.run([sys.executable, "-c", KILLED_AT, path, "COMMIT"], check=False)
    assert killed.returncode == -signal.SIGKILL and contents(path) == before
    with contextlib.closing(Store(path)) as store:
        assert store.events(since=0)
