"""A time is read as the moment that it names, or the message names the option that settles it."""

import io
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from driftbus_agent.formats import Columns, ReadOptions, read_table
from driftbus_agent.formats.numbers import AmbiguousError, UnreadableError
from driftbus_agent.formats.times import TimeColumn
from driftbus_shared.errors import UserError

MOMENT = datetime(2026, 3, 14, 15, 9, 26, tzinfo=UTC).timestamp()


def read(*cells, title="time", **options):
    column = TimeColumn(ReadOptions(**options), title)
    return [column.read(cell) for cell in cells]


@pytest.mark.parametrize(
    "cell",
    [
        "2026-03-14T15:09:26Z",
        "2026-03-14 15:09:26",
        "2026-03-14T16:09:26.000000000+01:00",
        "2026-03-14 15:09:26,000",
        "2026-03-14T10:09:26-0500",
        "2026/3/14 15:09:26 UTC",
        "20260314T150926Z",
        "20260314150926",
        "14.03.2026 15:09:26",
        "14.3.2026, 15:09:26",
        "Sat Mar 14 16:09:26 CET 2026",
        "14/Mar/2026:15:09:26 +0000",
        "2026-03-14 16:09:26 +0100 CET",
        "14th of March 2026 at 3:09:26 p.m.",
        "2026-3-14 15:9:26",
        "2026-Mar-14 15h09m26s",
        "20260314 150926",
        "03/14/26 15:09:26",
        "15:09:26 14/03/2026",
        "3/14/2026 3:09:26 PM",
        "14-03-2026 16:09:26 CET",
        "14-Mar-2026 15:09:26",
        "March 14, 2026 8:09:26 am PDT",
        "Sat, 14 Mar 2026 15:09:26 GMT",
        "Sat Mar 14 2026 16:09:26 GMT+0100 (Central European Standard Time)",
        "1773500966",
        "1773500966,0",
        "1.773500966E+12",
        1773500966000,
        1773500966000000.0,
        1773500966000000000,
        datetime(2026, 3, 14, 15, 9, 26),
    ],
)
def test_every_spelling_is_the_same_moment(cell):
    assert read(cell) == [MOMENT]


@pytest.mark.parametrize(
    ("cell", "options", "option"),
    [
        ("03/04/2026 10:00", {"date_order": "mdy"}, "--date-order"),
        ("04.3.26, 10:00", {"date_order": "dmy"}, "--date-order"),
        ("04-Mar-26 10:00", {"date_order": "dmy"}, "--date-order"),
        ("26-03-04 10:00", {"date_order": "ymd"}, "--date-order"),
        ("2026-03-04 15:30 IST", {"timezone": "Asia/Kolkata"}, "--timezone"),
        ("46085.416666667", {"time_format": "excel"}, "--time-format"),
    ],
)
def test_what_is_ambiguous_names_its_option(cell, options, option):
    with pytest.raises(AmbiguousError, match=option):
        read(cell)
    assert read(cell, **options) == [datetime(2026, 3, 4, 10, tzinfo=UTC).timestamp()]


def test_times_with_and_without_a_zone_need_the_zone():
    cells = "2026-03-14T15:09:26Z", "2026-03-14T16:09:26"
    with pytest.raises(AmbiguousError, match=r"input\.timezone"):
        read(*cells)
    assert read(*cells, timezone="+01:00") == [MOMENT, MOMENT]


@pytest.mark.parametrize("cell", ["soon", "March", "14 March", "2026-13-01", "1e99", True, [1]])
def test_what_is_no_time_is_not_made_one(cell):
    with pytest.raises(UnreadableError, match=r"is not a (time|date)"):
        read(cell)


def test_a_column_keeps_its_order_of_day_and_month():
    with pytest.raises(UnreadableError, match="not a date in the order dmy"):
        read("14/03/2026", "03/15/2026")


def test_a_file_is_searched_ahead_for_the_order(tmp_path):
    path, columns = tmp_path / "log", Columns(("x",), time="t")
    path.write_text("t,x\n03/04/2026,1\n13/04/2026,2\n,3\n")
    first, _, blank = (row.values["t"] for row in read_table(path, ReadOptions(), columns))
    assert (datetime.fromtimestamp(first, UTC).date(), blank) == (date(2026, 4, 3), None)
    path.write_text("t,x\n03/04/2026,1\n")
    with pytest.raises(UserError, match=r"line 2, column 't'.*--date-order"):
        list(read_table(path, ReadOptions(), columns))
    (row,) = read_table(io.BytesIO(path.read_bytes()), ReadOptions(), columns)
    assert "input.date_order" in row.problem


@pytest.mark.parametrize("minutes", [1, 30, 60])
@pytest.mark.parametrize("day", [(3, 28), (10, 24)])
def test_local_times_run_evenly_through_a_change_of_summer_time(day, minutes):
    start = datetime(2026, *day, 22, tzinfo=UTC)
    moments = [start + timedelta(minutes=m) for m in range(0, 360, minutes)]
    cells = [f"{m.astimezone(ZoneInfo('Europe/Berlin')):%d.%m.%Y %H:%M}" for m in moments]
    assert read(*cells, timezone="Europe/Berlin") == [m.timestamp() for m in moments]


def test_a_title_gives_the_unit_or_the_offset():
    assert read("1500", title="uptime_ms") == read("1.5", title="Time [s]") == [1.5]
    assert read("1500", title="timestamps") == [1500]
    assert read("40000.5", title="SECONDS") == [40000.5]
    assert read("2026-03-14 16:09:26", title="Date Time, GMT+01:00") == [MOMENT]


def test_a_time_of_day_goes_on_past_midnight():
    assert read("23:59:59.5", "12:00:01 AM", "00:00:00") == [86399.5, 86401, 86400]


def test_a_pattern_reads_any_other_form():
    assert read("2026 073 15h09m26", time_format="%Y %j %Hh%Mm%S") == [MOMENT]


def test_a_month_is_its_first_day():
    assert read("2026-03", "03/2026", "March 2026") == read("2026-03-01") * 3
