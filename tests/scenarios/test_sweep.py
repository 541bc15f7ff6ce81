import csv
import signal
import statistics
import subprocess
import sys

import pytest
from click.testing import CliRunner

from driftbus_lab.cli import main
from driftbus_lab.trial import Trial
from tests.small_scenario import write_small


@pytest.fixture
def sweep(tmp_path):
    path = write_small(tmp_path)

    def run(*arguments, out="out"):
        fixed = ["sweep", path, "--learner", "numpy", "--jobs", 1, "--out", tmp_path / out]
        return CliRunner().invoke(
            main, list(map(str, [*fixed, *arguments])), catch_exceptions=False
        )

    return run


def table(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_the_grid_and_its_spread(sweep, tmp_path):
    result = sweep("--policies", "retrain,global", "--detectors", "mddm-a,none", "--seeds", 2)
    assert result.exit_code == 0 and " ± " in result.output
    trials, summary = table(tmp_path / "out/trials.csv"), table(tmp_path / "out/summary.csv")
    assert [(row["policy"], row["detector"], row["recall_mean"]) for row in summary] == [
        ("global", "", "0.0"),
        ("retrain", "mddm-a", "1.0"),
    ]
    accuracies = [float(row["accuracy"]) for row in trials if row["policy"] == "retrain"]
    assert float(summary[1]["accuracy_mean"]) == pytest.approx(statistics.mean(accuracies))
    assert float(summary[1]["accuracy_std"]) == pytest.approx(statistics.stdev(accuracies))
    assert float(summary[1]["memory_mean"]) == 25
    assert all(float(summary[1][f"{step}_ms_mean"]) > 0 for step in ("detect", "adapt", "select"))


def test_a_failed_trial_spares_the_others_and_is_tried_again(sweep, tmp_path, monkeypatch):
    run, seeds = Trial.run, []

    def fails_once(trial):
        seeds.append(trial.seed)
        if len(seeds) == 1:
            raise MemoryError("no room")
        return run(trial)

    monkeypatch.setattr(Trial, "run", fails_once)
    result = sweep("--policies", "local", "--seeds", 2)
    assert result.exit_code == 1 and "no room" in result.output and "1 of 2" in result.output
    assert sweep("--policies", "local", "--seeds", 3).exit_code == 0
    assert seeds == [0, 1, 0, 2]

    before = (tmp_path / "out/trials.csv").read_text()
    write_small(tmp_path, noise=0.2)
    result = sweep("--policies", "local", "--seeds", 3)
    assert result.exit_code == 2 and "--overwrite" in result.output
    assert (tmp_path / "out/trials.csv").read_text() == before
    assert sweep("--policies", "local", "--seeds", 1, "--overwrite").exit_code == 0
    assert float(table(tmp_path / "out/trials.csv")[0]["accuracy"]) < 0.8


def test_ctrl_c_keeps_what_is_done(tmp_path):
    command = [sys.executable, "-m", "driftbus_lab", "sweep", write_small(tmp_path), "--jobs", "2"]
    command += [
        "--policies",
        "local",
        "--learner",
        "numpy",
        "--seeds",
        "300",
        "--out",
        tmp_path / "o",
    ]

    def interrupted():
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        ) as process:
            first, _ = process.stdout.readline(), process.stdout.readline()
            process.send_signal(signal.SIGINT)
            errors = process.communicate()[1]
        assert "To resume" in errors and "KeyboardInterrupt" not in errors
        return first, len(list((tmp_path / "o/results").glob("*.json")))

    first, done = interrupted()
    assert "300 trials, 0 already done" in first and 0 < done < 300
    first, later = interrupted()
    assert f"{done} already done" in first and later > done


@pytest.mark.parametrize("threads", [1, 2])
def test_dask_gives_the_same_figures(threads, sweep, tmp_path):
    from distributed import LocalCluster

    arguments = ["--policies", "global", "--seeds", 1]
    with LocalCluster(
        n_workers=1, threads_per_worker=threads, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        remote = ["--dask", cluster.scheduler_address, *["--reports"] * (threads > 1)]
        result = sweep(*arguments, *remote, out="dask")
        assert result.exit_code == 0, result.output
        assert cluster.scheduler.n_tasks > 0
    assert sweep(*arguments).exit_code == 0
    (row,) = table(tmp_path / "dask/trials.csv")
    assert [row] == table(tmp_path / "out/trials.csv")
    assert (tmp_path / "dask/runs" / row["trial"] / "report.html").is_file() == (threads > 1)
