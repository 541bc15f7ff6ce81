"""The peer, Flower, in an environment of its own: its pins clash with Driftbus's."""

import json
import os
import select
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, TypeAlias

import click

from driftbus_lab.bench._commands import Child
from driftbus_lab.bench.speed.relay import relay_to
from driftbus_lab.bench.speed.usage import cpu_seconds, resident_mib
from driftbus_lab.broker import free_port
from driftbus_shared.errors import DriftbusError

RELEASE = "1.42.0"

_PEER = Path(__file__).with_name("flower_peer.py")
_QUIET = {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1", "no_grpc_proxy": "*"}
_VERSION = "import importlib.metadata as m; print(m.version('flwr'))"
_PATIENCE = 300.0


class Measured(NamedTuple):
    """Each round's time, the smallest client's peak memory, bytes per client and round, and the
    CPU time of all processes in a round."""

    seconds: list[float]
    client_mib: float
    bytes: float
    cpu: float


Turn: TypeAlias = Callable[[], Measured]


class Flower:
    """Uses the virtual environment `folder`, or else one that it builds in the user's cache."""

    def __init__(self, folder: Path | None) -> None:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "driftbus"
        home = folder or cache / f"flower-{RELEASE}"
        self._python, installed = home / "bin" / "python", home / "installed"
        if folder is None and not installed.exists():
            click.echo(f"Installing Flower {RELEASE} in {home}", err=True)
            _run(sys.executable, "-m", "venv", home)
            _run(self._python, "-m", "pip", "install", "--quiet", f"flwr=={RELEASE}")
            installed.touch()
        self.name = f"Flower {_run(self._python, '-I', '-c', _VERSION)}"

    @contextmanager
    def running(
        self, clients: int, rounds: int, count_bytes: bool = False, masked: bool = False
    ) -> Iterator[Turn]:
        """Each call of the result runs `rounds` rounds. Counting bytes slows them by a relay."""
        port = free_port()
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            relay = stack.enter_context(relay_to(port))
            sizes = clients, rounds, int(masked)
            server = stack.enter_context(self._peer(folder, "server", port, *sizes))
            _await_port(server, port)
            client_port = relay.port if count_bytes else port
            others = [
                stack.enter_context(self._peer(folder, f"client-{n}", client_port, int(masked)))
                for n in range(clients)
            ]
            _read_seconds(server, others)

            def cpu() -> float:
                return sum(cpu_seconds(child.pid) for child in (server, *others))

            def turn() -> Measured:
                carried, used = relay.carried, cpu()
                assert server.stdin
                server.stdin.write(b"\n")
                seconds = _read_seconds(server, others)
                memory = min(resident_mib(client.pid, peak=True) for client in others)
                each = (relay.carried - carried) / clients / rounds
                return Measured(seconds, memory, each, (cpu() - used) / rounds)

            yield turn

    def measure(self, clients: int, rounds: int, count_bytes: bool = False) -> Measured:
        with self.running(clients, rounds, count_bytes) as turn:
            return turn()

    @contextmanager
    def _peer(self, folder: Path, name: str, *arguments: int) -> Iterator[Child]:
        command = [self._python, "-I", _PEER, name.partition("-")[0], *arguments]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        env = {**os.environ, **_QUIET, "FLWR_HOME": str(folder)}
        with Child(command, folder / f"Flower's {name}.log", env=env, **pipes) as child:
            try:
                yield child
            finally:
                child.kill()  # Its own way out takes seconds.


def _run(*command: object) -> str:
    try:
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    except OSError as error:
        raise DriftbusError(f"cannot run {command[0]}: {error.strerror}") from None
    if done.returncode:
        said = done.stderr.strip() or done.stdout.strip()
        raise DriftbusError(f"cannot get Flower: {said.splitlines()[-1] if said else command}")
    return done.stdout.strip()


def _await_port(server: Child, port: int) -> None:
    deadline = time.monotonic() + _PATIENCE
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.1)
    raise server.failure("did not start")


def _read_seconds(server: Child, clients: Sequence[Child]) -> list[float]:
    assert server.stdout
    deadline = time.monotonic() + _PATIENCE
    while not select.select([server.stdout], [], [], 0.5)[0]:
        if ended := next((client for client in clients if client.poll() is not None), None):
            raise ended.failure()
        if time.monotonic() > deadline:
            raise server.failure("does not answer")
    if not (line := server.stdout.readline()):
        raise server.failure()
    return list(json.loads(line))
