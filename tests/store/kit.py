"""A private PostgreSQL server, and a fleet's files with either kind of store."""

import contextlib
import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg
from click.testing import CliRunner

from driftbus_coordinator.cli import main
from driftbus_coordinator.config import load_config
from driftbus_coordinator.storage.postgres import Postgres
from driftbus_coordinator.storage.sqlite import FILE_NAME, Sqlite
from tests.processes import free_port, wait_until, write_toml
from tests.protocol.kit import SPEC, Hub

PASSWORD = "hunter2-sesame"


def find_postgres():
    """The folder of the server's programs, which Debian keeps off the PATH."""
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
    )
    return found and Path(found).resolve().parent


class Server:
    """On loopback, with a password. It refuses to run as root, so root runs it as `nobody`."""

    def __init__(self, programs, folder, primary=None):
        """With a `primary`, this is a replica that follows it."""
        self.port, self._schemas = free_port(), itertools.count()
        self._programs, self._data = programs, folder / "data"
        self._options = {"cwd": folder, "user": "nobody" if os.getuid() == 0 else None}
        (folder / "password").write_text(PASSWORD)
        if self._options["user"]:
            shutil.chown(folder, self._options["user"])
        setup = ["-U", "fleet", "-A", "scram-sha-256", "--pwfile", "password", "--no-sync"]
        command = [programs / "initdb", "-D", self._data, "-E", "UTF8", "--no-locale", *setup]
        if primary:
            copy = ["-d", primary.url, "--write-recovery-conf", "--checkpoint=fast", "--no-sync"]
            command = [programs / "pg_basebackup", "-D", self._data, *copy]
        subprocess.run(command, check=True, capture_output=True, **self._options)
        self.url = f"postgresql://fleet:{PASSWORD}@127.0.0.1:{self.port}/postgres"
        self.start()

    def start(self):
        where = ["-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        command = [self._programs / "postgres", "-D", self._data, "-F", *where]
        self._process = subprocess.Popen(command, stderr=subprocess.DEVNULL, **self._options)

        def answers():
            assert self._process.poll() is None, "PostgreSQL has ended"
            with contextlib.suppress(psycopg.OperationalError):
                return self.run("SELECT 1")

        wait_until(answers, "PostgreSQL")

    def stop(self):
        self._process.send_signal(signal.SIGINT)
        self._process.wait()

    def run(self, statement):
        with psycopg.connect(self.url, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def new_url(self):
        """Of an empty schema."""
        self.run(f"CREATE SCHEMA {(schema := f'fleet{next(self._schemas)}')}")
        return f"{self.url}?options=-csearch_path%3D{schema}"


@contextlib.contextmanager
def private_server(programs, primary=None):
    with tempfile.TemporaryDirectory() as folder:  # Only its owner may enter pytest's.
        server = Server(programs, Path(folder), primary)
        try:
            yield server
        finally:
            server.stop()


class Site:
    """A stopped coordinator, whose store is at `url` or else SQLite."""

    def __init__(self, folder, url=None):
        self.folder, self.url, self.state_dir = folder, url, folder / "state"
        self.state_dir.mkdir(parents=True)
        self._opened = []
        self.configure()

    def configure(self, **changes):
        tables = {"coordinator": {"store": self.url} if self.url else {}}
        self.config = write_toml(self.folder / "fleet.toml", SPEC | tables | changes)
        self.settings = load_config(self.config).coordinator

    def open(self):
        self._opened.append(Postgres(self.url) if self.url else Sqlite(self.state_dir / FILE_NAME))
        return self._opened[-1]

    def hub(self, spec=None, **settings):
        return _SiteHub(self, spec, **settings)

    def run(self, *arguments, code=0):
        arguments = [*map(str, arguments), "--config", str(self.config)]
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result.output

    def close(self):
        for db in self._opened:
            db.close()


class _SiteHub(Hub):
    def __init__(self, site, spec, **settings):
        self._site = site
        super().__init__(spec, **settings)

    def restart(self):
        self.path = self._site.open()
        super().restart()
