"""An unreadable cell costs only itself, odd headers are read, and a useless run says so."""

import io
import json
import subprocess
import sys

import pytest

from driftbus_agent.api import Device
from driftbus_agent.config import load_config
from driftbus_agent.formats import Columns, ReadOptions, read_table
from driftbus_agent.runtime.daemon import run_daemon
from driftbus_lab.logs import Request, load_logs
from driftbus_shared.errors import UserError
from driftbus_shared.spec import DataSpec
from tests.device.kit import HEADER, agent_toml, logged, rows, run_to_end, running
from tests.kinds.inputs import replay, write

FILE = {"kind": "file", "path": "s.csv"}
DATA = DataSpec(features=("a", "b"), target="y", task="binary", classes=("ok", "worn"))
TIMED = Columns(("a", "b"), time="t")


@pytest.fixture(params=["file", "stream"])
def read(request, tmp_path):
    def read(text, columns):
        (tmp_path / "log").write_text(text)
        source = tmp_path / "log" if request.param == "file" else io.BytesIO(text.encode())
        return list(read_table(source, ReadOptions(), columns))

    return read


def test_unavailable_costs_its_cells_and_is_one_finding(tmp_path):
    path = write("unavailable.csv", tmp_path)
    logs = load_logs(Request((path,), "power"))
    assert (logs.rows, logs.rejected, logs.counts.missing) == (1500, 0, 301)
    run = replay(path, "--target", "power")
    assert "Unreadable cells of 'temp': 301." in run.output and "--missing" in run.output
    found = [e for e in run.events if e["type"] == "finding"]
    assert {(e["kind"], e["column"], e["since_index"]) for e in found} == {("missing", "temp", 900)}


async def test_on_and_off_are_numbers_to_the_agent(tmp_path):
    status = (await run_to_end(write("on_off.agent.toml", tmp_path))).status()
    assert (status["rows"], status["rejected"], status["imputed"]) == (1200, 0, 0)


def test_switches_in_any_case_but_not_among_measurements(read):
    found = read("a,b\nON,False\n off,TRUE\n1,20.5\n0,21\non,OFF\n", Columns(("a", "b")))
    assert [row.values["a"] for row in found] == [1, 0, 1, 0, 1]
    found = read("a,b\n1,20\n1,21\n1,22\n1,OFF\n", Columns(("a", "b")))
    assert found[-1].values == {"a": 1, "b": None} and "'OFF'" in found[-1].lost["b"]


def test_declared_words_stay_words(read):
    data = DATA.model_copy(update={"categories": {"b": ("OFF", "ON", "unknown")}})
    found = read("a,b,y\n1,ON,ok\n2,unknown,ok\n3,unavailable,unknown\n", Columns.of(data))
    assert [row.values["b"] for row in found] == ["ON", "unknown", None]
    assert [list(row.lost) for row in found] == [[], [], ["b", "y"]]


@pytest.mark.parametrize(
    ("line", "values"),
    [
        ("ERR,2,worn", [None, 2, "worn"]),
        ("unknown,unavailable,worn", [None, None, "worn"]),
        ("worn,1,2", None),
        ("2026-01-05 10:00,1,2", None),
        ("Average,2.5,", None),
        ("end,of,export", None),
        ("1\x7f5,2,ok", None),
    ],
)
def test_a_cell_is_lost_unless_it_shows_that_its_row_is_wrong(read, line, values):
    _, row = read(f"a,b,y\n1,2,ok\n{line}\n", Columns.of(DATA))
    assert (None if row.problem else list(row.values.values())) == values


def test_a_time_must_be_readable_and_alone_keeps_a_row_of_absent_sensors(read):
    day = "2026-01-05"
    found = read(f"t,a,b\n{day},1,2\nnever,1,2\n{day},x,y\n{day},unknown,unavailable\n", TIMED)
    assert [bool(row.problem) for row in found] == [False, True, True, False]


async def test_the_agent_names_lost_cells_and_a_column_that_is_never_read(tmp_path, caplog):
    (tmp_path / "s.csv").write_text(HEADER + "".join(f"{n},RUN,yes\n" for n in range(12)))
    status = (await run_to_end(agent_toml(tmp_path, FILE))).status()
    assert (status["rows"], status["unreadable_cells"]) == (12, 12)
    assert [row["label"] for row in logged(tmp_path)] == ["yes"] * 12
    (error,) = (record.message for record in caplog.records if record.levelname == "ERROR")
    assert "'b'" in error and "line 2: 'RUN'" in error and "data.categories" in error
    assert "Unreadable cells of 'b': 12, and it has had no readable one" in caplog.text


async def test_a_label_outside_the_classes_is_named(tmp_path, caplog):
    (tmp_path / "s.csv").write_text(HEADER + "1,2,yes.\n")
    assert (await run_to_end(agent_toml(tmp_path, FILE))).status()["unusable_labels"] == 1
    assert "data.classes" in caplog.text and "'yes.'" in caplog.text


def test_a_spreadsheets_days_do_not_become_a_feature(tmp_path):
    path = tmp_path / "s.csv"
    path.write_text("time,a,y\n" + "".join(f"{46035 + n / 4},{n},{n}.5\n" for n in range(9)))
    with pytest.raises(UserError, match="--time-format"):
        load_logs(Request((path,), "y"))
    logs = load_logs(Request((path,), "y", options=ReadOptions(time_format="excel")))
    assert (logs.data.time, logs.data.features) == ("time", ("a",))


def test_replay_takes_unavailable_for_no_class_and_no_row_of_units(tmp_path):
    path = tmp_path / "s.csv"
    path.write_text("a,y\nunknown,unknown\n" + "1,on\n2,off\n3,unavailable\n" * 5)
    logs = load_logs(Request((path,), "y"))
    assert (logs.data.classes, logs.rows, logs.rejected) == (("off", "on"), 15, 1)
    assert any("Unreadable cells of 'y': 5." in note for note in logs.notes)


def test_the_line_above_tells_twin_names_apart(tmp_path):
    path = tmp_path / "s.csv"
    path.write_text("Air,Oil,Pump\nT,T,Power\n1,2,3.5\n4,5,6.5\n7,8,9.5\n")
    assert load_logs(Request((path,), "Power")).data.features == ("Air T", "Oil T")


def test_python_counts_a_cell_once(caplog):
    model, x = Device.standalone(["a", "b"]), {"a": "unavailable", "b": 2}
    model.predict_one(x)
    model.learn_one(x, 3.0)
    assert (model.status()["rows"], model.status()["unreadable_cells"]) == (1, 1)
    model.learn_one({"a": "on", "b": 2}, "unknown")
    assert model.status()["unreadable_cells"] == 2 and "'unknown'" in caplog.text


async def test_a_useless_run_fails_and_leaves_its_rows_for_the_next(tmp_path):
    record = json.dumps({"x": 1, "y": 2, "z": "yes"})
    command = [sys.executable, "-m", "driftbus_agent", "run", "--config"]
    config = agent_toml(tmp_path, {"kind": "stdin"})
    ended = subprocess.run([*command, config], input=record, capture_output=True, text=True)
    assert ended.returncode == 2 and "[input.columns]" in ended.stderr.splitlines()[-1]

    (tmp_path / "s.csv").write_text("n,a,b,label\n" + "1,RUN,LOW,\n" * 5)
    config = load_config(agent_toml(tmp_path, FILE))
    with pytest.raises(UserError, match=r"every record was rejected \(5\).*data.categories"):
        await run_daemon(config, config.input)
    mended = await run_to_end(agent_toml(tmp_path, FILE | {"missing": ["RUN", "LOW"]}))
    assert mended.agent.rows == 5


async def test_an_endless_useless_run_says_so_early(tmp_path, caplog):
    (tmp_path / "s.csv").write_text(HEADER + rows(10).replace(",", ";"))
    async with running(agent_toml(tmp_path, FILE | {"kind": "follow"})) as agent:
        await agent.until(lambda: agent.pipeline.agent.rejected == 10)
    assert "every record was rejected (10)" in caplog.text and "input.delimiter" in caplog.text


@pytest.mark.parametrize(
    ("name", "target", "first"),
    [
        ("row_names.csv", "power", {"flow": 59.8, "temp": 22.4}),
        ("row_names.csv", "", {"flow": 59.8, "temp": 22.4, "power": 538.3}),
        ("two_line_header.txt", "Power", {"Temp": 17.5, "Hum": 82, "Speed": 0.2}),
        ("two_line_header.txt", "", {"Temp": 17.5, "Hum": 82, "Speed": 0.2, "Power": 187.4}),
        ("two_line_header.txt", "Pump Power", {"Air Temp": 17.5, "Rel Hum": 82, "Wind Speed": 0.2}),
    ],
)
def test_replay_reads_odd_headers(tmp_path, name, target, first):
    logs = load_logs(Request((write(name, tmp_path),), target))
    (stream,) = logs.streams.values()
    assert (logs.rows, logs.rejected) == (30, 0)
    assert dict(zip(logs.data.features, stream.x[0], strict=True)) == first


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("a,b\n0,1.5,2\n1,3,4\n2,5,6\n", "a,b"),
        ('"a" "b"\n"1" 1.5 2\n"2" 3 4\n"3" 5 6\n"a" "b"\n', "a,b"),
        ("a\tb\nMazda RX4\t1.5\t2\nFiat\t3\t4\nVolvo\t5\t6\n", "a,b"),
        ("a,b\n2026-01-05,1.5,2\n2026-01-06,3,4\n2026-01-07,5,6\n", "a,b"),
        ("a,b\nx,0,1.5,2\nx,1,3,4\ny,0,5,6\n", "a,b"),
        ("  a   b\n     kW\n=== ===\n1.5   2\n  3   4\n  5   6\n-------\n", "a,b"),
        ("| a | b |\n|---|---|\n| 1.5 | 2 |\n| 3 | 4 |\n| 5 | 6 |\n", "a,b"),
        ("a,b\nkW,°C\n1.5,2\n3,4\n5,6\n", "a,b"),
        ("Air,Oil\nT,T\n1.5,2\n3,4\nAir,Oil\nT,T\n5,6\n", "air t,oil t"),
        ("a,Air,\n,Hum,T\n1.5,0,2\n3,0,4\n5,0,6\n", "a,Air T"),
    ],
)
def test_headers_read_as_a_person_would(read, text, names):
    found = read(text, Columns(tuple(names.split(","))))
    assert [list(row.values.values()) for row in found] == [[1.5, 2], [3, 4], [5, 6]]


@pytest.mark.parametrize(
    "text",
    [
        "a,b\n1,5,2\n3,5,4\n5,5,6\n",
        "a,b\n1.5,2,OK\n3.5,4,OK\n5.5,6,OK\n",
        "id,a,b\n1,1.5,2,7\n2,3.5,4,7\n3,5.5,6,7\n",
        "when,a,b\n2026-01-05,1,5,2\n2026-01-06,3,5,4\n2026-01-07,5,5,6\n",
        "when,a,b\n2026-01-05,1.5,2.5,OK\n2026-01-06,3.5,4.5,OK\n2026-01-07,5.5,6.5,OK\n",
    ],
)
def test_other_rows_that_are_too_long_are_not_shifted(read, text):
    found = read(text, Columns(("a", "b")))
    assert len(found) == 3 and all("input.skip" in (row.problem or "") for row in found)
