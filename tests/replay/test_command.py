"""`driftbus-lab replay`, from files to the run's folder."""

import csv
import json
import re

import numpy as np
import pytest
from click.testing import CliRunner

from driftbus_lab.cli import main
from driftbus_lab.compare.rivals import RIVALS

QUICK = ("--transport", "memory", "--learner", "numpy")


def replay(out, *arguments):
    result = CliRunner().invoke(main, ["replay", *map(str, arguments), "--out", str(out)])
    assert result.exit_code == 0, result.output or result.exception
    with (out / "predictions.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    return result.output, json.loads((out / "summary.json").read_text()), rows


def truck(seed, count=1500):
    """Stands still at first, and then drives. Rows of speed, rpm and fuel."""
    random = np.random.default_rng(seed)
    speed = np.concatenate([np.zeros(300), random.uniform(0, 90, count - 300)])
    rpm = 650 + 12 * speed + random.normal(0, 20, count)
    fuel = 1 + speed / 10 + random.normal(0, 0.1, count)
    return np.column_stack([speed, rpm, fuel]).round(2).tolist()


def write(path, rows, header="speed,rpm,fuel"):
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n")
    return path


def test_a_fleet_learns_from_logs_over_mqtt(tmp_path):
    files = [write(tmp_path / f"truck {i}.csv", truck(i)) for i in range(2)]
    flags = ("--policy", "global", "--learner", "numpy", "--transport", "mqtt")
    output, summary, rows = replay(tmp_path / "run", *files, "--target", "Fuel", *flags)
    assert "Broker: " in output and "Task: regression" in output and "RMSE" in output
    assert (summary["rows"], summary["clusters"]) == (3000, 1)
    assert summary["score"] < 0.8  # a constant scores 2.6
    assert {row["device"] for row in rows} == {"truck-0", "truck-1"}


def test_answers_before_the_first_label_are_counted_and_scored(tmp_path):
    log = write(tmp_path / "truck.csv", truck(0, 400))
    output, summary, _ = replay(
        tmp_path / "run", log, "--target", "fuel", "--label-delay", 50, *QUICK
    )
    assert "Uninformed answers: 51," in output and summary["rows"] == 400


def test_bad_rows_are_counted_and_bad_values_do_no_harm(tmp_path):
    arguments = ("--target", "fuel", "--policy", "global", *QUICK)
    clean = truck(0, 2500)
    _, _, expected = replay(tmp_path / "clean", write(tmp_path / "a.csv", clean), *arguments)

    dirty = [list(row) for row in clean]
    dirty[0][1], dirty[400][0], dirty[410][2], dirty[420][2] = 65535, "inf", 65535, ""
    dirty[430][0], dirty[440][1], dirty[450][2] = "", 3e12, -1e9
    dirty[10:10] = [["fast", "high", "low"], [1]]
    out = tmp_path / "dirty"
    output, summary, rows = replay(out, write(tmp_path / "a.csv", dirty), *arguments)

    assert (summary["rows"], summary["rejected"]) == (2500, 2)
    assert summary["unlabelled"] == 1 + sum(not row["label"] for row in expected)
    assert [int(row["index"]) for row in rows] == list(range(2500))
    assert "a.csv, line 12, column 'speed'" in output
    assert len((out / "rejected.txt").read_text().splitlines()) == 2

    def late_error(rows):
        return np.mean([abs(float(r["label"]) - float(r["prediction"])) for r in rows[-700:]])

    assert late_error(rows) < 1.5 * late_error(expected)


def test_a_label_is_not_used_before_it_arrives(tmp_path):
    def predictions(name, labels):
        log = write(tmp_path / "a.csv", [(i % 7, y) for i, y in enumerate(labels)], "x,state")
        arguments = ("--target", "state", "--policy", "local", "--label-delay", 100, *QUICK)
        return [row["prediction"] for row in replay(tmp_path / name, log, *arguments)[2]]

    same = predictions("same", ["worn"] + ["fine"] * 599)
    changed = predictions("changed", ["worn"] + ["fine"] * 149 + ["worn"] * 450)
    assert same[:251] == changed[:251]
    assert (same[-1], changed[-1]) == ("fine", "worn")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("a.csv", "--target", "feul"), "Did you mean 'fuel'?"),
        (("a.csv", "--target", "fuel", "--features", "speed,rmp"), "Did you mean 'rpm'?"),
        (("b.csv", "--target", "fuel"), "cannot read b.csv"),
        ((".", "--target", "fuel"), "is a folder"),
        (("a.csv", "--target", "fuel", "--decimal", "x"), "decimal: Input should be"),
        (("a.csv", "--target", "fuel", "--encoding", "hex"), "expected a text encoding"),
    ],
)
def test_a_mistake_exits_2_with_its_cause(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "a.csv", [(1, 2, 3)])
    result = CliRunner().invoke(main, ["replay", *arguments])
    assert result.exit_code == 2
    assert message in result.output


@pytest.mark.parametrize(
    ("flipped", "said"), [(True, "Clustering helps"), (False, "does not help")]
)
def test_compare_ranks_all_and_says_whether_clustering_helps(tmp_path, flipped, said):
    """Devices change to the opposite rule one after another, so the later ones find it learned.
    Or none does."""
    random, rows = np.random.default_rng(0), []
    for device, change in enumerate((300, 800, 950, 1100, 1500)):
        x = random.uniform(size=(1500, 2)).round(4)
        y = (x[:, 1] > np.sin(x[:, 0])) ^ (flipped & (np.arange(1500) >= change))
        rows += [(f"d{device}", *point, label) for point, label in zip(x, y, strict=True)]
    log = write(tmp_path / "a.csv", rows, "id,a,b,above")
    arguments = (
        "--target",
        "above",
        "--device-column",
        "id",
        "--compare",
        "--history",
        "off",
        *QUICK,
    )
    output, summary, _ = replay(tmp_path / "run", log, *arguments)

    table = re.findall(
        r"^\| +\d \| (\S+(?: \S+)?) +\| +([\d.]+)% \| +[\d.]+%", output, re.MULTILINE
    )
    names = {"guarded", "retrain", "global", "local", "nothing shared", *RIVALS} - {
        "persistence",
        "a day earlier",
    }
    accuracy = {name: float(value) for name, value in table}
    assert accuracy.keys() == names
    assert list(accuracy.values()) == sorted(accuracy.values(), reverse=True)
    assert accuracy["guarded"] == pytest.approx(100 * summary["score"], abs=0.01)
    assert said in output
    assert said in (tmp_path / "run/report.html").read_text(encoding="utf-8")
