"""A large model under the real commands, from a cold start, with the agents fed flat out."""

import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from driftbus_coordinator.core.settings import CoordinatorSettings
from driftbus_coordinator.storage.store import open_store
from driftbus_lab.bench._commands import Child, agent_command, serving
from driftbus_lab.bench.speed.job import csv_rows, draw, job_spec
from driftbus_lab.broker import private_broker

_PATIENCE = 600.0
_ROWS = 100_000


def large_model(hidden: Sequence[int], agents: int, rounds: int) -> tuple[list[float], int]:
    """The seconds of each round in which all agents took part, and how often one went offline."""
    spec = job_spec(model={"hidden": hidden}, training={"learning_rate": 0.001})
    rng, deadline = np.random.default_rng(0), time.monotonic() + _PATIENCE
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        url = stack.enter_context(private_broker("Mosquitto")).url
        children = [stack.enter_context(serving(folder, url, spec, max_clusters=1))]
        for name in (f"device-{n}" for n in range(agents)):
            (folder / f"{name}.csv").write_bytes(b"a,b,y\n" + csv_rows(*draw(rng, _ROWS)))
            command = agent_command(folder, url, spec.fleet, name, kind="file", path=f"{name}.csv")
            children.append(stack.enter_context(Child(command, folder / f"{name}.log")))
        while True:
            time.sleep(0.5)
            if ended := next((child for child in children if child.poll() is not None), None):
                raise ended.failure()
            with open_store(CoordinatorSettings(state_dir=folder / "state")) as store:
                made, lost = (store.events(types=[kind]) for kind in ("aggregation", "offline"))
            seconds = [
                e["seconds"] for e in made if "round" in e and len(e["contributions"]) == agents
            ]
            if len(seconds) >= rounds or time.monotonic() > deadline:
                return seconds, len(lost)
