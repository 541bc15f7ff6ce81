"""CSV and its relatives."""

import csv
import itertools
import logging
import re
from collections import deque
from collections.abc import Collection, Iterator

from driftbus_agent.formats.dates import is_date
from driftbus_agent.formats.grid import Cells, Records, under_header
from driftbus_agent.formats.header import ANNOTATION, Candidate, Header, find_header, is_row
from driftbus_agent.formats.lines import TOO_LONG, Line
from driftbus_agent.formats.numbers import take_apart
from driftbus_agent.formats.options import COMMENTS, MAX_PREAMBLE, Columns, ReadOptions
from driftbus_shared.errors import UserError

log = logging.getLogger(__name__)

_DELIMITERS = "\t;,|"
_MAX_QUOTED_LINES = 50
_RULER = re.compile(r"(?=.*[-=_─]{3})[-=_─+:|,;\s]+$")
_OF_A_ROW = re.compile(r"time|dat[eu]|zeit|stamp|(?<![a-z])(id|index|n[or]?|row|name|step|t)\b|#")
"""A first title like this is meant for the rows' own times or numbers."""


def read_delimited(
    lines: Iterator[Line], options: ReadOptions, columns: Columns, file: str, live: bool
) -> Records:
    seen: deque[Line] = deque(maxlen=MAX_PREAMBLE + 8)
    ahead: deque[Line] = deque()

    def filled() -> Iterator[Line]:
        for number, text in lines:
            if text is None:
                raise UserError(f"{file}, line {number}: {TOO_LONG}")
            if text.strip(f' "{_DELIMITERS}') and not _RULER.match(text):
                seen.append((number, text))
                yield number, text

    source = filled()

    def spaced(text: str) -> bool:
        """Any title has spaces too, so they part a header only if they part a row below alike."""
        if len(words := _split(text, " ") or []) < 2 or not set("\t;|").isdisjoint(text):
            return False
        if "," in text and all(is_date(cell) for cell in text.split(",") if " " in cell.strip()):
            return False  # as in `2026-01-01 10:00:00,5`
        if _mostly_numbers(words):
            return not any(word.endswith(",") or word.count(",") > 1 for word in words)
        for below in range(2 * ("," not in text)):  # units may lie between
            ahead.extend(itertools.islice(source, max(0, below + 1 - len(ahead))))
            cells = _spaced_cells(ahead[below][1] or "", len(words)) if below < len(ahead) else []
            if _mostly_numbers(cells) or any(c in "".join(cells) for c in _DELIMITERS):
                fits = len(cells) - len(words) in (0, 1) and _mostly_numbers(cells)  # or row names
                return fits and not any(c.endswith(",") for c in cells)
        return False

    def candidates() -> Iterator[list[Candidate]]:
        while line := (ahead.popleft() if ahead else next(source, None)):
            number, text = line[0], line[1] or ""
            texts = [text, text[1:]] if text.startswith("#") else [text]  # as numpy.savetxt does
            delimiters = options.delimiter or (" " if spaced(texts[-1]) else _DELIMITERS)
            if delimiters == " ":
                texts = texts[-1:]
            yield [split for one in texts for split in _splits(number, one, delimiters)]

    header = find_header(candidates(), columns, options.header, file, live)
    unread = [line for line in seen if line[0] >= header.first_row or header.inherited]
    own = {text for number, text in seen if header.start.line <= number < header.first_row}
    again = own if len(own) > 1 else set()
    rows = _rows(
        itertools.chain(unread, lines), header.start, 1 if live else _MAX_QUOTED_LINES, again
    )
    if header.named and live:  # The header is known before its first row comes.
        return under_header(header, _retitled(header, rows, own, again, file), columns, file)
    above = [(number, text or "") for number, text in seen if number < header.start.line]
    if header.named or (above and not columns.required and options.header is None):
        start = header.start if header.named else _splits(*above[-1], header.start.delimiter)[0]
        if names := _with_row_names(start, rows, first := list[Cells](), file, live):
            header = Header(start._replace(cells=names), named=True)
            again.update(own or [start.text])
        rows = itertools.chain(first, rows)
    return under_header(header, rows, columns, file)


def _retitled(
    header: Header, rows: Iterator[Cells], own: set[str | None], again: set[str | None], file: str
) -> Iterator[Cells]:
    if names := _with_row_names(header.start, rows, first := list[Cells](), file, live=True):
        again.update(own)
        yield header.start.line, names
    yield from itertools.chain(first, rows)


def _with_row_names(
    start: Candidate, rows: Iterator[Cells], first: list[Cells], file: str, live: bool
) -> list[str]:
    """The titles after a blank one, if each row opens with its own name, as R and pandas write it.

    A decimal comma or an untitled last column makes rows too long as well, and must not pass for
    that. The rows that had to be looked at are put in `first`.
    """
    long: list[list[str]] = []
    for row in itertools.islice(rows, 3 if live else 20):
        first.append(row)
        if isinstance(row[1], str) or len(row[1]) <= len(start.cells):
            break
        long.append([str(cell).strip() for cell in row[1]])
        if live and not long[0][-1] and long[0][0] not in ("0", "1"):
            break
    extra, quoted = {len(cells) - len(start.cells) for cells in long}, start.text.startswith('"')
    enough = len(long) >= 3 or (quoted and len(long) == len(first))
    if len(extra) != 1 or not enough or not any(cells[-1] for cells in long):
        return []
    count, names = extra.pop(), [cells[0] for cells in long]
    counted = any(names == [str(n + one) for n in range(len(long))] for one in (0, 1))
    numbers = [name.zfill(20) for name in names if take_apart(name)]
    rising = quoted and "".join(numbers).isdecimal() and numbers == sorted(numbers)
    named = rising if numbers else quoted or take_apart(long[0][-1])
    cut = start.delimiter == "," and any(
        all(take_apart(f"{cells[at]},{cells[at + 1]}") for cells in long)
        for at in range(len(start.cells))
    )
    likely = counted or (named and not cut and len({(*c[:count],) for c in long}) == len(long))
    sure = (quoted and counted) or (is_date(long[0][count]) and not is_date(names[0]))
    if not (sure or (likely and not _OF_A_ROW.search(start.cells[0].lower()))):
        return []
    log.info("%s: the rows have more cells than titles, so they open with their names", file)
    return [""] * count + [*start.cells]


def continues_table(text: str | None, options: ReadOptions, columns: Columns) -> bool:
    """Whether a line is a row under the inherited header."""
    splits = _splits(0, text or "", options.delimiter or f"{_DELIMITERS} ")
    return is_row(splits[0].cells, columns.inherited)


def _mostly_numbers(cells: list[str]) -> bool:
    return 2 * sum(cell[:1].isdigit() or bool(take_apart(cell)) for cell in cells) > len(cells)


def _spaced_cells(text: str, width: int) -> list[str]:
    """A date and its time of day are one cell, if the header has one title for both."""
    cells = _split(text, " ") or []
    if len(cells) == width + 1:
        for at, cell in enumerate(cells[1:]):
            if ":" in cell and is_date(cells[at]):
                return [*cells[:at], f"{cells[at]} {cell}", *cells[at + 2 :]]
    return cells


def _other_delimiter(text: str, start: Candidate) -> str:
    unsplit = start.delimiter not in text or start.delimiter == ","
    for other in _DELIMITERS.replace(start.delimiter, ""):
        cells = _split(text, other) or []
        if len(cells) == len(start.cells) > 1 and _mostly_numbers(cells) and unsplit:
            return (
                f"the row's delimiter is {other!r}, but the header's is {start.delimiter!r}. "
                "Make them the same"
            )
    return ""


def _splits(number: int, text: str, delimiters: str) -> list[Candidate]:
    """The ways to split a line, likeliest first.

    `1,5;2,5;3` has as many commas as semicolons, but a split at its commas leaves cells such as
    `5;2`, and a split at its semicolons leaves only numbers.
    """

    def merit(split: Candidate) -> tuple[bool, int]:
        rivals = set(_DELIMITERS) - {split.delimiter}
        mixed = sum(not rivals.isdisjoint(cell) and not take_apart(cell) for cell in split.cells)
        return len(split.cells) > 1, len(split.cells) - 2 * mixed

    splits = (Candidate(number, _split(text, d) or text.split(d), d, text) for d in delimiters)
    return sorted(splits, key=merit, reverse=True)


def _split(text: str, delimiter: str) -> list[str] | None:
    """None if a quote is left open."""
    if '"' not in text:
        return text.split(None if delimiter == " " else delimiter)
    text = text.strip() if delimiter == " " else text
    try:
        rows = list(csv.reader([text, ""], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return None
    return rows[0] if len(rows) == 2 else None


def _annotates(cells: list[str], start: Candidate) -> bool:
    return not start.cells[0] and bool(ANNOTATION.match(cells[0]))


def _rows(
    lines: Iterator[Line], start: Candidate, span: int, again: Collection[str | None]
) -> Iterator[Cells]:
    """A quoted cell may run over `span` lines. A stray quote costs its own row and no other.

    Rulers are passed over, and so are the header's lines that may come `again`.
    """
    ahead: deque[Line] = deque()
    width, trusted = len(start.cells), False
    while line := (ahead.popleft() if ahead else next(lines, None)):
        number, text = line
        if text == "" and trusted:  # A packed file may hold millions.
            continue
        if text is None:
            yield number, TOO_LONG
        elif (cells := _split(text, start.delimiter)) is not None:
            if text in again or ((not trusted or len(cells) != width) and _RULER.match(text)):
                continue
            if start.delimiter == " " and len(cells) > width:
                cells = _spaced_cells(text, width)
            if text.startswith(COMMENTS) and (len(cells) != width or _annotates(cells, start)):
                continue
            problem = "" if trusted and len(cells) == width else _other_delimiter(text, start)
            trusted = not problem
            yield number, problem or cells
        else:
            ahead.extend(itertools.islice(lines, span - 1 - len(ahead)))
            count = next((i + 1 for i, (_, more) in enumerate(ahead) if '"' in (more or "")), 0)
            whole = "\n".join([text, *(more or "" for _, more in itertools.islice(ahead, count))])
            cells = _split(whole, start.delimiter) if whole.count('"') % 2 == 0 else None
            if cells and len(cells) == len(start.cells):
                for _ in range(count):
                    ahead.popleft()
                yield number + count, cells
            else:
                yield number, "a quote is not closed, or a quoted cell is too long"
