"""Small made-up files in the forms that real loggers write, and the values that they hold."""

import csv
import gzip
import io
import re
import time
import zipfile
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from click.testing import CliRunner

from driftbus_agent.features.encoder import Encoder
from driftbus_agent.formats import Columns, ReadOptions, read_table
from driftbus_lab.cli import main
from driftbus_lab.logs import Request, load_logs
from driftbus_shared.errors import UserError
from driftbus_shared.spec import DataSpec
from tests.device.kit import agent_toml, append, logged, run_to_end, running

LOGS = Path(__file__).parent / "logs"
LOAD = [20.27, 20.87, 26.77]


def load(files, target, features=(), long=None, **more):
    files = [files] if isinstance(files, str | Path) else files
    options = ReadOptions(long=long)
    return load_logs(
        Request(tuple(LOGS / f for f in files), target, features, options=options, **more)
    )


def labels(logs):
    y = np.concatenate([stream.y for stream in logs.streams.values()]).tolist()
    return [logs.data.classes[int(v)] for v in y] if logs.data.classes else y


def config(folder, kind, target, **keys):
    data = {"features": ["speed", "rpm"], "target": target, "task": "regression"}
    return agent_toml(
        folder, {"kind": kind, "path": "s.csv", **keys}, spec={"fleet": "plant", "data": data}
    )


def learned(folder):
    return [float(row["label"]) for row in logged(folder)]


def put(folder, name):
    (folder / "s.csv").write_bytes((LOGS / name).read_bytes())


def replay(tmp_path, name, *flags):
    arguments = ["replay", str(LOGS / name), "--transport", "memory", "--learner", "numpy"]
    result = CliRunner().invoke(main, [*arguments, "--out", str(tmp_path / "run"), *flags])
    assert result.exit_code == 0, result.output
    with (tmp_path / "run" / "predictions.csv").open() as file:
        return result.output, list(csv.DictReader(file))


@pytest.mark.parametrize(
    ("files", "target", "more", "count", "first"),
    [
        ("labview_no_comment.lvm", "4", {"features": ("2", "3")}, 40, LOAD),
        ("labview_no_comment.lvm", "load", {"features": ("speed", "rpm")}, 40, LOAD),
        ("nul_after_power_cut.csv", "load", {}, 40, LOAD),
        ("space_separated_header.txt", "load", {}, 40, LOAD),
        ("inverter_twin_names.csv", "2", {}, 40, [1316, 620, 1286]),
        (
            "json_arrays.jsonl",
            "meter.watt.0",
            {"features": ("meter.volt", "meter.amp.0")},
            40,
            [466, 480, 616],
        ),
        (
            "long_format_obd.csv",
            "Engine load",
            {"long": ("PID", "VALUE"), "time": "SECONDS"},
            40,
            LOAD,
        ),
        ("long_format_obd.csv", "Engine load", {"long": ("PID", "VALUE")}, 40, LOAD),
        ("long_format_influx.csv", "co2", {"long": ("_field", "_value")}, 40, [525.2, 758.0]),
        ("stream.arff", "state", {}, 40, ["ok", "ok", "ok", "worn"]),
        (["hobo_logger1.csv", "hobo_logger2.csv"], "RH", {}, 80, [40.54, 41.74]),
    ],
)
def test_a_log_gives_its_values(files, target, more, count, first):
    logs = load(files, target, **more)
    assert (logs.rows, logs.rejected, logs.counts.missing) == (count, 0, 0)
    assert labels(logs)[: len(first)] == first
    assert len(logs.streams) == (1 if isinstance(files, str) else 2)


def test_rows_of_units_belong_to_the_header():
    logs = load("toa5_text_target.dat", "PumpOn")
    assert logs.rejected == 0 and len(logs.data.classes) == 2


@pytest.mark.parametrize(
    ("name", "target", "said"),
    [
        ("header_comma_body_semicolon.csv", "load", "delimiter"),
        ("long_format_obd.csv", "Engine load", '--long "PID,VALUE"'),
        ("long_format_influx.csv", "co2", "Its columns: 'result', 'table', '_time'"),
        ("long_format_influx.csv", "co2", '--long "_field,_value"'),
    ],
)
def test_a_refusal_names_the_cause(name, target, said):
    with pytest.raises(UserError) as refusal:
        load(name, target)
    assert said in str(refusal.value)


def test_a_heaters_second_level_is_believed_and_scored(tmp_path):
    said, rows = replay(tmp_path, "heater_two_levels.csv", "--target", "watts")
    assert len(rows) == 300 and sum(float(row["label"]) == 2000 for row in rows) == 100
    error = np.mean([abs(float(row["label"]) - float(row["prediction"])) for row in rows])
    assert float(re.search(r"MAE +([\d.]+)", said)[1]) == pytest.approx(error, rel=1e-2)


def test_the_first_label_sets_the_level(tmp_path):
    _, rows = replay(tmp_path, "large_offset_target.csv", "--target", "meter_kwh")
    assert max(abs(float(row["label"]) - float(row["prediction"])) for row in rows[1:]) < 50


async def test_a_header_longer_than_a_block_hides_no_new_file(tmp_path):
    for name in "wide_header_day1.csv", "wide_header_day2.csv":
        put(tmp_path, name)
        await run_to_end(config(tmp_path, "file", "load"))
    assert len(learned(tmp_path)) == 80 and learned(tmp_path)[30] == 18.75


async def test_a_longer_copy_repeats_no_row(tmp_path):
    counts = [load(name, "fuel").rows for name in ("rewrite_v1.csv", "rewrite_v2.csv")]
    put(tmp_path, "rewrite_v1.csv")
    async with running(config(tmp_path, "follow", "fuel")) as agent:
        await agent.has(counts[0])
        put(tmp_path, "rewrite_v2.csv")
        append(tmp_path / "s.csv", (LOGS / "rewrite_v1.csv").read_text().splitlines()[1] + "\n")
        await agent.has(counts[1] + 1)
    assert learned(tmp_path)[:-1] == labels(load("rewrite_v2.csv", "fuel"))


async def test_a_header_in_another_order(tmp_path):
    put(tmp_path, "header_reordered.csv")
    async with running(config(tmp_path, "follow", "load")) as agent:
        await agent.has(80)
    assert learned(tmp_path) == labels(load("header_reordered.csv", "load"))
    assert learned(tmp_path)[40:43] == [32.94, 21.22, 29.86]


async def test_a_line_that_is_finished_between_two_runs(tmp_path):
    for name in "cut_line_v1.csv", "cut_line_v2.csv":
        put(tmp_path, name)
        await run_to_end(config(tmp_path, "file", "fuel"))
    assert len(learned(tmp_path)) == 30 and learned(tmp_path)[20] == 120.25


async def test_a_preamble_and_then_a_file_without_one(tmp_path):
    put(tmp_path, "preamble_then_rotation.csv")
    async with running(config(tmp_path, "follow", "fuel", skip=2)) as agent:
        await agent.has(20)
        put(tmp_path, "preamble_then_rotation.next.csv")
        await agent.has(40)


async def test_a_row_of_dashes_is_no_sample(tmp_path):
    put(tmp_path, "units_row_dashes.csv")
    titles = (LOGS / "units_row_dashes.csv").read_text().splitlines()[0].split(",")
    agent = (await run_to_end(config(tmp_path, "file", titles[-1]))).agent
    assert (agent.rows, agent.rejected) == (120, 0)


async def test_an_agent_joins_a_long_file_under_its_own_names(tmp_path):
    put(tmp_path, "long_format_obd.csv")
    names = {"speed": "Vehicle speed", "rpm": "Engine RPM", "load": "Engine load"}
    path = config(tmp_path, "file", "load", long=["PID", "VALUE"], columns=names)
    status = (await run_to_end(path)).status()
    assert (status["rows"], status["imputed"], learned(tmp_path)[:3]) == (40, 0, LOAD)


async def test_a_label_without_any_feature_is_not_learned(tmp_path, caplog):
    (tmp_path / "s.csv").write_text("speed,rpm,fuel\n1,2,3\n,,4\n")
    await run_to_end(config(tmp_path, "file", "fuel"))
    assert [row["label"] for row in logged(tmp_path)][1] == "" and "no reading" in caplog.text


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["5000", "4800", "5kW"], [5000, 4800, None]),
        (["5kW", "0", "4800"], [5, 0, None]),
        (["5mW", "5MW", "6mW"], [5, None, 6]),
        (["12k", "1500"], [None, 1500]),
        (["0", "50mph", "51MPH", "80km/h"], [0, 50, 51, None]),
    ],
)
def test_a_change_of_unit_is_lost_and_named(cells, values):
    text = "t,x\n1,0\n" + "".join(f"1,{cell}\n" for cell in cells)
    _, *rows = read_table(io.BytesIO(text.encode()), ReadOptions(), Columns(("t", "x")))
    assert [row.values.get("x") for row in rows] == values
    for cell, row in zip(cells, rows, strict=True):
        assert row.values["x"] is not None or cell in row.lost["x"]


def test_categories_and_large_values_are_taken_as_they_are():
    data = DataSpec(
        features=("v", "x"), target="y", task="regression", categories={"v": ("1.1", "2")}
    )
    encoder = Encoder(data)
    assert encoder.readings({"v": "1.10", "x": 1.0})[0] == 2  # Neither of the two.
    values = [2.0**n for n in range(12, 17)] + [800.0] * 500 + [2000.0] * 500
    assert [encoder.readings({"v": "2", "x": x})[1] for x in values] == values


def test_parquet_keeps_its_types_and_times(tmp_path):
    times = pyarrow.array(
        [1767261900 * 10**9 + n * 10**9 + 1 for n in range(3)], pyarrow.timestamp("ns", "UTC")
    )
    table = pyarrow.table({"at": times, "x": [1, None, 3], "y": [0.5, 1.5, float("nan")]})
    pyarrow.parquet.write_table(table, tmp_path / "log.parquet")
    x, y, at = load(tmp_path / "log.parquet", "y", task="regression").streams["log"]
    np.testing.assert_equal([x[:, 0], y], [[1, np.nan, 3], [0.5, 1.5, np.nan]])
    assert datetime.fromtimestamp(at[1], UTC) == datetime(2026, 1, 1, 10, 5, 1, tzinfo=UTC)


def test_long_files_join_each_device_by_itself_and_hold_a_slow_sensor(tmp_path):
    lines = ["time,car,name,value"]
    for name, step in ("speed", 1), ("air", 5), ("fuel", 1):
        for car in 1, 2:
            lines += [
                f"2026-01-05T10:00:{s:02},{car},{name},{100 * car + s}.5"
                for s in range(0, 20, step)
            ]
    (tmp_path / "log.csv").write_text("\n".join(lines))
    logs = load(tmp_path / "log.csv", "fuel", long=("name", "value"), device_column="car")
    x, y, at = logs.streams["2"]
    assert (len(y), x[7].tolist(), y[7], at[7] - at[0]) == (20, [207.5, 205.5], 207.5, 7)


def bomb_of_blank_lines(path):
    path.write_bytes(gzip.compress(b"x,y\n1,2\n" + b"\n" * 2**26, 1) * 4)


def bomb_of_one_cell(path):
    book = openpyxl.Workbook()
    book.active.append(["x", "y"])
    book.save(path)
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings2.xml", "a" * 2**26)


def bomb_of_equal_rows(path):
    zeros = np.zeros(5_000_000, np.int8)
    pyarrow.parquet.write_table(pyarrow.table({"x": zeros, "y": zeros}), path)


@pytest.mark.parametrize("write", [bomb_of_blank_lines, bomb_of_one_cell, bomb_of_equal_rows])
def test_input_that_expands_without_bound_is_refused_quickly(tmp_path, write):
    write(tmp_path / "log")
    began = time.process_time()
    with pytest.raises(UserError, match="times its size"):
        load(tmp_path / "log", "y")
    assert time.process_time() - began < 15
