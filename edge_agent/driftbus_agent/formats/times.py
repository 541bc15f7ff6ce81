"""A column of times, as seconds since 1970. What may mean two moments is refused.

Other rows may show the order of day and month, that digits are a count, which pass it is through
the hour that comes twice when summer time ends, and that a time of day has passed midnight.
"""

import logging
import math
import re
from datetime import UTC, date, datetime, time, timedelta, timezone

from driftbus_agent.formats import dates
from driftbus_agent.formats.names import shown
from driftbus_agent.formats.numbers import AmbiguousError, UnreadableError, is_blank
from driftbus_agent.formats.options import option_hint
from driftbus_shared.reading import TIME_UNITS, ValueFormat, zone_named

log = logging.getLogger(__name__)

DAY = 86_400.0
_LATEST = 1e10
"""In the year 2286. A larger count is in a finer unit."""
_UNIX_EPOCH, _EXCEL_EPOCH = datetime(1970, 1, 1), datetime(1899, 12, 30)
EXCEL_DAYS = (36_526, 54_789)
"""The years 2000 to 2049."""
_RESENT = 60.0
"""Seconds of rows that a sender may repeat after a restart."""

_COUNT = re.compile(r"[-+]?\d+(?:[.,]\d*)?(?:[eE][-+]?\d+)?")
CLOCK = re.compile(r"(\d{1,5}):([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))? ?(?:([AP])M)?", re.IGNORECASE)
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ](?!24)\d\d:\d\d(?::\d\d(\.\d+)?)?(Z|[-+]\d\d:\d\d)?)?")
_NAMED_OFFSET = re.compile(r"(?:UTC|GMT) ?([-+]\d\d?(?::?\d\d)?)")
_UNIT_IN_TITLE = re.compile(
    r"(?<![a-z])(?:(ms|milli)|([uµ]s|micro)|(ns|nano)|(s|sec))(?:s|secs?|(?:sec)?onds)?\b"
)
_ABBREVIATIONS = {
    **{"WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "MEZ": 1, "MESZ": 2, "EET": 2, "EEST": 3},
    **{"JST": 9, "AEST": 10, "AEDT": 11, "EST": -5, "EDT": -4, "MST": -7, "MDT": -6, "PDT": -7},
}
"""Hours east of Greenwich. CST, CDT, PST, IST and BST are not here: each names several zones."""


class TimeColumn:
    """Reads one column's times. Its `title` may name a unit or an offset: `Time [ms]`.

    While it is `current`, rows are taken to be read when they are made, and not from a backlog.
    Once it is `counted`, digits are a count even where they spell a date.
    """

    def __init__(self, options: ValueFormat, title: str = "") -> None:
        self.orders: set[str] = {options.date_order} if options.date_order else set(dates.ORDERS)
        self.current, self.counted, self.zone_assumed = True, False, False
        self._resumed: tuple[float, float] | None = None
        self._form = options.time_format or ""
        self._zone = zone_named(options.timezone) if options.timezone else None
        self._titled_unit: float | None = None
        self._zoned: bool | None = None
        self._counts = self._dated_counts = 0
        self._last: float | None = None
        self._step, self._repeats = 0.0, False
        self.entitle(title)

    def entitle(self, title: str) -> None:
        if not self._zone and (found := _NAMED_OFFSET.search(title)):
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
        """Learn from a cell, which may lie ahead, in what ways the column cannot be meant."""
        if _COUNT.fullmatch(text := str(cell).strip()[:100]):
            self._counts += 1
            self._dated_counts += bool(dates.COMPACT.fullmatch(text))
        elif (
            len(self.orders) > 1 and (found := dates.DATE.match(text)) and dates.shows_order(found)
        ):
            days = dates.days(found)
            self.orders = {order for order in self.orders if days.get(order)} or self.orders

    def read(self, cell: object) -> float | None:
        """None if the cell is blank."""
        text = str(cell).strip()
        if is_blank(text) or text == "NaT":
            return None
        try:
            seconds = self._seconds(cell, text) if len(text) <= 100 else math.nan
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
        if isinstance(cell, timedelta):
            return cell.total_seconds()
        if isinstance(cell, date):
            whole = cell if isinstance(cell, datetime) else datetime.combine(cell, time())
            return self._placed(whole, "", text)
        if "%" in self._form:
            digits = text.removesuffix(".0") if isinstance(cell, float) else text
            moment, zone = dates.by_pattern(digits, self._form)
            if re.search("%[djcxGyYmbB]", self._form):
                return self._placed(moment, zone, text)
            return self._time_of_day(
                (moment.replace(tzinfo=None) - datetime(1900, 1, 1)).total_seconds()
            )
        if _ISO.fullmatch(text):
            return self._placed(datetime.fromisoformat(text), "", text)
        if clock := CLOCK.fullmatch(text):
            return self._time_of_day(dates.since_midnight(*clock.groups()))
        self.note(text)
        return self._count(text) if _COUNT.fullmatch(text) else self._spelt(text)

    def _count(self, text: str) -> float:
        """Large counts are told apart by their size. Small ones run from the logger's start."""
        count = float(text.replace(",", "."))
        if self._form == "excel":
            return self._placed(_EXCEL_EPOCH + timedelta(seconds=round(count * DAY, 3)), "", text)
        if self._form:
            return count / TIME_UNITS[self._form]
        if self._last is None and not self._titled_unit and EXCEL_DAYS[0] <= count < EXCEL_DAYS[1]:
            raise _refusal(
                text, "may count seconds or a spreadsheet's days", "time_format", "s", "excel"
            )
        # A few damaged cells among dates do not make a column of counts.
        self.counted |= self._counts - self._dated_counts > max(2, self._counts / 10)
        if not self.counted and (compact := dates.COMPACT.fullmatch(text)):
            if iso := compact["iso"]:
                return self._spelt(f"{iso[:8]}T{iso[8:] or '00'}")
            if not self._titled_unit and abs(count - datetime.now(UTC).timestamp()) > DAY:
                raise _refusal(text, "may be a count or a date", "time_format", "s", "%Y%m%d%H")
        if abs(count) >= _LATEST:
            return next((count / n for n in TIME_UNITS.values() if count / n < _LATEST), math.nan)
        return count / (self._titled_unit or 1.0)

    def _time_of_day(self, seconds: float) -> float:
        """Counts from the first midnight, and goes on through the next."""
        return seconds + DAY * max(0, round(((self._last or 0.0) - seconds) / DAY))

    def _spelt(self, text: str) -> float:
        if not (found := dates.DATE.match(dates.with_day(text))):
            raise ValueError
        (since_midnight, zone), days = dates.time_of(found), dates.days(found)
        meant = {
            day for order, day in days.items() if day and (order in self.orders or len(days) == 1)
        }
        if len(meant) > 1:
            orders = sorted(order for order in self.orders if days.get(order))
            if orders != ["dmy", "mdy"] or "." not in found["date"]:
                raise _refusal(text, "may be one of several dates", "date_order", *orders)
            self.orders = {"dmy"}  # Where dates have dots, the day comes before the month.
            return self._spelt(text)
        if not meant:
            order = " or ".join(sorted(self.orders if len(days) > 1 else days))
            raise UnreadableError(f"{shown(text)} is not a date{order and ' in the order '}{order}")
        return self._placed(datetime.combine(meant.pop(), time()) + since_midnight, zone, text)

    def _in_zone(self, moment: datetime, name: str, text: str) -> datetime:
        """An abbreviation must be that of the column's zone, if it has one."""
        if name[0] in "+-" or name in ("Z", "UT", "UTC", "GMT"):
            if not (zone := zone_named(name) if name[0] in "+-" else UTC):
                raise ValueError
            return moment.replace(tzinfo=zone)
        known = timedelta(hours=_ABBREVIATIONS[name]) if name in _ABBREVIATIONS else None
        if not self._zone and known is not None:
            return moment.replace(tzinfo=timezone(known))
        for local in (moment.replace(tzinfo=self._zone, fold=n) for n in (0, 1) if self._zone):
            own = local.tzname() or ""
            if own == re.split("[-+]", name)[0] or local.utcoffset() == known:
                return local
            if known is None and not own.isalpha():  # such as +08, which has no abbreviation
                return moment
        why = f"does not fit the zone {self._zone}" if self._zone else "may be in several zones"
        raise _refusal(text, why, "timezone", "+01:00", "Europe/Berlin")

    def _placed(self, moment: datetime, zone: str, text: str) -> float:
        if zone and not moment.tzinfo:
            moment = self._in_zone(moment, zone, text)
        zoned = moment.tzinfo is not None
        if not self._zone:
            if self._zoned is None:
                self._zoned, self.zone_assumed = zoned, not zoned
                if not zoned:
                    log.info("times such as %s name no zone, and are taken for UTC", shown(text))
            elif zoned != self._zoned:
                raise _refusal(text, "differs from other times in naming a zone", "timezone", "UTC")
        if zoned:
            return moment.timestamp()
        if not self._zone:
            return (moment - _UNIX_EPOCH).total_seconds()
        first = moment.replace(tzinfo=self._zone).timestamp()
        second = moment.replace(tzinfo=self._zone, fold=1).timestamp()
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


def _refusal(text: str, why: str, key: str, *values: str) -> AmbiguousError:
    others = "".join(f' or "{value}"' for value in values[:-1])
    return AmbiguousError(
        f"{shown(text)} {why}. Settle it, as in {option_hint(key, values[-1])}{others}"
    )
