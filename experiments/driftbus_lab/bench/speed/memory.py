"""The memory of `edge-agent run` over a long stream that keeps drifting among four concepts."""

import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from driftbus_lab.bench._commands import Child, agent_command, serving
from driftbus_lab.bench.speed.job import CONCEPTS, csv_rows, draw, job_spec
from driftbus_lab.bench.speed.usage import cpu_seconds, resident_mib, unread_bytes
from driftbus_lab.broker import private_broker

_STRETCHES = 100


class Footprint(NamedTuple):
    """In MiB: `early` after a tenth of the samples, `late` after all.

    `cpu` is seconds a sample over all of them, and `early_cpu` over the first tenth.
    """

    early: float
    late: float
    peak: float
    cpu: float
    early_cpu: float


def agent_footprint(samples: int) -> Footprint:
    """The agent is measured each time that it has read a stretch of the samples from its pipe."""
    spec, rng, used = job_spec(), np.random.default_rng(0), []
    with tempfile.TemporaryDirectory() as name, private_broker() as broker:
        folder = Path(name)
        command = agent_command(folder, broker.url, spec.fleet, "agent", kind="stdin")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL}
        with (
            serving(folder, broker.url, spec),
            Child(command, folder / "agent.log", **pipes) as agent,
        ):
            assert agent.stdin
            try:
                agent.stdin.write(b"a,b,y\n")
                for stretch in range(_STRETCHES):
                    rows = draw(rng, samples // _STRETCHES, stretch % CONCEPTS)
                    agent.stdin.write(csv_rows(*rows))
                    agent.stdin.flush()
                    while unread_bytes(agent.stdin.fileno()):
                        if agent.poll() is not None:
                            raise agent.failure()
                        time.sleep(0.001)
                    used.append((resident_mib(agent.pid), cpu_seconds(agent.pid)))
            except BrokenPipeError:
                raise agent.failure() from None
            peak = resident_mib(agent.pid, peak=True)
    (early, early_cpu), (late, cpu) = used[_STRETCHES // 10 - 1], used[-1]
    return Footprint(early, late, peak, cpu / samples, 10 * early_cpu / samples)
