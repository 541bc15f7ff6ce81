"""A time or a reading is read as it was meant, or refused with the key that settles it."""

import io
from datetime import UTC, datetime

import pytest

from driftbus_agent.formats import Columns, ReadOptions, read_table
from driftbus_agent.formats.messages import Message, points_in
from driftbus_agent.formats.numbers import AmbiguousError, UnreadableError
from driftbus_lab.logs import Request, load_logs
from driftbus_shared.errors import UserError
from tests.device import test_gateways as gateways
from tests.kinds.inputs import replay, stamped, write, write_rows
from tests.reading.test_times import read

HOURS = [1773360000 + 3600 * n for n in range(72)]
COLUMNS = Columns(("power",), time="time")


def utc(*parts):
    return datetime(*parts, tzinfo=UTC).timestamp()


def load(path, time=None, **options):
    return load_logs(Request((path,), "power", time=time, options=ReadOptions(**options)))


def times(logs):
    (stream,) = logs.streams.values()
    return stream.time.tolist()


def agent(path, live=False, **options):
    source = io.BytesIO(path.read_bytes()) if live else path
    rows = read_table(source, ReadOptions(**options), COLUMNS)
    return [row.problem or row.values["time"] for row in rows]


@pytest.mark.parametrize(
    ("form", "order"),
    [
        ("%y/%m/%d %H:%M", "ymd"),
        ("%y-%m-%d %H:%M", "ymd"),
        ("%y.%m.%d %H:%M", "ymd"),
        ("%y-%b-%d %H:%M", "ymd"),
        ("%d/%m/%y %H:%M", "dmy"),
        ("%d.%m.%y %H:%M", "dmy"),
        ("%d-%b-%y %I:%M %p", "dmy"),
    ],
)
def test_replay_settles_a_short_year_and_the_agent_asks(tmp_path, form, order):
    path = write_rows(tmp_path / "log.csv", stamped(form))
    logs = load(path)
    assert (times(logs), logs.data.reading.date_order) == (HOURS, order)
    with pytest.raises(UserError, match=r"input\.date_order"):
        agent(path)
    assert all("input.date_order" in problem for problem in agent(path, live=True))
    assert agent(path, live=True, date_order=order) == HOURS


def test_a_short_year_raises_no_finding(tmp_path):
    run = replay(write("time_yymmdd", tmp_path), "--target", "power")
    assert "from 2026-03-13 00:00:00 UTC to 2026-03-15 23:00:00 UTC" in run.output
    assert "input_stopped" not in str(run.events)
    assert run.spec["data"]["reading"]["date_order"] == "ymd"


@pytest.mark.parametrize(
    "cells",
    [
        ["26/03/13 10:00", "26/03/13 11:00"],
        ["01/01/20", "01/01/21", "01/01/22"],
        ["01/02/2026 23:00", "01/03/2026 00:00"],
    ],
)
def test_replay_settles_no_order_that_the_file_leaves_open(tmp_path, cells):
    rows = ({"time": cell, "x": n, "power": n + 0.5} for n, cell in enumerate(cells))
    with pytest.raises(UserError, match="--date-order"):
        load(write_rows(tmp_path / "log.csv", rows), "time")


@pytest.mark.parametrize(
    "form", ["%Y%m%d%H", "%y%m%d%H", "%y%m%d%H%M", "%y%m%d%H%M%S", "%d%m%Y%H%M", "%m%d%Y%H%M%S"]
)
def test_digits_that_may_be_a_count_need_their_format(tmp_path, form):
    path = write_rows(tmp_path / "log.csv", stamped(form))
    for name in ("time", None):
        with pytest.raises(UserError, match="--time-format"):
            load(path, name)
        assert times(load(path, name, time_format=form)) == HOURS
    assert all("input.time_format" in problem for problem in agent(path, live=True))


def test_replay_exits_on_an_hour_in_digits(tmp_path):
    run = replay(write("time_yyyymmddhh", tmp_path), "--target", "power", exit_code=2)
    assert '--time-format "%Y%m%d%H"' in run.output


@pytest.mark.parametrize("form", ["%Y%m%d%H%M", "%Y%m%d%H%M%S"])
def test_a_whole_date_in_digits_is_the_time_and_no_feature(tmp_path, form):
    logs = load(write_rows(tmp_path / "log.csv", stamped(form)))
    assert times(logs) == HOURS
    assert "time" not in logs.data.features


def test_digits_beside_the_time_are_pointed_out_and_an_odometer_is_not(tmp_path):
    rows = (x | {"km": 135548, "at": 2026031300 + n % 24} for n, x in enumerate(stamped("%F %R")))
    notes = [note for note in load(write_rows(tmp_path / "log.csv", rows)).notes if "looks" in note]
    assert [note.split()[0] for note in notes] == ["'at'"]


def test_a_damaged_cell_does_not_make_dates_a_count(tmp_path):
    rows = list(stamped("%Y%m%d%H"))
    rows[0]["time"] = "2026"
    with pytest.raises(UserError, match=r"input\.time_format"):
        agent(write_rows(tmp_path / "log.csv", rows))


def test_other_rows_show_that_digits_are_unix_time(tmp_path):
    seconds = [1703130000 + n for n in range(200)]
    rows = ({"time": at, "x": at % 7, "power": at % 100 + 0.5} for at in seconds)
    path = write_rows(tmp_path / "log.csv", rows)
    logs = load(path, "time")
    assert times(logs) == agent(path) == seconds
    assert logs.data.reading.time_format == "s"
    assert read(seconds[0], title="time [s]") == seconds[:1]
    assert gateways.read(f"m speed=50,rpm=1800,fuel=4 {seconds[0]}")[0][1] == seconds[0]


@pytest.mark.parametrize("options", [{}, {"time_format": "%d/%m/%Y %H:%M"}])
def test_a_log_that_ends_each_day_with_hour_24(tmp_path, options):
    path = write("time_2400", tmp_path)
    assert times(load(path, **options)) == agent(path, **options) == HOURS


@pytest.mark.parametrize(
    ("cell", "form"),
    [
        ("2024-12-24T24:00:00Z", None),
        ("24.12.2024 24:00", None),
        ("202412242400", None),
        ("2024122424", "%Y%m%d%H"),
        ("24/12/24 24-00-00", "%y/%m/%d %H-%M-%S"),
    ],
)
def test_hour_24_is_the_next_midnight(cell, form):
    assert read(cell, time_format=form) == [utc(2024, 12, 25)]


@pytest.mark.parametrize(
    "clock", [" 10-30-15", "T10-30-00", " 10-05", "_10-30-15", " 10.30.15", " 24:30", " -0500"]
)
def test_another_spelling_of_the_clock_needs_its_format(clock):
    with pytest.raises(UnreadableError, match=r"input\.time_format"):
        read(f"2026-01-15{clock}")


@pytest.mark.parametrize(
    ("cell", "options", "hour"),
    [
        ("2026-01-15 10:30 CET+1", {"timezone": "Europe/Berlin"}, 9),
        ("2026-01-15 10:30 CET+1", {"timezone": "+01:00"}, 9),
        ("2026-01-15 10:30 PST", {"timezone": "Asia/Manila"}, 2),
        ("2026-01-15 10:30 PST", {"timezone": "America/Los_Angeles"}, 18),
        ("2026-01-15 10:30 SGT", {"timezone": "Asia/Singapore"}, 2),
        ("26-Jan-15 10:30", {"date_order": "ymd"}, 10),
    ],
)
def test_the_named_key_settles_it(cell, options, hour):
    with pytest.raises(AmbiguousError, match=f"input.{next(iter(options))}"):
        read(cell)
    assert read(cell, **options) == [utc(2026, 1, 15, hour, 30)]


@pytest.mark.parametrize("name", ["EST", "IST"])
def test_an_abbreviation_must_fit_the_zone(name):
    with pytest.raises(AmbiguousError, match="does not fit the zone Australia/Sydney"):
        read(f"2026-01-15 10:30 {name}", timezone="Australia/Sydney")


def test_an_abbreviation_tells_the_two_passes_of_an_hour_apart():
    cells = "2026-10-25 02:30 CET", "2026-10-25 02:30 CEST", "2026-10-25 02:30 UTC"
    for form in (None, "%Y-%m-%d %H:%M %Z"):
        found = read(*cells, timezone="Europe/Berlin", time_format=form)
        assert found == [utc(2026, 10, 25, hour, 30) for hour in (1, 0, 2)]


def test_a_clock_in_digits_goes_on_past_midnight():
    with pytest.raises(AmbiguousError, match=r"input\.time_format"):
        read("235959")
    assert read("235959", "000001", time_format="%H%M%S") == [86399, 86401]


def test_a_gateways_own_time_follows_the_date_order():
    metric = gateways.metric("m", "01/02/2026 10:00 UTC", **gateways.WHOLE)
    assert "input.date_order" in gateways.read(metric)[0]
    assert gateways.read(metric, date_order="mdy") == [(gateways.WHOLE, utc(2026, 1, 2, 10))]


PACK = [
    {"bn": "urn:dev:ow:10e2", "bt": gateways.T, "bu": "%RH", "v": 20},
    {"u": "lon", "v": 24.3},
    {"u": "lat", "v": 60.1},
    {"t": 60, "v": 21},
    {"u": "lon", "t": 60, "v": 24.4},
    {"u": "lat", "t": 60, "v": 60.2},
    {"u": "%EL", "t": 90, "v": 98},
]


def test_each_unit_of_a_senml_name_is_a_series():
    columns = {"speed": "10e2.%RH", "rpm": "urn:dev:ow:10e2.lon", "fuel": "10e2.lat"}
    assert gateways.read(PACK, columns=columns) == [
        ({"speed": 20, "rpm": 24.3, "fuel": 60.1}, gateways.T),
        ({"speed": 21, "rpm": 24.4, "fuel": 60.2}, gateways.T + 60),
    ]


def test_a_senml_name_alone_never_mixes_units():
    problems = gateways.read(PACK, columns={"speed": "10e2"})
    assert len(problems) == len(PACK)
    assert all("[input.columns], as in 'urn:dev:ow:10e2." in problem for problem in problems)
    problem, (values, _) = gateways.read(*([{"n": "speed", "u": u, "v": 5}] for u in ("m/s", "m")))
    assert ("several units" in problem, values) == (True, {"speed": 5})


@pytest.mark.parametrize(
    ("line", "key", "value"),
    [
        ('m s="a\nm x=2\n# b"', "s", "a\nm x=2\n# b"),
        (r'm s="a\\"', "s", "a\\"),
        (r'm s="a\nb\t\\n\"\x"', "s", 'a\nb\t\\n"\\x'),
        ('m s="a\\\nb"', "s", "a\\\nb"),
        (r"m,t=a\\,b f=1", "t", r"a\,b"),
        (r"m,t=a\\b f=1", "t", r"a\\b"),
        (r"m a\\=b=1", r"a\=b", 1),
        (r"m\\ n f=1", r"m\ n.f", 1),
        (r"m\=n f=1", r"m\=n.f", 1),
        ('m,t="a f=1', "t", '"a'),
    ],
)
def test_line_protocol_escapes(line, key, value):
    point, last = points_in(Message(f'# "\n {line} 5 \r\n\nz f=7'.encode()), "auto")
    assert (point.cells[key], point.time, last.cells["z.f"]) == (value, "5", 7)


def test_an_open_string_costs_only_its_line():
    problem, point = points_in(Message(b'm s="a\nm s="b"'), "auto")
    assert ("is not line protocol" in problem, point.cells["s"]) == (True, "b")
