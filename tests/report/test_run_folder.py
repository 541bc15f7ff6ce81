import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from driftbus_lab.run_folder import claim_folder, write_run
from driftbus_lab.run_folder.loading import load_run
from driftbus_shared.errors import UserError
from tests.report.runs import drifting, plan, report, rows_of, summary_of
from tests.scoring.cases import record, trace

pytestmark = pytest.mark.usefixtures("no_pictures")


@pytest.fixture
def folder(tmp_path):
    write_run(claim_folder(tmp_path / "run", "x"), plan(), *drifting(), rejected=3, window=5)
    return tmp_path / "run"


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_the_fixed_files(folder):
    rows = rows_of(folder / "predictions.csv")
    assert ",".join(rows[0]) == "device,index,label,prediction,cluster,time,lower,upper"
    rows = [row[:5] for row in rows]
    assert [row[:2] for row in rows[1:]] == [[d, str(n)] for d in "ab" for n in range(40)]
    assert (rows[24], rows[25]) == (["a", "23", "yes", "no", "1"], ["a", "24", "yes", "yes", ""])
    assert rows[-1] == ["b", "39", "", "no", "1"]
    lines = (folder / "events.jsonl").read_text().splitlines()
    assert list(map(json.loads, lines)) == drifting()[0].events
    summary = summary_of(folder)
    expected = {"format": 1, "rows": 80, "rejected": 3, "unlabelled": 1, "clusters": 2}
    assert summary | expected | {"task": "binary", "score": 66 / 79} == summary
    assert (summary["poisoning"], summary["participation"]) == (5 / 61, 61 / 79)
    assert summary["config"]["spec"]["data"]["classes"] == ["no", "yes"]


def test_numbers_stay_numbers_and_lose_no_digits(tmp_path):
    write_run(tmp_path, plan(classes=()), record({"a": trace([-2.5, np.nan], [-1 / 3, 1e-7])}))
    assert [row[2:4] for row in rows_of(tmp_path / "predictions.csv")[1:]] == [
        ["-2.5", "-0.3333333333333333"],
        ["", "1e-07"],
    ]


@pytest.mark.parametrize(
    ("classes", "cells"),
    [
        (["-1", "+1"], ["-1", "+1"]),
        (["-ve", 'größer, "viel"\n'], ["-ve", 'größer, "viel"\n']),
        (["=1+1", "a\rb"], ["'=1+1", "a\rb"]),
    ],
)
def test_classes_are_as_spelt_unless_they_are_formulas(tmp_path, classes, cells):
    write_run(tmp_path, plan(classes), record({"a": trace([0], [1])}))
    assert rows_of(tmp_path / "predictions.csv")[1][2:4] == cells
    loaded = load_run(tmp_path, pytest.fail).record.traces["a"]
    assert (loaded.label[0], loaded.prediction[0]) == (0, 1)


def test_another_run_is_not_overwritten_unless_told(folder):
    before = contents(folder)
    with pytest.raises(UserError, match="--overwrite"):
        claim_folder(folder, "x")
    claim_folder(folder, "x", overwrite=True)
    assert contents(folder) == before  # so a run that fails from here on has destroyed nothing


def test_overwriting_removes_only_a_runs_own_files(folder, tmp_path):
    mine = [folder / "notes.txt", folder / "plots" / "mine.png", tmp_path / "linked.csv"]
    for path in mine:
        path.write_text("mine")
    (folder / "rejected.txt").write_text("of the old run")
    (folder / "predictions.csv").unlink()
    (folder / "predictions.csv").symlink_to(mine[2])
    write_run(claim_folder(folder, "x", overwrite=True), plan(), record({"a": trace([0])}))
    assert [path.read_text() for path in mine] == ["mine"] * 3
    assert sorted(path.name for path in (folder / "plots").iterdir()) == ["error.png", "mine.png"]
    assert not (folder / "truth.json").exists()
    assert not (folder / "rejected.txt").exists()
    assert not (folder / "tables" / "membership.csv").exists()


def test_default_folders_are_new_and_under_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folders = {claim_folder(None, "../my trucks") for _ in range(3)}
    assert len(folders) == 3
    assert all(f.parent == Path("runs") and f.name.startswith("my-trucks-2") for f in folders)


@pytest.mark.parametrize(("out", "message"), [("file", "is a file"), ("file/run", "cannot write")])
def test_out_must_be_a_folder(tmp_path, out, message):
    (tmp_path / "file").write_text("")
    with pytest.raises(UserError, match=message):
        claim_folder(tmp_path / out, "x", overwrite=True)


def test_two_runs_at_once_cannot_share_a_folder(tmp_path):
    claim_folder(tmp_path, "x")
    claim = "import sys, pathlib, driftbus_lab.run_folder as f; "
    claim += "f.claim_folder(pathlib.Path(sys.argv[1]), 'x', True)"
    other = subprocess.run([sys.executable, "-c", claim, tmp_path], capture_output=True, text=True)
    assert "another run is writing" in other.stderr


def test_the_report_is_rebuilt_exactly(folder):
    before = contents(folder)
    for path in (folder / "report.html", *folder.glob("*/*")):
        path.unlink()
    assert str(folder / "report.html") in report(folder)
    assert contents(folder) == before


def test_scoring_anew_leaves_the_run_as_it_was(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = contents(folder)
    report(folder, "--window", 2)
    (new,) = Path("runs").iterdir()
    assert [summary_of(f)["detection"]["tp"] for f in (folder, new)] == [1, 0]
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("summary.json", '"format": 1', '"format": 2', "upgrade Driftbus"),
        ("summary.json", '"format": 1', '"other": 1', "no format version"),
        ("summary.json", "{", "[", "not valid JSON"),
        ("summary.json", '"task": "binary"', '"task": 3', "task"),
        ("truth.json", '"format": 1', '"format": 2', "upgrade Driftbus"),
        ("truth.json", "[20, 1]", "[20, 7]", "not among concepts"),
        ("truth.json", "[20, 1]", "[90, 1]", "stretches must"),
        ("predictions.csv", "b,39,,no,1,,,\n", "", "79 readable rows"),
        ("predictions.csv", "a,0,no", "a,0,maybe", "line 2"),
        ("predictions.csv", "cluster", "group", "no column 'cluster'"),
    ],
)
def test_a_damaged_or_newer_folder_is_refused(folder, name, old, new, message):
    (folder / name).write_text((folder / name).read_text().replace(old, new))
    before = contents(folder)
    assert message in report(folder, exits=2)
    assert contents(folder) == before
