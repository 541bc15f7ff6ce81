"""A reader can follow a sample through the source: docs/architecture.md does."""

import inspect
import sys
import threading
from collections import Counter
from pathlib import Path

import numpy as np

import driftbus_agent
import driftbus_shared
from tests.device.kit import SPEC, agent_toml, append, fleet_toml, running

DATA = {"features": ["a", "b"], "target": "y", "task": "regression"}
PACKAGES = tuple(
    str(Path(package.__file__).parent) for package in (driftbus_agent, driftbus_shared)
)
SETTLING, TRACED = 3000, 512


def lines(count, rng):
    table = rng.normal(size=(count, 3))
    return "".join(f"{a:.5f},{b:.5f},{a + b + noise / 10:.5f}\n" for a, b, noise in table)


async def test_a_labelled_sample_of_a_member_crosses_no_more_files_than_it_does_now(
    tmp_path, broker, processes
):
    """From the log's bytes to the answer and the label, outside a round. A file counts if it is
    entered about as often as there are samples. A coroutine that resumes is not entered: a busy
    machine takes more turns of the event loop, and each resumes the service's."""
    spec = SPEC | {"data": DATA, "policy": {"name": "guarded"}, "rounds": {"min_interval": 3600}}
    processes.serve(fleet_toml(tmp_path, broker.url, **spec))
    log, rng, calls = tmp_path / "log.csv", np.random.default_rng(0), Counter()
    log.write_text("a,b,y\n" + lines(SETTLING, rng))
    output = {"answers": "answers.jsonl"}
    source = {"kind": "follow", "path": "log.csv"}
    config = agent_toml(tmp_path, source, broker=broker.url, spec=spec, output=output)

    def count(frame, event, _):
        code = frame.f_code
        resumed = code.co_flags & inspect.CO_COROUTINE and frame.f_lineno != code.co_firstlineno
        if event == "call" and tracing and not resumed:
            calls[code.co_filename] += 1

    tracing = False
    threading.setprofile(count)
    try:
        async with running(config) as agent:
            await agent.has(SETTLING)
            await agent.until(lambda: agent.pipeline.agent.cluster)
            tracing = True
            sys.setprofile(count)
            append(log, lines(TRACED, rng))
            await agent.has(SETTLING + TRACED)
    finally:
        sys.setprofile(None)
        threading.setprofile(None)
    crossed = sorted(f for f, n in calls.items() if f.startswith(PACKAGES) and n >= 0.9 * TRACED)
    assert {"follow.py", "monitor.py", "task.py", "trainer.py"} <= {Path(f).name for f in crossed}
    assert len(crossed) <= 39, "\n".join(crossed)
