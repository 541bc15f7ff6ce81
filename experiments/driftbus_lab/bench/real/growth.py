"""How time and memory grow with the length of a log, which is repeated to make it longer."""

import asyncio
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import tomli_w

from driftbus_agent.connection import fetch_spec
from driftbus_lab.broker import private_broker
from driftbus_lab.fleet import run_fleet
from driftbus_lab.logs import Request, load_logs
from driftbus_lab.plan import Plan
from driftbus_shared.broker import BrokerSettings
from driftbus_shared.errors import DriftbusError
from driftbus_shared.spec import FleetSpec

_START_UP_ROWS = 10
_PATIENCE = 60.0

# A process inherits its parent's peak memory, so the agent needs a parent that is smaller than it.
_LAUNCHER = """
import json, resource, subprocess, sys
code = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
unit = 2**20 if sys.platform == "darwin" else 2**10
print(json.dumps([used.ru_utime + used.ru_stime, used.ru_maxrss / unit]))
sys.exit(code)
"""


class Cost(NamedTuple):
    seconds: float
    mebibytes: float


def agent_costs(log: Path, spec: FleetSpec) -> tuple[Cost, Cost]:
    """`edge-agent run` in a fleet of its own, on `log` once and ten times, less its start-up."""
    header, *rows = log.read_bytes().splitlines()
    idle, once, tenfold = (
        _agent_cost([header, *lines], spec) for lines in (rows[:_START_UP_ROWS], rows, rows * 10)
    )
    return (
        Cost(once.seconds - idle.seconds, once.mebibytes),
        Cost(tenfold.seconds - idle.seconds, tenfold.mebibytes),
    )


def replay_ratio(request: Request, plan: Plan) -> float:
    """The CPU time to read and run a file repeated ten times, over that for the file itself."""
    (log,) = request.files
    header, *rows = log.read_bytes().splitlines()
    seconds = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, log.name)
        for lines in (rows[:1000], rows, rows * 10):  # the first pays for imports and compiling
            path.write_bytes(b"\n".join([header, *lines]))
            start = time.process_time()
            streams = load_logs(replace(request, files=(path,))).streams
            run_fleet(replace(plan, streams=streams), "memory")
            seconds.append(time.process_time() - start)
    return seconds[2] / seconds[1]


def _agent_cost(lines: list[bytes], spec: FleetSpec) -> Cost:
    with tempfile.TemporaryDirectory() as name, _fleet(Path(name), spec) as url:
        config = Path(name, "agent.toml")
        Path(name, "log.csv").write_bytes(b"\n".join(lines) + b"\n")
        values = {
            "fleet": spec.fleet,
            "device": "device",
            "state_dir": "agent",
            "broker": {"url": url},
            "input": {"kind": "file", "path": "log.csv"},
            "learner": {"name": "numpy"},  # what the base install has
        }
        config.write_text(tomli_w.dumps(values), encoding="utf-8")
        agent = [sys.executable, "-m", "driftbus_agent", "run", "--config", str(config)]
        done = subprocess.run(
            [sys.executable, "-c", _LAUNCHER, *agent], capture_output=True, text=True, check=False
        )
    if done.returncode:
        raise DriftbusError(f"the agent failed: {done.stderr.strip()[-500:]}")
    return Cost(*json.loads(done.stdout))


@contextmanager
def _fleet(folder: Path, spec: FleetSpec) -> Iterator[str]:
    """A private broker with a coordinator on it. Gives the broker's URL."""
    config, log = folder / "fleet.toml", folder / "coordinator.log"
    with private_broker() as broker, log.open("wb") as output:
        values = spec.model_dump(mode="json", exclude_none=True)
        values |= {"broker": {"url": broker.url}, "web": {"enabled": False}}
        config.write_text(tomli_w.dumps(values), encoding="utf-8")
        command = [sys.executable, "-m", "driftbus_coordinator", "serve", "--config", str(config)]
        with subprocess.Popen(command, stdout=output, stderr=output) as coordinator:
            try:
                if not asyncio.run(_serves(broker.url, spec.fleet)):
                    said = log.read_text(errors="replace").strip()[-500:]
                    raise DriftbusError(f"the coordinator did not start: {said}")
                yield broker.url
            finally:
                coordinator.terminate()


async def _serves(url: str, fleet: str) -> bool:
    try:
        await asyncio.wait_for(fetch_spec(BrokerSettings(url=url), fleet, "probe"), _PATIENCE)
    except TimeoutError:
        return False
    return True
