"""`driftbus-lab replay` without `--target` only monitors."""

import json

import pytest
from click.testing import CliRunner

from driftbus_coordinator.config import load_config
from driftbus_lab.cli import main
from tests.replay.test_command import replay, truck, write

MEMORY = ("--transport", "memory")


def findings(run):
    events = map(json.loads, (run / "events.jsonl").read_text().splitlines())
    return [(e["device"], e["kind"], e["column"]) for e in events if e["type"] == "finding"]


def test_a_dead_sensor_is_found_and_reported_without_a_word_of_accuracy(tmp_path):
    dead = [[speed, "" if n > 900 else rpm, fuel] for n, (speed, rpm, fuel) in enumerate(truck(1))]
    files = write(tmp_path / "good.csv", truck(0)), write(tmp_path / "bad.csv", dead)
    output, summary, rows = replay(run := tmp_path / "run", *files, "--confirm", "64")
    assert ("bad", "missing", "rpm") in findings(run)
    assert "monitoring only" in output and "bad: rpm" in output
    assert (summary["task"], summary["rows"], summary["clusters"]) == (None, 3000, 0)
    assert {row["prediction"] for row in rows} == {""}

    report = (run / "report.html").read_text()
    assert report.index('<section id="findings">') < report.index('<section id="devices">')
    shown = report.partition("<main>")[2].partition('<section id="configuration">')[0].lower()
    assert not [word for word in ("accuracy", "cluster", "predict") if word in shown + output[60:]]
    config = load_config(run / "fleet.toml")
    assert (config.data.columns, config.health.confirm) == (("speed", "rpm", "fuel"), 64)

    assert CliRunner().invoke(main, ["report", str(run)]).exit_code == 0
    assert (run / "report.html").read_text() == report


@pytest.mark.parametrize(("above", "column"), [("", "1"), ("Logger 7\n\ntemp\n", "temp")])
def test_one_column_is_enough(tmp_path, above, column):
    (path := tmp_path / "room.csv").write_text(above + "".join(f"{n % 7}.5\n" for n in range(50)))
    _, summary, _ = replay(tmp_path / "run", path, *MEMORY)
    assert (summary["config"]["spec"]["data"]["features"], summary["rows"]) == ([column], 50)


def test_a_duration_to_confirm_reaches_the_fleet(tmp_path):
    rows = [(f"2026-01-01 10:{n:02}:00", n % 7) for n in range(50)]
    replay(tmp_path / "run", write(tmp_path / "a.csv", rows, "t,v"), "--confirm", "10min", *MEMORY)
    assert load_config(tmp_path / "run/fleet.toml").health.confirm == "10min"


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        ("--compare", "--compare needs --target"),
        ("--task regression", "--task needs --target"),
        ("--horizon 3", "--horizon needs --target"),
        ("--label-delay 5", "--label-delay needs --target"),
        ("--history on", "--history on needs --target"),
        ("--policy retrain", "--policy retrain needs --target"),
        ("--target=", "--target is empty"),
        ("--confirm 10min", "--confirm 10min needs the rows' times"),
        ("--confirm 0", "confirm: expected more than 0"),
    ],
)
def test_a_flag_that_cannot_apply_is_refused(tmp_path, flags, error):
    path = write(tmp_path / "a.csv", truck(0, 320))
    arguments = ["replay", str(path), *flags.split(), *MEMORY, "--out", str(tmp_path / "run")]
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == 2 and error in result.output


def test_a_column_that_one_file_lacks_is_named_with_that_file_and_in_the_report(tmp_path):
    rows = [(n % 7, n % 5) for n in range(50)]
    whole = write(tmp_path / "a.csv", rows, "rpm,temp")
    short = write(tmp_path / "b.csv", [row[:1] for row in rows], "rpm")
    output, _, _ = replay(run := tmp_path / "run", whole, short, *MEMORY)
    assert "b.csv' lacks 'temp'" in output and "--optional" in output
    assert "left them out: temp." in (run / "report.html").read_text()
    output, _, _ = replay(tmp_path / "other", whole, short, "--optional", "temp", *MEMORY)
    assert "Columns: 'rpm', 'temp'" in output and "left them out" not in output


@pytest.mark.parametrize(
    ("flags", "zone", "hour"), [((), "UTC", 13), (("--timezone", "Asia/Tokyo"), "Asia/Tokyo", 22)]
)
def test_the_time_line_and_the_findings_are_in_one_named_zone(tmp_path, flags, zone, hour):
    stamps = (f"2026-03-02 08:{n // 60:02}:{n % 60:02}-05:00" for n in range(600))
    rows = [(at, n % 7, n % 5 if n < 300 else "") for n, at in enumerate(stamps)]
    output, _, _ = replay(
        tmp_path / "run", write(tmp_path / "a.csv", rows, "t,v,w"), *flags, *MEMORY
    )
    assert f"from 2026-03-02 {hour}:00:00 {zone} to" in output
    assert f"Since 2026-03-02 {hour}:05" in output and output.count(f"Times are in {zone}.") == 1


def test_a_renamed_device_to_look_at_has_its_name_from_the_logs(tmp_path):
    units = [f"<泵{n}>" for n in range(7)]
    rows = [
        (unit, n % 7, "" if unit == units[-1] and n > 200 else n % 5)
        for n in range(400)
        for unit in units
    ]
    path = write(tmp_path / "a.csv", rows, "unit,v,w")
    output, _, _ = replay(run := tmp_path / "run", path, "--device-column", "unit", *MEMORY)
    assert "and 2 more" in output and "('<泵6>'): w gives no readings" in output
    assert "&lt;泵6&gt;&#39;)</a>" in (run / "report.html").read_text(encoding="utf-8")
