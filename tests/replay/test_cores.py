"""Several processes give what one gives, and none outlives the run."""

import multiprocessing
import os
import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from driftbus_lab.fleet import run_fleet
from driftbus_lab.fleet.spread import SpreadFleet
from driftbus_lab.forking import forked
from driftbus_lab.history_choice import choose_history
from driftbus_lab.logs import Request, load_logs
from driftbus_lab.plan import Plan, Stream
from driftbus_lab.replaying import cores_for
from driftbus_shared.errors import DriftbusError, UserError
from driftbus_shared.spec import DataSpec, FleetSpec, HealthSpec

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")


def plan_of(devices, rows):
    """Logs of unequal length and start. The label follows a's change, and one b goes wild."""
    rng, streams = np.random.default_rng(0), {}
    for n in range(devices):
        x = rng.normal(size=(rows - 7 * n, 2))
        x[rows // 2 :, 1] += 100 * (n == 1)
        time = 60.0 * np.arange(len(x)) + 100 * n
        streams[f"d{n}"] = Stream(x, np.diff(x[:, 0], prepend=0), time)
    data = DataSpec(
        features=("a", "b"), target="y", task="regression", time="t", ranges={"b": (-9, 9)}
    )
    spec = FleetSpec(fleet="plant", data=data, health=HealthSpec(confirm=32))
    return Plan(spec, streams, learner="numpy", label_delay=2)


def test_the_record_does_not_depend_on_the_number_of_cores(monkeypatch):
    plan, spread, run = plan_of(6, 200), [], SpreadFleet.run
    monkeypatch.setattr(SpreadFleet, "run", lambda fleet: spread.append(fleet) or run(fleet))
    one, two = (run_fleet(plan, "memory", cores=cores) for cores in (1, 2))
    assert len(spread) == 1
    assert one.versions and one.evidence and one.shared
    assert one.events == two.events
    for name in ("traces", "versions", "evidence", "shared"):
        assert by_value(getattr(one, name)) == by_value(getattr(two, name)), name
    for name in ("clusters", "bytes_up", "bytes_down", "unjudged", "uninformed"):
        assert getattr(one, name) == getattr(two, name), name
    assert not multiprocessing.active_children()


def by_value(thing):
    with np.printoptions(threshold=sys.maxsize, floatmode="unique"):
        return repr(thing)


def test_nor_does_the_choice_of_history():
    plan = plan_of(1, 600)
    assert choose_history(plan, cores=2) == choose_history(plan) is not None


def test_nor_does_the_reading_of_files(tmp_path):
    files = tuple(tmp_path / f"{day}.csv" for day in (3, 1, 2))
    for path in files:
        rows = (f"2026-01-0{path.stem} {n:02}:00,u{n % 2},{n % 5 or 'x'},{n}.5" for n in range(24))
        path.write_text("\n".join(["t,unit,a,y", *rows, "cut"]))
    request = Request(files, "y", ("a",), device_column="unit")
    one, two = (load_logs(request, cores) for cores in (1, 2))
    assert by_value(one.streams) == by_value(two.streams)
    assert list(one.describe()) == list(two.describe())
    assert (two.rows, two.rejected, two.counts.missing) == (72, 3, 15)
    assert (np.diff(two.streams["u1"].time) > 0).all()
    assert any("'a': 15. The first" in note and "3.csv, line 2" in note for note in two.notes)


def test_a_short_run_and_torch_stay_in_one_process():
    assert cores_for(plan_of(6, 300)) == 1
    assert cores_for(replace(plan_of(6, 30_000), learner="torch")) == 1


def refuse():
    raise UserError("not so")


def die():
    os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.parametrize(("job", "message"), [(refuse, "not so"), (die, "worker process has died")])
def test_a_worker_that_fails_ends_the_others(job, message):
    with pytest.raises(DriftbusError, match=message), forked(lambda job: job(), 3) as run:
        run({0: int, 1: job, 2: int})
    assert not multiprocessing.active_children()


WAITING = """
import time
from driftbus_lab.forking import forked
def wait(seconds):  # A signal that comes just as a sleep begins is handled only at its end.
    for _ in range(int(10 * seconds)):
        time.sleep(0.1)
with forked(wait, 3) as run:
    print(run({1: 0, 2: 0}), flush=True)
    run({0: 60, 1: 0.2})
"""


@pytest.mark.parametrize("ctrl_c", [True, False])
def test_workers_end_in_silence_with_their_parent(ctrl_c):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    parent = subprocess.Popen([sys.executable, "-c", WAITING], **pipes, start_new_session=True)
    assert parent.stdout.readline()
    os.killpg(parent.pid, signal.SIGINT) if ctrl_c else parent.kill()
    _, errors = parent.communicate(timeout=20)  # A worker that lived on would hold the pipes open.
    assert errors.count(b"Traceback") == ctrl_c
