"""Numbers as people and loggers write them: `24,77g/s`, `1 234,5`, `1,234.5`, `(3.5)`, `−2`.

Only one form is ambiguous: `1,234` or `1.234`. It is read by the `decimal` option, or else by the
decimal mark that its column has shown, or else by the one that the rest of the file has shown.
"""

import math
import re
import unicodedata
from typing import NamedTuple

from driftbus_agent.formats.names import shown
from driftbus_agent.formats.options import option_hint

BLANKS = frozenset({"", "na", "n/a", "nan", "null", "#n/a", "<na>", "?"})
"""What stands for no value in any column, in lower case."""

OFFLINE = frozenset({"unavailable", "unknown"})
"""Home Assistant's words for a sensor that gives no reading."""

SWITCHES = {"on": 1.0, "off": 0.0, "true": 1.0, "false": 0.0}
"""The words that are numbers, in lower case."""

_NO_NUMBER = BLANKS | {"-", "--", "–", "—", ".", "none", "nil", "nodata", "no data", "\\n"}
_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]")
_NUMBER = re.compile(
    r"(?P<sign>[-+]?)(?P<digits>[.,]?\d(?:[\d.,]|[ '’](?=\d{3}))*)(?P<exponent>[eE][-+]?\d+)?"
    r"(?P<minus>-?) ?(?P<unit>(?:[%‰°]|[^\W\d_])(?:[%°/·*]|[^\W\d_]|/100|\^?-?[23](?!\d))*)?",
)
_UNIT_WORDS = (
    "% ‰ ° °c °f c f deg rad rpm hz khz km/h kph mph m/s m/s2 m/s^2 mm cm km mi ft g kg g/s kg/h "
    "l l/h l/min l/100km mpg pa hpa kpa mpa bar mbar psi v mv a ma ah w kw wh kwh n nm s ms min h "
    "db dbm ppm lux mw"
)
_UNITS = frozenset(_UNIT_WORDS.split())
_GROUPED = {mark: re.compile(rf"[1-9]\d{{0,2}}(?:{re.escape(mark)}\d{{3}})+") for mark in ".,"}
_MULTIPLES = frozenset({"k", "M", "Mio", "bn"})
_OTHER = {".": ",", ",": "."}


class UnreadableError(ValueError):
    """A row cannot be read. The message says why."""

    in_time = False


class AmbiguousError(UnreadableError):
    """A row can be read in two ways. The message names the option that settles it."""


class Written(NamedTuple):
    """A number taken apart. `mark` is its decimal mark: "" if it shows none, "?" if ambiguous."""

    sign: str
    digits: str
    exponent: str
    unit: str
    mark: str

    def value(self, mark: str) -> float:
        digits = self.digits.replace(_OTHER[mark], "").replace(mark, ".")
        return float(self.sign + digits + self.exponent)


def take_apart(text: str) -> Written | None:
    """None if `text` is not a number."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).replace("−", "-").replace("–", "-")
    text = text.strip()
    if text.startswith("(") and text.endswith(")"):
        text = f"-{text[1:-1]}"
    found = _NUMBER.fullmatch(text)
    if not found or (found["sign"] and found["minus"]):
        return None
    digits, unit = found["digits"], found["unit"] or ""
    if digits == "0" and unit.startswith("x"):
        return None
    if spaced := re.match(r"\d{1,3}(?:[ '’]\d{3})+(?!\d)", digits):
        digits = re.sub(r"\D", "", spaced[0]) + digits[spaced.end() :]
    mark = _mark(digits)
    if mark is None or re.search(r"[ '’]", digits):
        return None
    if mark == "?" and found["exponent"]:
        mark = digits[-4]
    return Written(found["sign"] or found["minus"], digits, found["exponent"] or "", unit, mark)


def _mark(digits: str) -> str | None:
    last = max(digits.rfind("."), digits.rfind(","))
    if last < 0:
        return ""
    mark, whole = digits[last], digits[:last]
    if _GROUPED[mark].fullmatch(digits):
        return _OTHER[mark] if mark in whole else "?"
    if mark not in whole and (_OTHER[mark] not in whole or _GROUPED[_OTHER[mark]].fullmatch(whole)):
        return mark
    return None


def is_blank(text: str) -> bool:
    """Whether `text` stands for no value in a column of numbers."""
    text = text.strip()
    return text.lower() in _NO_NUMBER or _SPREADSHEET_ERROR.fullmatch(text) is not None


class NumberColumn:
    """Reads one column's numbers. `file_marks` is shared by the columns of a file."""

    def __init__(self, decimal: str | None = None, file_marks: set[str] | None = None) -> None:
        self.inferred = ""
        """The mark by which an ambiguous cell was read, where the cell alone would not be."""
        self._decimal = decimal
        self._file_marks = set() if file_marks is None else file_marks
        self._mark = ""
        self._assumed: tuple[str, str] | None = None
        self.unit: str | None = None

    def note(self, text: str) -> None:
        """Learn the decimal mark from a cell that lies ahead."""
        if self._mark or text.isdecimal():
            return
        if (written := take_apart(text)) and written.mark in _OTHER:
            self._mark = written.mark
            self._file_marks.add(written.mark)

    def read(self, text: str) -> float | None:
        """The value of a cell; None if it has none. Infinities are values."""
        if "." not in text or (self._decimal or self._mark) == ".":
            try:
                value = float(text)
            except ValueError:
                pass
            else:
                if "_" not in text:
                    if self.unit != "" and 0 < abs(value) < math.inf:
                        self._check_unit(text, "")
                    return value if value == value else None
        written = take_apart(text)
        if written is None:
            if is_blank(text):
                return None
            if (state := SWITCHES.get(text.strip().lower())) is not None:
                return state
            raise UnreadableError(f"{shown(text)} is not a number")
        if written.unit or written.digits.strip("0.,"):  # A bare 0 is 0 in any unit.
            self._check_unit(text, written.unit)
        if written.mark == "?":
            mark = self._decimal or self._mark or self._assume(text, written)
            if not self._decimal and "," in mark + written.digits:
                self.inferred = mark
            return written.value(mark)
        if written.mark and not self._mark:
            self.note(text)
            if self._assumed and self._assumed[1] != written.mark:
                raise _ambiguous(self._assumed[0], f", and {shown(text)} now suggests the other")
        return written.value(written.mark or ".")

    def _assume(self, text: str, written: Written) -> str:
        if len(self._file_marks) == 1:
            (mark,) = self._file_marks
        elif not self._file_marks and "." in written.digits:
            mark = "."
        else:
            raise _ambiguous(text)
        self._assumed = self._assumed or (text, mark)
        return mark

    def _check_unit(self, text: str, unit: str) -> None:
        """A column has one unit. Without this, `12k` would be 12, and mph would pass for km/h."""
        if unit in _MULTIPLES:
            raise UnreadableError(f"{shown(text)} is not a number: write it out in digits")
        known = self.unit
        if known is None or (_is_unit(unit) and not _is_unit(known)):
            self.unit = unit
        elif not _same_unit(unit, known) and (unit or _is_prefixed(known)):
            expected = f"in {shown(known)}" if known else "a number without a unit"
            raise UnreadableError(f"{shown(text)} is not {expected}, like those above")


def _same_unit(one: str, other: str) -> bool:
    """MPH is mph, but MW is not mW."""
    return one.lower() == other.lower() and not (
        {one[:1], other[:1]} == {"m", "M"} and one[1:] == other[1:]
    )


def _is_prefixed(unit: str) -> bool:
    """Under `5kW`, a bare `5000` is likely to be in watts. Under `5rpm` it can only be rpm."""
    return unit[:1] in ("k", "M", "m") and unit[1:].lower() in _UNITS


def _is_unit(unit: str) -> bool:
    return not unit or unit.lower() in _UNITS


def _ambiguous(text: str, more: str = "") -> AmbiguousError:
    return AmbiguousError(
        f"{shown(text)} may have a decimal mark or a thousands mark{more}. "
        f'Give the decimal mark, "." or ",", as in {option_hint("decimal", ",")}'
    )
