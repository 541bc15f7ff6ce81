import csv
import json
import re

import numpy as np
import pytest
from click.testing import CliRunner

from driftbus_agent.config import load_config as load_agent
from driftbus_coordinator.config import load_config as load_fleet
from driftbus_coordinator.export.model_file import read_model
from driftbus_lab.cli import main
from driftbus_lab.run_folder.truth_file import read_truth
from driftbus_lab.scenarios import build, load_scenario, scenario_names
from tests.small_scenario import write_small

QUICK = ["--transport", "memory", "--learner", "numpy"]


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def lab(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def test_run_shows_the_moves_and_keeps_an_earlier_run(tmp_path):
    arguments = ["run", write_small(tmp_path), "--detector", "mddm-a", *QUICK, "--out", "out"]
    result = lab(*arguments)
    assert result.exit_code == 0, result.output
    assert "device-0 left cluster 1, because the mddm-a test" in result.output
    assert "device-0 started cluster 2" in result.output and re.search(
        "Drifts found +3 of 3", result.output
    )
    assert "out/report.html" in result.output
    before = (tmp_path / "out/summary.json").read_text()
    assert json.loads(before)["rows"] == 4500

    result = lab(*arguments, "--seed", 1)
    assert result.exit_code == 2 and "--overwrite" in result.output
    assert (tmp_path / "out/summary.json").read_text() == before


def test_demo_goes_through_a_broker(tmp_path):
    result = lab("demo", "--learner", "numpy")
    assert result.exit_code == 0, result.output
    assert re.search(r"mosquitto_sub -h 127.0.0.1 -p \d+ -t 'driftbus/\+/events/#'", result.output)
    assert "warning" not in result.output.lower()
    assert "truck-6: throttle is stuck" in result.output
    blamed = set(re.findall(r"finding +(truck-\d: \w+) has been", result.output))
    number = re.search(r"\nFinding (\d+), truck-[23]: fuel has been higher", result.output)[1]
    assert f"/#finding={number}\n" in result.output and "^ onset" in result.output
    assert blamed == {"truck-1: fuel", "truck-2: fuel", "truck-3: fuel"}
    assert (tmp_path / result.output.split()[-1]).read_text().count("truck-7")


def test_list():
    assert [
        line.split()[0] for line in lab("run", "--list").output.splitlines()
    ] == scenario_names()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run"], "sine1-abrupt"),
        (["run", "circle"], "Did you mean 'circles'"),
        (["run", "missing.toml"], "cannot read missing.toml"),
        (["run", "mixed", "--detector", "x"], "mddm-g"),
        (["run", "mixed", "--policy", "x"], "oracle"),
        (["run", "mixed", "--noise", "nan"], "--noise"),
        (["run", "mixed", "--hidden", "8,0"], "--hidden"),
        (["run", "mixed", "--policy", "global", "--hidden", "9999,9999"], "weights"),
        (["demo", "--transport", "memory", "--broker", "mqtt://127.0.0.1:1"], "--broker"),
        (["export", "demo", "--policy", "oracle"], "only in the lab"),
        (["sweep", "--detectors", "ddm,x"], "unknown detector 'x'"),
    ],
)
def test_wrong_arguments(arguments, message, tmp_path):
    result = lab(*arguments)
    assert result.exit_code == 2 and message in result.output
    assert not (tmp_path / "runs").exists()


def timeline(*entries, **more):
    return {"schedule": {"devices": {"d": list(entries)}, **more}}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": 2}, "has format 2"),
        ({"sampels": 3}, "sampels: unknown key"),
        ({"samples": 10**12}, "samples: "),
        ({"noise": 10}, "noise: "),
        ({"inputs": {"a": [0, 1], "b": [2, 2]}}, "inputs.b: "),
        ({"inputs": {"a": [0, 1]}}, "concepts.A: it reads 2 inputs"),
        ({"target": {"task": "multiclass"}}, "target: "),
        ({"concepts": {"A": {"kind": "sine3"}}}, "concepts.A: unknown concept kind 'sine3'"),
        ({"concepts": {"A": {"kind": "circle", "centre": [0]}}}, "concepts.A.radius: "),
        ({"concepts": {"A": {"kind": "sine1", "flip": True}}}, "concepts.A.flip: unknown key"),
        ({"concepts": {"A": "sine1"}}, "concepts.A: expected a table"),
        ({"shifts": {"S": {"concept": "A", "inputs": {"z": [0, 1]}}}}, "shifts.S: unknown input"),
        (timeline([0, "Z"]), "unknown concept 'Z'. Known: A, B"),
        (timeline([5, "A"]), "starts at sample 0"),
        (timeline([0, "A"], [9, "B"], [9, "A"]), "starts must rise"),
        (timeline([0, "A"], [9, "B"], [20, "A"], ramp=50), "within the last ramp"),
        (timeline([0, "A"], [1500, "B"]), "changes at 1500"),
        ({"schedule": {"devices": {"../d": [[0, "A"]]}}}, "schedule.devices.../d"),
        ({"schedule": {"grid": {"step": 9, "rows": ["AB", "A"]}}}, "schedule.grid: "),
        ({"detectors": {"mddm": {}}}, "detectors: unknown detector"),
        ({"detectors": {"mddm-a": {"delta": 2}}}, "detectors.mddm-a: "),
        ({"policy": {"retrain": {"stability_ratio": 2}}}, "policy.retrain.stability_ratio: "),
    ],
)
def test_a_bad_file_names_the_key(changes, message, tmp_path):
    result = lab("run", write_small(tmp_path, **changes))
    assert result.exit_code == 2 and message in result.output and "small.toml" in result.output


def test_an_export_is_the_run_in_files(tmp_path):
    path, out = write_small(tmp_path, target={"classes": ["no", "yes, sure"]}), tmp_path / "out"
    assert lab("export", path, "--detector", "mddm-e", "--seed", 3, "--out", out).exit_code == 0
    plan, truth = build(load_scenario(out / "scenario.toml"), 3, detector="mddm-e")

    fleet = load_fleet(out / "fleet.toml")
    assert fleet.spec == plan.spec
    model = read_model(fleet.coordinator.initial_model, plan.spec)
    assert np.array_equal(model.weights["w0"], plan.initial.weights["w0"])
    assert read_truth(out / "truth.json", {}).drifts == truth.drifts
    for device, (x, y, _) in plan.streams.items():
        agent = load_agent(out / "devices" / device / "agent.toml")
        header, *rows = csv.reader(agent.input.path.read_text().splitlines())
        assert (agent.device, header) == (device, ["x1", "x2", "label"])
        assert np.array_equal([[float(cell) for cell in row[:2]] for row in rows], x)
        assert np.array_equal([row[2] == "yes, sure" for row in rows], y)

    (out / "devices/device-0/state").mkdir()
    result = lab("export", path, "--policy", "global", "--out", out, "--overwrite")
    assert result.exit_code == 2 and "earlier play" in result.output
