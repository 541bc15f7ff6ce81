"""A column that only numbers the rows is no default feature."""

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
