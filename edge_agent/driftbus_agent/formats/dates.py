"""How one date or time of day is spelt. Each spelling gives all that it may mean.

A general date parser picks one meaning, and does not say that it had a choice.
"""

import contextlib
import re
from datetime import date, datetime, timedelta

ORDERS = ("dmy", "mdy", "ymd")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?:{'|'.join(_MONTHS)})[a-z]{{0,6}}"
_DAY, _YEAR = r"\d\d?(?:st|nd|rd|th)?", r"(?:\d\d){1,2}"
DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6}\.?,? )?"
    r"(?P<before>\d\d?:\d\d\S*(?: [a-z]{1,5}){0,2},? )?"
    rf"(?P<date>\d{{4}}([-/.]) ?\d\d?\3 ?\d\d?|\d\d?([-/.]) ?\d\d?\4 ?{_YEAR}"
    rf"|\d{{8}}(?=T\d|[ _]\d\d?:?\d\d)|(?:\d{{4}}|{_DAY})(?: of)?[-/. ]*{_MONTH}[-/., ]*\d{{1,4}}"
    rf"|{_MONTH}[-/. ]*{_DAY}[-/, ]+(?P<within>\d\d?:\d\d\S* (?:\S+ ){{0,2}})?{_YEAR})"
    r"(?![\d/]|\.\d|:\d\d(?!:\d\d:))(?P<after>.*)",
    re.IGNORECASE,
)
_OFFSET = r"[-+]\d\d?(?::?\d\d)?"
_SIXTY = r"(?:[0-5]\d|(?<=:)\d(?!\d))"
_TIME = re.compile(
    r"(?:[T_:]|-(?=\d\d:\d\d:)|[., ]*(?:at |- )?)"
    r"(?:(?P<h>\d\d|\d(?!\d))"
    rf"(?:[:h]?(?P<m>{_SIXTY})(?:[:m]?(?P<s>{_SIXTY}(?:[.,]\d+)?)s?)?)?"
    r" ?(?:(?P<half>[ap])\.?(?:m\.?)?(?![a-z]))?)? ?"
    # An offset needs minutes before it: 10-05 is more likely five past ten.
    rf"(?:(?(m)(?:UTC|GMT)?|(?:UTC|GMT)) ?(?P<offset>{_OFFSET})(?: [a-z]{{3,5}})?"
    rf"|(?P<zone>Z|UTC|GMT|(?-i:[A-Z]{{2,5}})(?:{_OFFSET})?))?(?: \(.*\))?[, ]*",
    re.IGNORECASE,
)
_Y, _M, _D = r"(?:19|20)\d\d", "(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])"
_H, _S = r"(?:[01]\d|2[0-4])", r"[0-5]\d"
COMPACT = re.compile(
    rf"(?P<iso>{_Y}{_M}{_D}(?:{_H}{_S}(?:{_S}(?:\.\d+)?)?)?)(?:\.0+)?|{_H}{_S}{_S}(?:\.\d+)?"
    rf"|(?:(?:{_Y}|\d\d){_M}{_D}|(?:{_D}{_M}|{_M}{_D})(?:{_Y}|\d\d))"
    rf"(?:{_H}(?:{_S}(?:{_S}(?:\d{{3}}|\.\d+)?)?)?)?(?:\.0+)?"
)
"""Digits alone that spell a date or a time of day. Only the group `iso` has one meaning."""


def is_date(text: str) -> bool:
    """Whether `text` is written as a date is, with or without a time of day."""
    return bool(DATE.match(text[:100]))


def with_day(text: str) -> str:
    """A month alone, as `2026-03`, `03/2026` or `March 2026`, is its first day."""
    text = " ".join(text.split())
    if re.fullmatch(rf"{_MONTH}[-. ]+\d{{4}}", text, re.IGNORECASE):
        return f"1 {text}"
    text = re.sub(r"^(\d\d)[-/](\d{4})$", r"\2-\1", text)
    return re.sub(r"^\d{4}([-/])\d\d$", r"\g<0>\g<1>01", text)


def days(found: re.Match[str]) -> dict[str, date | None]:
    """What a match of `DATE` is in each order that its shape allows. None: there is no such day."""
    text = found["date"].replace(found["within"] or "\0", "").lower()
    parts = (
        [text[:4], text[4:6], text[6:]] if text.isdigit() else re.findall(rf"\d+|{_MONTH}", text)
    )
    meanings: dict[str, date | None] = {}
    for order in ORDERS:
        y, m, d = (parts[order.index(letter)] for letter in "ymd")
        if (y + d).isdigit() and len(y) in (2, 4) and len(d) <= 2:
            century = 0 if len(y) == 4 else 1900 if int(y) >= 69 else 2000
            month = int(m) if m.isdigit() else _MONTHS.index(m[:3]) + 1
            meanings[order] = None
            with contextlib.suppress(ValueError):
                meanings[order] = date(century + int(y), month, int(d))
    return meanings


def shows_order(found: re.Match[str]) -> bool:
    """Whether a date has the order of its column. `2026-03-04` and `4 Mar 2026` have their own."""
    return len(days(found)) > 1 or not re.search(r"\d{4}", found["date"])


def time_of(found: re.Match[str]) -> tuple[timedelta, str]:
    """The time of day in a match of `DATE`, and its offset or its zone's name. Or `ValueError`."""
    clock = _TIME.fullmatch("".join(filter(None, found.group("before", "within", "after"))))
    if not clock or (since := since_midnight(*clock.group("h", "m", "s", "half"))) > 86_400:
        raise ValueError
    return timedelta(seconds=since), (clock["offset"] or clock["zone"] or "").upper()


def since_midnight(hours: str, minutes: str | None, seconds: str | None, half: str | None) -> float:
    hour = int(hours or 0)
    if half and hour <= 12:
        hour = hour % 12 + 12 * (half in "pP")
    return hour * 3600 + int(minutes or 0) * 60 + float((seconds or "0").replace(",", "."))


def by_pattern(text: str, pattern: str) -> tuple[datetime, str]:
    """As `strptime`, which knows no hour 24 and drops the name of a zone. That is returned too."""
    names = re.findall("[A-Z]{3,5}|Z", text) if "%Z" in pattern else []
    zone = names[-1] if names else ""
    pattern = pattern.replace("%Z", zone or "%Z")
    with contextlib.suppress(ValueError):
        return datetime.strptime(text, pattern), zone
    for at in re.finditer("24", text):
        with contextlib.suppress(ValueError):
            moment = datetime.strptime(f"{text[: at.start()]}23{text[at.end() :]}", pattern)
            if f"{moment:%H%M%S%f}".rstrip("0") == "23":
                return moment + timedelta(hours=1), zone
    raise ValueError
