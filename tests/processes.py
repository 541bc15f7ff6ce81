"""The real commands as child processes: start one, wait for what it says, stop it by its id.

    with Processes(tmp_path) as processes:
        serve = processes.serve(write_toml(tmp_path / "fleet.toml", {...}))
        agent = processes.agent(write_toml(tmp_path / "a.toml", {...}))
        agent.wait_for("joined cluster")
        assert agent.stop() == 0

Whatever still runs at the end of the block is killed, and if the test failed, all logs are printed.
"""

import contextlib
import itertools
import os
import random
import re
import signal
import socket
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import tomli_w

PATIENCE = 90.0

_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:])
_WORKERS = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))
_OWN_PORTS = range(12_000 + _WORKER, 32_000, _WORKERS)
"""Below those that Linux gives to outgoing connections."""
_ports = itertools.cycle(random.SystemRandom().sample(_OWN_PORTS, len(_OWN_PORTS)))


def wait_until(condition, what="a condition", timeout=PATIENCE):
    """Poll until `condition()` is true, and return its value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout:g} s for {what}"
        time.sleep(0.02)
    return value


def write_toml(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(tomli_w.dumps(values))
    return path


def free_port():
    """The next of this worker's own, so nobody else takes it before a server listens on it."""
    while True:
        with contextlib.suppress(OSError), socket.socket() as sock:
            sock.bind(("127.0.0.1", port := next(_ports)))
            return port


class Process:
    """Its standard output and error go to files, so it never blocks on a full pipe."""

    def __init__(self, command, stem, env=None, **popen):
        self.name = stem.name
        self._out, self._err = Path(f"{stem}.out"), Path(f"{stem}.err")
        env = {**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", **(env or {})}
        with self._out.open("wb") as out, self._err.open("wb") as err:
            options = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err, **popen}
            self.popen = subprocess.Popen([str(part) for part in command], env=env, **options)

    @property
    def pid(self):
        return self.popen.pid

    @property
    def running(self):
        return self.popen.poll() is None

    @property
    def log(self):
        """Standard error so far."""
        return self._err.read_text(errors="replace")

    @property
    def lines(self):
        """The complete lines of standard output so far."""
        return self._out.read_text(errors="replace").split("\n")[:-1]

    def wait_for(self, pattern, timeout=PATIENCE):
        """Wait until the log matches a regular expression. Fails at once if the process ends."""

        def found():
            running = self.running
            match = re.search(pattern, self.log)
            assert match or running, f"{self.name} ended without saying {pattern!r}"
            return match

        return wait_until(found, f"{self.name} to say {pattern!r}", timeout)

    def send(self, number):
        self.popen.send_signal(number)

    def wait(self, timeout=PATIENCE):
        return self.popen.wait(timeout)

    def stop(self):
        """SIGTERM, and the exit code."""
        self.send(signal.SIGTERM)
        return self.wait()

    def kill(self):
        self.popen.kill()
        self.wait()


class Processes:
    def __init__(self, folder):
        self._folder = Path(folder) / "processes"
        self._folder.mkdir(parents=True, exist_ok=True)
        self._started = []

    def start(self, name, *command, **options):
        """Start any command. `env` adds to the environment; other options go to Popen."""
        process = Process(command, self._folder / f"{len(self._started)}-{name}", **options)
        self._started.append(process)
        return process

    def serve(self, config, *flags, **options):
        """`driftbus serve --config CONFIG`. A file with no `[web]` gets one, with any free port."""
        with contextlib.suppress(OSError, ValueError):  # A missing or broken file stays so.
            text = Path(config).read_text()
            if "web" not in tomllib.loads(text):
                Path(config).write_text(f"{text}\n[web]\nport = 0\n")
        command = (sys.executable, "-m", "driftbus_coordinator", "serve", "--config", config)
        return self.start("serve", *command, *flags, **options)

    def agent(self, config, **options):
        """`edge-agent run --config CONFIG`"""
        command = (sys.executable, "-m", "driftbus_agent", "run", "--config", config)
        return self.start(Path(config).stem, *command, **options)

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        for process in self._started:
            process.kill()
            if process.popen.stdin:
                with contextlib.suppress(BrokenPipeError):
                    process.popen.stdin.close()
        for process in self._started:
            print(f"--- {process.name}\n{process.log[-4000:]}")  # pytest shows this on a failure
