"""How time and memory grow with the length of a log, which is repeated to make it longer."""

import json
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from driftbus_lab.bench._commands import agent_command, serving
from driftbus_lab.broker import private_broker
from driftbus_lab.fleet import run_fleet
from driftbus_lab.logs import Request, load_logs
from driftbus_lab.plan import Plan
from driftbus_shared.errors import DriftbusError
from driftbus_shared.spec import FleetSpec

_START_UP_ROWS = 10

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
    with tempfile.TemporaryDirectory() as name, private_broker() as broker:
        folder = Path(name)
        (folder / "log.csv").write_bytes(b"\n".join(lines) + b"\n")
        agent = agent_command(folder, broker.url, spec.fleet, "device", kind="file", path="log.csv")
        command = [sys.executable, "-c", _LAUNCHER, *agent]
        with serving(folder, broker.url, spec):
            done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise DriftbusError(f"the agent failed: {done.stderr.strip()[-500:]}")
    return Cost(*json.loads(done.stdout))
