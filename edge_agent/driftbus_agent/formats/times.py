"""Times as loggers write them, as seconds since 1970. dateutil parses the spelling.

What is left to do here takes a whole column: the order of day and month, the unit of a number, the
hour that comes twice when summer time ends, and a time of day that passes midnight.
"""

import logging
import math
import re
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo

from driftbus_agent.formats.names import shown
from driftbus_agent.formats.numbers import AmbiguousError, UnreadableError, is_blank
from driftbus_agent.formats.options import option_hint
from driftbus_shared.reading import TIME_UNITS, ValueFormat, zone_named

log = logging.getLogger(__name__)

DAY = 86_400.0
_LATEST = 1e10
"""In the year 2286. A larger count is in a finer unit."""
_EXCEL_EPOCH = datetime(1899, 12, 30)
_EXCEL_DAYS = (36_526, 54_789)
"""The years 2000 to 2049."""
_NO_DATE = datetime(4, 1, 1)
_RESENT = 60.0
"""Seconds of rows that a sender may repeat after a restart."""

_COUNT = re.compile(r"[-+]?\d+(?:[.,]\d*)?(?:[eE][-+]?\d+)?")
_COMPACT = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d([0-2]\d[0-5]\d([0-5]\d)?)?")
_NUMERIC_DATE = re.compile(r"(?<![\d:.+-])(\d{1,4})([-/.]) ?(\d\d?)\2 ?(\d{1,4})(?![\d:])")
CLOCK = re.compile(r"(\d{1,5}):([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))? ?(?:([AP])M)?", re.IGNORECASE)
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[-+]\d\d:\d\d)?)?")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DATE = re.compile(
    r"(?:[a-z]{3,9},? )?(?:\d\d?:\d\d[\d:.]* (?:[ap]m )?)?"
    r"(?:(?:\d{4}([-/.]) ?\d\d?\1 ?\d\d?|\d\d?([-/.]) ?\d\d?\2 ?(?:\d\d){1,2})(?![\d/-]|\.\d)"
    rf"|\d{{8}}T\d{{4}}|\d\d?(?:st|nd|rd|th|\.)?[- /]?{_MONTH}[- /,]*\d\d"
    rf"|{_MONTH}[- ]+\d\d?(?:st|nd|rd|th)?[-, ]+(?:[\d:]+ (?:[a-z]+ )?)?\d{{4}})",
    re.IGNORECASE,
)
_NAMED_OFFSET = re.compile(r"(?:UTC|GMT) ?([-+]\d\d?(?::?\d\d)?)(?: \(.*\))?")
_UNIT_IN_TITLE = re.compile(
    r"(?<![a-z])(?:(ms|milli)|([uµ]s|micro)|(ns|nano)|(s|sec))(?:s|secs?|(?:sec)?onds)?\b"
)
_ABBREVIATIONS = {
    **{"UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "MEZ": 1, "MESZ": 2},
    **{"EET": 2, "EEST": 3, "JST": 9, "AEST": 10, "AEDT": 11},
    **{"EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7},
}
"""Hours east of Greenwich. CST, IST and BST are not here, since each names several zones."""


def is_date(text: str) -> bool:
    """Whether `text` is written as a date is, with or without a time of day."""
    return bool(_DATE.match(text))


class TimeColumn:
    """Reads one column's times. Its `title` may name a unit or an offset: `Time [ms]`.

    While it is `current`, rows are taken to be read when they are made, and not from a backlog.
    """

    def __init__(self, options: ValueFormat, title: str = "") -> None:
        self.order: str | None = options.date_order
        self.needs_order = self.zone_assumed = False
        self.current = True
        self._resumed: tuple[float, float] | None = None
        self._options = options
        self._zone = zone_named(options.timezone) if options.timezone else None
        self._per_second = TIME_UNITS.get(options.time_format or "")
        self._titled_unit: float | None = None
        self._zoned: bool | None = None
        self._counted = self._repeats = False
        self._last: float | None = None
        self._step = 0.0
        self.entitle(title)

    def entitle(self, title: str) -> None:
        if not self._options.timezone and (found := _NAMED_OFFSET.search(title)):
            self._zone = zone_named(found[1])
        if found := _UNIT_IN_TITLE.search(title.lower()):
            self._titled_unit = (1e3, 1e6, 1e9, 1.0)[(found.lastindex or 0) - 1]

    @property
    def latest(self) -> tuple[float | None, float]:
        """The last time that was read, and the step that led to it."""
        return self._last, self._step

    def resume(self, last: float | None, step: float) -> None:
        """The next time follows on `last`, which was read before a restart or from another file."""
        self._resumed = None if last is None else (last, step)

    def note(self, cell: object) -> None:
        """Learn the order of day and month from a cell that lies ahead."""
        if not self.order and isinstance(cell, str) and (found := _NUMERIC_DATE.search(cell)):
            first, mark, second, last = found.groups()
            self.needs_order |= len(first) <= 2
            if len(first) > 2 or (mark == "-" and len(last) < 4):  # 26-01-05 may be any
                return
            if int(first) <= 12 < int(second) <= 31:
                self.order = "mdy"
            elif int(second) <= 12 and (12 < int(first) <= 31 or mark == "."):
                self.order = "dmy"

    def read(self, cell: object) -> float | None:
        """None if the cell is blank."""
        text = str(cell).strip()
        if is_blank(text) or text == "NaT":
            return None
        try:
            seconds = self._seconds(cell, text)
        except UnreadableError:
            raise
        except (ValueError, ArithmeticError):
            seconds = math.nan
        if not abs(seconds) < _LATEST:
            hint = option_hint("time_format", "%d.%m.%Y %H:%M")
            raise UnreadableError(f"{shown(text)} is not a time. Give its form, as in {hint}")
        if self._last is not None:
            self._step = max(seconds - self._last, 0.0)
            self._repeats |= seconds == self._last
        self._last, self._resumed = seconds, None
        return seconds

    def _seconds(self, cell: object, text: str) -> float:
        form = self._options.time_format or ""
        if isinstance(cell, timedelta):
            return cell.total_seconds()
        if isinstance(cell, date):
            whole = cell if isinstance(cell, datetime) else datetime.combine(cell, time())
            return self._placed(whole, text)
        if "%" in form:
            return self._placed(datetime.strptime(text, form), text)
        if _ISO.fullmatch(text):  # a hundred times as fast as dateutil
            return self._placed(datetime.fromisoformat(text), text)
        if _COUNT.fullmatch(text) and (form or self._counted or not _COMPACT.fullmatch(text)):
            return self._count(float(text.replace(",", ".")), text)
        if clock := CLOCK.fullmatch(text):
            return self._time_of_day(clock)
        return self._placed(self._parsed(text), text)

    def _count(self, count: float, text: str) -> float:
        """Large counts are told apart by their size. Small ones run from the logger's start."""
        if self._options.time_format == "excel":
            return self._placed(_EXCEL_EPOCH + timedelta(seconds=round(count * DAY, 3)), text)
        if self._per_second:
            return count / self._per_second
        if abs(count) >= _LATEST:
            return next((count / n for n in TIME_UNITS.values() if count / n < _LATEST), math.nan)
        if not (self._counted or self._titled_unit) and _EXCEL_DAYS[0] <= count < _EXCEL_DAYS[1]:
            raise AmbiguousError(
                f"{shown(text)} may count seconds or a spreadsheet's days. "
                f'Give "s", "ms" or "excel", as in {option_hint("time_format", "excel")}'
            )
        self._counted = True
        return count / (self._titled_unit or 1.0)

    def _time_of_day(self, clock: re.Match[str]) -> float:
        """Counts from the first midnight, and goes on through the next."""
        hours = int(clock[1])
        if clock[4]:
            hours = hours % 12 + 12 * (clock[4].upper() == "P")
        seconds = hours * 3600 + int(clock[2]) * 60 + float((clock[3] or "0").replace(",", "."))
        return seconds + DAY * max(0, round(((self._last or 0.0) - seconds) / DAY))

    def _parsed(self, text: str) -> datetime:
        from dateutil import parser

        spelt = _NAMED_OFFSET.sub(r" \1", text)  # dateutil takes GMT+1 for an hour west
        if found := _NUMERIC_DATE.search(spelt):  # dateutil would swap what does not fit an order
            spelt = (
                f"{self._year_first(found, text)} {spelt[: found.start()]}{spelt[found.end() :]}"
            )
        moment = parser.parse(spelt[:100], default=_NO_DATE, tzinfos=self._zone_of)
        if moment.year == _NO_DATE.year:
            raise ValueError
        return moment

    def _year_first(self, found: re.Match[str], text: str) -> date:
        self.note(text)
        order = "ymd" if len(found[1]) > 2 else self.order
        if not order and int(found[1]) == int(found[3]) and len(found[4]) == 4:
            order = "dmy"
        if not order:
            raise AmbiguousError(
                f"{shown(text)} may have the day or the month first. "
                f'Give "dmy", "mdy" or "ymd", as in {option_hint("date_order", "dmy")}'
            )
        parts = dict(zip(order, map(int, found.group(1, 3, 4)), strict=True))
        century = 0 if parts["y"] > 99 else 1900 if parts["y"] >= 69 else 2000
        try:
            return date(century + parts["y"], parts["m"], parts["d"])
        except ValueError:
            raise UnreadableError(f"{shown(text)} is not a date in the order {order}") from None

    def _zone_of(self, name: str | None, offset: int | None) -> tzinfo | None:
        if offset is not None:
            return timezone(timedelta(seconds=offset))
        if name in _ABBREVIATIONS:
            return timezone(timedelta(hours=_ABBREVIATIONS[name]))
        if name and not self._zone:
            raise _zone_needed(f"{shown(name)} may be one of several zones")
        return None

    def _placed(self, moment: datetime, text: str) -> float:
        zoned = moment.tzinfo is not None
        if not self._zone:
            if self._zoned is None:
                self._zoned, self.zone_assumed = zoned, not zoned
                if not zoned:
                    log.info("times such as %s name no zone, and are taken for UTC", shown(text))
            elif zoned != self._zoned:
                raise _zone_needed(f"only some times name their zone, as {shown(text)} shows")
        if zoned:
            return moment.timestamp()
        first = moment.replace(tzinfo=self._zone or UTC).timestamp()
        second = moment.replace(tzinfo=self._zone or UTC, fold=1).timestamp()
        return second if second > first and self._is_second_pass(first, second) else first

    def _is_second_pass(self, first: float, second: float) -> bool:
        """The clocks went back, so a time may mean either of two moments."""
        last, step = self._resumed or self.latest
        if self._resumed or last is None:
            if self.current and abs(datetime.now(UTC).timestamp() - second) < (second - first) / 2:
                return True
            if last is None or last > second + _RESENT:
                return False
            if abs(first - last) > _RESENT:  # Any time may have passed, but none has gone back.
                return first < last
        elif first == last and self._repeats:
            return False
        return abs(second - last - step) <= abs(first - last - step)


def _zone_needed(why: str) -> AmbiguousError:
    return AmbiguousError(f"{why}. Give it, as in {option_hint('timezone', 'Europe/Berlin')}")
