"""A column that only numbers the rows, or counts their time, is no default feature."""

import numpy as np
import pytest

from driftbus_lab.logs import Request, load_logs
from driftbus_shared.errors import UserError

ROWS = np.arange(120)
UNEVEN = np.cumsum(np.random.default_rng(0).integers(1, 9, len(ROWS)))


def logs_of(tmp_path, columns, **flags):
    rows = zip(*([name, *values] for name, values in columns.items()), strict=True)
    (path := tmp_path / "a.csv").write_text("".join(",".join(map(str, r)) + "\n" for r in rows))
    return load_logs(Request((path,), **flags))


@pytest.mark.parametrize(
    ("name", "values", "left_out"),
    [
        ("n", ROWS, True),
        ("n", np.delete(np.arange(7000, 7122), [30, 70]), True),
        ("n", ROWS[::-1], True),
        ("reading_id", UNEVEN, True),
        ("seq", ROWS % 64, True),
        ("pulses", UNEVEN, False),
        ("hour", ROWS % 24, False),
        ("level", ROWS + 0.5, False),
        ("uv_index", ROWS // 10, False),
    ],
)
def test_only_what_counts_the_rows_is_left_out(tmp_path, name, values, left_out):
    logs = logs_of(tmp_path, {name: values, "x": np.sin(ROWS)})
    assert logs.data.features == (name, "x")[left_out:]
    assert logs.streams["a"].x[:, -1] == pytest.approx(np.sin(ROWS))
    assert (f"row numbers or ids: {name!r}" in "\n".join(logs.describe())) == left_out


def test_a_count_that_runs_through_all_devices_is_left_out(tmp_path):
    columns = {"n": ROWS, "unit": UNEVEN % 3, "x": np.sin(ROWS)}
    assert logs_of(tmp_path, columns, device_column="unit").data.features == ("x",)


def test_a_flag_that_names_it_keeps_it(tmp_path):
    columns = {"n": ROWS, "x": np.sin(ROWS)}
    for flags in ({"features": ("n", "x")}, {"kinds": {"N": None}}):
        assert logs_of(tmp_path, columns, **flags).data.features == ("n", "x")


def test_with_no_other_feature_the_error_says_why(tmp_path):
    with pytest.raises(UserError, match=r"count the rows: 'n'\. Name the features"):
        logs_of(tmp_path, {"n": ROWS, "y": np.sin(ROWS)}, target="y")


@pytest.mark.parametrize(
    ("name", "form"),
    [("timestamp", "{}"), ("ts", "{}000"), ("unixTime", "{}.0"), ("t", "{:.18e}")],
)
def test_unix_times_are_the_time_and_set_the_order(tmp_path, name, form):
    seconds = 1772438400 + 10 * ROWS
    logs = logs_of(tmp_path, {name: map(form.format, seconds[::-1]), "x": np.sin(ROWS[::-1])})
    assert (logs.data.time, logs.data.features) == (name, ("x",))
    assert logs.streams["a"].time.tolist() == seconds.tolist()
    assert logs.streams["a"].x[:, 0] == pytest.approx(np.sin(ROWS))


@pytest.mark.parametrize(
    ("name", "values", "left_out"),
    [
        ("Time [s]", UNEVEN / 4, True),
        ("time_s", ROWS, True),
        ("uptime", 1_500_000_000 + UNEVEN, True),
        ("TIME", [f"1.5133{n // 60}E+12" for n in ROWS], True),
        ("cycle time", 30 + UNEVEN % 7, False),
        ("cycle time", 30 + ROWS // 60, False),
        ("total run time", UNEVEN, False),
        ("T", 20 + UNEVEN / 10, False),
        ("odometer", 1_500_000_000 + UNEVEN, False),
        ("lifetime_wh", 1_500_000_000 + UNEVEN, False),
    ],
)
def test_another_clock_is_neither_the_time_nor_a_feature(tmp_path, name, values, left_out):
    logs = logs_of(tmp_path, {name: values, "x": np.sin(ROWS)})
    assert (logs.data.time, logs.data.features) == (None, (name, "x")[left_out:])
    assert any(repr(name) in line and "--time" in line for line in logs.describe()) == left_out


@pytest.mark.parametrize("name", ["uptime", "run time"])
def test_a_flag_that_names_a_clock_keeps_it(tmp_path, name):
    columns = {name: 1_500_000_000 + UNEVEN, "x": np.sin(ROWS)}
    for flags in ({"features": (name, "x")}, {"kinds": {name: "counter"}}):
        assert logs_of(tmp_path, columns, **flags).data.features == (name, "x")
