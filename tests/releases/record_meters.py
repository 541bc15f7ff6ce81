"""The part of a release's record for kinds of columns, evidence, shared models and a budget."""

import contextlib
import shutil
import tempfile
from pathlib import Path

import numpy as np
from click.testing import CliRunner

from driftbus_agent.config import load_config
from driftbus_agent.learning.learners import load_backend
from driftbus_agent.runtime.checkpointer import Checkpointer
from driftbus_coordinator.config import load_config as read_fleet
from driftbus_lab.cli import main as lab
from tests.kinds.inputs import write_rows
from tests.processes import write_toml

ROWS, DEAD_FROM, UNDER_BUDGET = 400, 300, 50
KINDS = {"wind_dir": "angle", "energy": "counter", "setpoint": "setting"}
REBUILT = shutil.ignore_patterns("report.html", "plots", "tables", ".*")
"""What `driftbus-lab report` makes from the rest of a run folder."""


def turbine(seed, count=ROWS):
    """Rows ten minutes apart. The first turbine's wind sensor dies."""
    noise = np.random.default_rng(seed).normal(0, [0.5, 15, 5], (count, 3)).T
    wind = 8 + 3 * np.sin(np.arange(count) / 15 + seed) + noise[0]
    direction, power = noise[1].cumsum() % 360, 40 * wind + noise[2]
    for row, energy in enumerate(5000 + np.cumsum(power / 6)):
        dead = seed == 0 and row >= DEAD_FROM
        yield {
            "time": str(np.datetime64("2026-03-02T00:00:00") + 600 * row),
            "wind": "" if dead else round(float(wind[row]), 1),
            "wind_dir": int(direction[row]),
            "energy": round(float(energy), 1),
            "setpoint": (20, 40)[row // 100 % 2],
            "power": round(float(power[row])),
        }


def record_replay(folder):
    kinds = [f"--kind={column}={kind}" for column, kind in KINDS.items()]
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        logs = [write_rows(Path(f"t{seed}.csv"), turbine(seed)).name for seed in range(3)]
        options = ["--target", "power", "--history", "off", "--learner", "numpy", "--out", "run"]
        result = CliRunner().invoke(lab, ["replay", *logs, *kinds, *options])
        assert result.exit_code == 0, result.output
        shutil.copytree("run", folder, ignore=REBUILT)


@contextlib.contextmanager
def device_in(folder):
    """The pipeline of a member of a fleet, which is never connected."""
    config, spec = load_config(folder / "agent.toml"), read_fleet(folder / "fleet.toml").spec
    keeper = Checkpointer(config)
    pipeline = keeper.open_pipeline(spec, load_backend("numpy", spec) if spec.data.target else None)
    yield pipeline
    keeper.close(pipeline)


def record_device(folder, rows, **spec):
    (folder / "device").mkdir(parents=True)
    write_toml(folder / "fleet.toml", {"format": 1, "fleet": "park", **spec})
    values = {"format": 1, "fleet": "park", "device": "t0", "state_dir": "device"}
    write_toml(folder / "agent.toml", values | {"broker": {"url": "mqtt://127.0.0.1:1"}})
    with device_in(folder) as pipeline:
        for row in rows:
            pipeline.take(pipeline.read(row))


def record_meters(folder):
    record_replay(folder.absolute() / "replayed")
    watched = {"features": ["wind", *KINDS, "power"], "time": "time", "kinds": KINDS}
    record_device(folder / "monitoring", turbine(0), data=watched)
    predicted = {"features": ["wind"], "target": "power", "task": "regression"}
    predicted["ranges"] = {"wind": [0, 20], "power": [0, 800]}
    rows = turbine(1, UNDER_BUDGET)
    record_device(folder / "budget", rows, data=predicted, privacy={"epsilon": 8})
