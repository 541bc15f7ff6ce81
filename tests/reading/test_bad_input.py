"""What cannot be read is named, and nothing is misread in silence."""

import gzip
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from driftbus_agent.formats import Columns, ReadOptions, read_table
from driftbus_agent.formats.options import MAX_COLUMNS, MAX_LINE
from driftbus_shared.errors import UserError

COLUMNS = Columns(("speed", "fuel"))


@pytest.fixture
def read(tmp_path):
    def read(data, columns=COLUMNS, **options):
        path = tmp_path / "log.csv"
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        return list(read_table(path, ReadOptions(**options), columns))

    return read


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("b;1", ": expected 3 cells, found 2"),
        ("b;1;2;3", ": expected 3 cells, found 4"),
        ("Total;9;9", ": a row of totals"),
        pytest.param("b;" + "1" * 3 * MAX_LINE, ": the line is longer", id="long"),
    ],
)
def test_a_bad_row_is_named_and_costs_no_other(read, line, problem):
    first, bad, last = read(f"id;speed;fuel\na;1;2g/s\n{line}\nc;3;4g/s\n")
    assert f"log.csv, line 3{problem}" in bad.problem
    assert (first.values, bad.values) == ({"speed": 1, "fuel": 2}, {})
    assert (last.line, last.values) == (4, {"speed": 3, "fuel": 4})


@pytest.mark.parametrize("cell", ["fast", "12k", "0x1F", "1_000", "1.2.3", "12 34", "00:03:02"])
def test_a_bad_cell_is_named_and_costs_no_other(read, cell):
    _, bad, other_unit = read(f"id;speed;fuel\na;1;2g/s\nb;{cell};2\nc;3;4kg/h\n")
    assert f"{cell!r} is not a number" in bad.lost["speed"]
    assert "'4kg/h' is not in 'g/s'" in other_unit.lost["fuel"]
    assert bad.values == {"speed": None, "fuel": 2}
    assert other_unit.values == {"speed": 3, "fuel": None}


@pytest.mark.parametrize(
    "line", ['{"speed": 1', "[1]", '{"speed": [1]}', '{"other": 1}', '{"a":' * 5000]
)
def test_a_bad_json_line_costs_no_other(read, line):
    rows = read(f'{{"speed": 1, "fuel": 2}}\n{line}\n{{"speed": 1e999, "fuel": NaN}}\n')
    assert "line 2" in rows[1].problem
    assert rows[2].values == {"speed": float("inf"), "fuel": None}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("Title\ntime,sped,fuel\n1,2,3\n", "no column 'speed'. Did you mean 'sped'"),
        ("speed (km/h);fuel\n1;2\n", r"Did you mean 'speed \(km/h\)'"),
        ('{"sped": 1, "fuel": 2}\n', "Did you mean 'sped'"),
        ("1,2\n3,4\n", "no header that names 'speed'.*by number"),
        ("speed,fuel,speed\n1,2,3\n", "columns 1 and 3 are both named 'speed'"),
        ("\n \n", "is empty"),
        ('[\n{"speed": 1}\n]', "one JSON document"),
        (b"PK\x03\x04....", "zip archive or a workbook"),
        (b"\x7fELF\x02\x01\x00\x00\n", "not a text file"),
        (gzip.compress(b"speed,fuel\n1,2\n", mtime=0)[:-6], "cut short"),
        (b"\x1f\x8b" + b"?" * 40, "damaged gzip"),
        pytest.param("a," * MAX_COLUMNS + "speed,fuel\n", "limit is 10,000", id="wide"),
        pytest.param("a" * (MAX_LINE + 1), "longer than the limit", id="long"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(read, data, message):
    with pytest.raises(UserError, match=message):
        read(data)


def test_json_lines_may_start_in_the_middle_of_an_object(read):
    torn, whole = read('ed": 1, "fuel": 2}\n{"speed": 3, "fuel": 4}\n')
    assert "line 1: not valid JSON" in torn.problem
    assert whole.values == {"speed": 3, "fuel": 4}


def test_total_is_a_word_like_another_in_a_full_row(read):
    rows = read("loss,x,y\ntotal,1,a\nTotal,1,\n", Columns(("x",), ("loss", "y")))
    assert [bool(row.problem) for row in rows] == [False, True]


def test_an_ambiguous_number_names_the_option_that_settles_it(read):
    text = "speed;fuel\n1,234;5\n"
    with pytest.raises(UserError, match=r"line 2, column 'speed': '1,234' may .*--decimal"):
        read(text)
    assert read(text, decimal=",")[0].values["speed"] == 1.234
    assert read(text, decimal=".")[0].values["speed"] == 1234


def test_other_cells_settle_an_ambiguous_number(read):
    assert read("speed;fuel\n1,234;5\n1;2,5\n")[0].values["speed"] == 1.234
    assert read("speed;fuel\n1,234;5\n1;2.5\n")[0].values["speed"] == 1234
    assert read("speed;fuel\n1.234;5\n0.5;2,5\n")[0].values["speed"] == 1.234  # its column first
    assert read("speed;fuel\n1.234;5\n")[0].values["speed"] == 1.234


def test_a_guess_that_proves_wrong_is_an_error(read):
    with pytest.raises(UserError, match=r"'1\.234' may .* '2,5' now suggests"):
        read("speed;fuel\n" + "1.234;5\n" * 2000 + "2,5;5\n")


def test_a_header_of_numbers_is_ambiguous(read):
    text, columns = "0,1,2\n7,8,9\n", Columns(("1",))
    with pytest.raises(UserError, match="--header or --no-header"):
        read(text, columns)
    assert [row.values["1"] for row in read(text, columns, header=True)] == [8]
    assert [row.values["1"] for row in read(text, columns, header=False)] == [0, 7]


PIECES = [*(c.encode() for c in ',;\t"\n\r\0 .-e1{}:(°'), b"234", b"speed", b"fuel", b"\xff"]


@settings(max_examples=300, deadline=None, database=None, derandomize=True)
@given(
    st.sampled_from([b"", b"speed,fuel\n", b'{"speed":1}\n', b"\xff\xfe"]),
    st.lists(st.sampled_from(PIECES), max_size=30),
    st.sampled_from([COLUMNS, Columns(("1", "2"))]),
)
def test_any_bytes_give_rows_or_a_user_error(start, pieces, columns):
    try:
        rows = list(read_table(io.BytesIO(start + b"".join(pieces)), ReadOptions(), columns))
    except UserError:
        return
    assert all(bool(row.problem) != bool(row.values) for row in rows)
