"""What the lab makes of a user's files."""

import numpy as np
import openpyxl
import pytest

from driftbus_lab.logs import Request, load_logs
from driftbus_lab.logs.devices import legal_name
from driftbus_shared.errors import UserError


@pytest.fixture
def load(tmp_path):
    def load(files, target="y", **request):
        files = {"log.csv": files} if isinstance(files, str) else files
        for name, text in files.items():
            (tmp_path / name).write_text(text, encoding="utf-8")
        return load_logs(Request(tuple(tmp_path / name for name in files), target, **request))

    return load


def labelled(labels):
    return "x,y\n" + "".join(f"{i % 7},{label}\n" for i, label in enumerate(labels))


@pytest.mark.parametrize(
    ("labels", "task", "classes"),
    [
        ([1, 0] * 10, "binary", ("0", "1")),
        (["yes", "no", "no", "No ", "", "yes", "n/a"], "binary", ("no", "yes")),
        ([1, 0, "1.0", 1] * 10 + ["oops"], "binary", ("0", "1")),
        ([10, 2, 3] * 10, "multiclass", ("2", "3", "10")),
        (["idle", "None", "worn"], "multiclass", ("idle", "None", "worn")),
        ([0.5, 1, 2] * 10, "regression", ()),
        (list(range(30)) * 3, "regression", ()),
        (range(1000), "regression", ()),
        (["1g/s", "2g/s", "3g/s"] * 10, "regression", ()),
    ],
)
def test_the_task_is_inferred(load, labels, task, classes):
    data = load(labelled(labels)).data
    assert (data.task, data.classes) == (task, classes)


def test_a_label_outside_the_classes_is_counted_and_not_learned(load):
    logs = load(labelled("abcab"), classes=("b", "a"))
    np.testing.assert_equal(logs.streams["log"].y, [1, 0, np.nan, 1, 0])
    assert logs.counts.unknown_labels == 1


def test_a_row_of_units_brings_no_class(load):
    logs = load("x,y\nkm/h,state\n1,a\n2,b\n")
    assert (logs.data.classes, logs.rows, logs.rejected) == (("a", "b"), 2, 0)


def test_default_features_are_the_numbers_that_all_files_have(load):
    logs = load(
        {
            "a.csv": ",x,gear,only,empty,y\n0,1,D,5,,0.5\n1,2,N,6,,1.5\n",
            "b.tsv": "Y\tempty\tgear\tX\n2.5\t\tD\t3\n",
        }
    )
    assert (logs.data.features, logs.left_out) == (("x",), ["gear", "empty", "only"])
    assert logs.streams["b"].x.tolist() == [[3]]


def test_a_named_feature_may_hold_words(load):
    logs = load("x,gear,y\n1,D,0\n,N,1\n3,d,\n", features=("gear", "x"))
    assert logs.data.categories == {"gear": ("D", "N")}
    np.testing.assert_equal(logs.streams["log"].x, [[0, 1], [1, np.nan], [0, 3]])
    assert (logs.counts.missing, logs.counts.unlabelled) == (1, 1)


def test_devices_come_from_a_column_across_files(load):
    files = {"a.csv": "id,x,y\n7,1,0\nVan 2/é,2,1\n,3,1\n", "b.csv": "id,x,y\n7,4,1\n"}
    logs = load(files, device_column="id")
    assert {name: s.x.tolist() for name, s in logs.streams.items()} == {
        "7": [[1], [4]],
        "Van-2-e": [[2]],
    }
    assert "a.csv, line 4, column 'id'" in logs.problems[0]


def test_names_in_other_scripts_stay_apart():
    assert len({legal_name(text) for text in ("货车1", "客车1", "#", "+", "a" * 70, "a" * 71)}) == 6


@pytest.mark.parametrize(
    ("files", "request_", "message"),
    [
        ({"a b.csv": labelled("ab"), "a+b.csv": labelled("ab")}, {}, "both be the device 'a-b'"),
        ("d,x,y\na b,1,0\na/b,2,1\n", {"device_column": "d"}, "both be the device 'a-b'"),
        (labelled(f"w{i}" for i in range(999)), {}, "line 258.*more than 256 classes"),
        (labelled("abc"), {"task": "binary"}, "--classes"),
        (labelled("abc"), {"task": "regression"}, "holds words"),
        (labelled("aaa"), {}, "only the value 'a'"),
        (labelled("ab"), {"classes": ("c", "d")}, "no usable label among"),
        (labelled(["", ""]), {}, "'y' has no value"),
        (labelled("ab"), {"features": ("x", "Y")}, "named twice"),
        (labelled("ab"), {"features": ("x", "2")}, "the same column"),
        ("note,y\na,1\nb,0\n", {}, "no column of numbers"),
        ({"a.csv": labelled("ab"), "b.csv": "x,y\n1,a,3,4\n"}, {}, "b.csv has no row"),
        ({"a.csv": "", "b.csv": "x,y\n"}, {}, "no file has any rows: .*a.csv', .*b.csv'"),
    ],
)
def test_what_cannot_be_replayed_is_explained(load, files, request_, message):
    with pytest.raises(UserError, match=message):
        load(files, **request_)


def test_a_workbook_reads_like_a_csv_file(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "van.XLSX"
    book.active.append(["Notes"])
    sheet = book.create_sheet("Data")
    for row in (["Title"], [], ["X ", "y", "z"], [1.234, True, 1], [], ["2,5", False], ["?!", 1]):
        sheet.append(row)
    book.save(path)
    logs = load_logs(Request((path,), "y", ("x",)))
    assert logs.data.classes == ("false", "true")
    assert logs.streams["van"].x.tolist() == [[1.234], [2.5]]
    assert "sheet 'Data', line 7, column 'x'" in logs.problems[0]

    book.copy_worksheet(sheet)
    book.save(path)
    with pytest.raises(UserError, match="--sheet"):
        load_logs(Request((path,), "y"))
    assert load_logs(Request((path,), "y", sheet="data copy")).rows == 2


def export(rows, start=1772438400, numbered=False):
    """Of one device. A row's reading is its place in time, unless it is a pair of the two."""
    pairs = (row if isinstance(row, tuple) else (row, row + 0.5) for row in rows)
    lines = (f"{f'{n},' * numbered}{start + at},p,{x}\n" for n, (at, x) in enumerate(pairs))
    return "n," * numbered + "time,unit,x\n" + "".join(lines)


@pytest.mark.parametrize(
    ("a", "b", "times", "dropped"),
    [
        (range(40, 100), range(70), range(100), 30),
        (range(0, 100, 2), range(1, 100, 2), range(100), 0),
        (range(50), range(50), range(50), 50),
        ([0, 1, 1, 2], [(2, 9.5), 3], [0, 1, 1, 2, 2, 3], 0),
        ([0, 1, 5, 6, 2, 3, 7], [7, 8], [0, 1, 5, 6, 2, 3, 7, 8], 1),
        ([0, 1, 10**8, 3, 4], [5, 6], [0, 1, 10**8, 3, 4, 5, 6], 0),
    ],
)
def test_overlapping_exports_are_merged_and_each_keeps_its_order(load, a, b, times, dropped):
    logs = load({"a.csv": export(a), "b.csv": export(b)}, "", device_column="unit")
    assert (logs.streams["p"].time - 1772438400).tolist() == list(times)
    counted = [note.split()[-1] for note in logs.notes if note.startswith("Dropped")]
    assert counted == [str(dropped)] * bool(dropped)


def test_exports_that_each_number_their_rows_are_merged_too(load):
    files = {f"{at}.csv": export(range(at, at + 70), numbered=True) for at in (0, 30)}
    logs = load(files, "", device_column="unit")
    assert (logs.data.features, logs.rows) == (("x",), 100)


def test_trips_that_each_count_from_their_start_are_not_merged(load):
    files = dict.fromkeys(("a.csv", "b.csv"), export(range(3), start=0))
    logs = load(files, "", device_column="unit", time="time")
    assert logs.streams["p"].time.tolist() == [0, 1, 2] * 2


@pytest.mark.parametrize("text", ["", "\n \n", "time,unit,x", "Pump\ntime,unit,x\ns,-,bar\n"])
@pytest.mark.parametrize("flags", [{}, {"device_column": "unit"}, {"time": "time"}])
def test_a_file_without_rows_is_skipped_and_named(load, text, flags):
    logs = load({"idle.csv": text, "p.csv": export(range(9))}, "", **flags)
    assert (list(logs.streams), logs.rows, logs.data.time) == (["p"], 9, "time")
    assert logs.notes[0].startswith("Skipped") and logs.notes[0].endswith("idle.csv'")


def test_an_empty_sheet_does_not_make_a_workbook_empty(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "van.xlsx"
    sheet = book.create_sheet("Data")
    for row in (["a", "b"], [1, 2]):
        sheet.append(row)
    book.save(path)
    with pytest.raises(UserError, match="no column 'fuel'"):
        load_logs(Request((path,), "fuel"))


def test_times_that_repeat_point_to_a_column_of_devices(load):
    def hints(text, **flags):
        return [note for note in load(text, "", **flags).notes if "--device-column" in note]

    mixed = export(at for at in range(20) for _ in "ab")
    assert [hint.split()[-1] for hint in hints(mixed)] == ["unit"]
    assert not hints(mixed, device_column="unit") and not hints(export([0, *range(20)]))


@pytest.mark.parametrize(("gain", "devices", "told"), [(1000, 4, 1), (1.5, 4, 0), (1000, 3, 0)])
def test_a_device_whose_readings_lie_far_from_all_others_is_named(load, gain, devices, told):
    def log(seed, gain):
        rows = np.random.default_rng(seed).uniform(20, 40, (100, 2)) * [1, gain]
        return "speed,power\n" + "".join(f"{a},{b}\n" for a, b in rows)

    files = {f"p{n}.csv": log(n, gain if n == 2 else 1) for n in range(devices)}
    remarks = [line for line in load(files, "").notes if "on the others" in line]
    assert len(remarks) == told
    assert all(line.startswith("'power' reads") and " on p2," in line for line in remarks)
