"""Finding where a table starts, among titles, export details and group names.

The header is the first line that names every required column, alone or with the line above it. That
takes no look at later lines, so a stream is answered from its first row on. Columns that are given
by number need no header: the table then starts at the first wide enough line that holds numbers.
"""

import difflib
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from driftbus_agent.formats.names import fold, is_position, no_such_column
from driftbus_agent.formats.numbers import is_blank, take_apart
from driftbus_agent.formats.options import MAX_COLUMNS, MAX_PREAMBLE, Columns
from driftbus_shared.errors import UserError

ANNOTATION = re.compile(r"#[a-z]+$")
"""As InfluxDB writes above its header: `#group`, `#datatype`."""
_MAX_ALIGNED = 500


class EmptyFile(UserError):
    """It has no lines, or only the few of a header: a title, the names and their units."""


class Candidate(NamedTuple):
    """A line, split in one of the ways that it could be."""

    line: int
    cells: Sequence[str]
    delimiter: str = ""
    text: str = ""


class Header(NamedTuple):
    """`start` is the header line, or if `named` is false the first row of data."""

    start: Candidate
    named: bool
    inherited: tuple[str, ...] = ()
    last: int = 0
    """The header's last line, if it has several."""

    @property
    def first_row(self) -> int:
        return max(self.last, self.start.line) + self.named

    @property
    def names(self) -> tuple[str, ...]:
        cells = self.start.cells
        if self.named:
            return tuple(cell.strip() for cell in cells)
        return self.inherited or tuple(str(number + 1) for number in range(len(cells)))


def find_header(
    lines: Iterable[Sequence[Candidate]],
    columns: Columns,
    named: bool | None,
    file: str,
    live: bool = False,
) -> Header:
    """`lines` holds the possible splits of each line that is not blank, likeliest first.

    It may be read past the header, though not in a `live` stream.
    """
    required = [columns.spellings(name)[0] for name in columns.required]
    if named is False and (name := next((n for n in required if not _is_numbered(n)), None)):
        raise UserError(f"{file} has no header, so give {name!r} as a number, counting from 1")
    if named is False or (named is None and all(map(_is_numbered, required))):
        width = max((int(part) for name in required for part in name.split("+")), default=1)
        return _by_number(_limited(lines, file), width, named, file, live)
    return _by_name(_limited(lines, file), columns, file)


def is_row(cells: Sequence[str], inherited: Sequence[str]) -> bool:
    """Whether a line is a row of data under the header of an earlier file."""
    return len(cells) == len(inherited) and _has_number(cells)


def _is_numbered(name: str) -> bool:
    return all(map(is_position, name.split("+")))


def _limited(lines: Iterable[Sequence[Candidate]], file: str) -> Iterator[Sequence[Candidate]]:
    count = 0
    for count, splits in enumerate(lines, 1):
        if (width := len(splits[0].cells)) > MAX_COLUMNS:
            raise UserError(f"{file} has {width:,} columns; the limit is {MAX_COLUMNS:,}")
        yield splits
        if count > MAX_PREAMBLE:
            return
    if not count:
        raise EmptyFile(f"{file} is empty")


def _by_name(lines: Iterable[Sequence[Candidate]], columns: Columns, file: str) -> Header:
    required = [columns.spellings(name)[0] for name in columns.required]
    named = [name for name in columns.required if not _is_numbered(columns.spellings(name)[0])]
    wanted = {fold(name) for name in required if not _is_numbered(name)}
    width = min(len(required), 2)
    titles: list[Candidate] = []
    data: list[Candidate] = []
    for splits in lines:
        stacked = _stacked(titles[-1], splits[0], columns) if titles and not data else []
        for split in (*stacked, *splits):
            fits = len(split.cells) >= width and all(_names(split, columns, n) for n in named)
            if fits and not _is_reading(split, titles):
                return Header(split, named=True, last=splits[0].line)
        split = splits[0]
        if is_row(split.cells, columns.inherited) and not any(
            len(title.cells) >= len(split.cells) for title in titles
        ):
            return Header(split, named=False, inherited=columns.inherited)
        if not _holds_data(split.cells):
            titles.append(split)
            data.clear()
            continue
        data.append(split)
        above = titles[-1].cells if titles else ()
        if len(data) >= 5 or (len(above) == len(split.cells) and _likeness(wanted, above) > 0.75):
            break  # the table has begun, and a live stream should not wait for this error
    if data and not any(len(title.cells) >= len(data[0].cells) - 1 > 0 for title in titles):
        raise UserError(
            f"{file} has no header that names {required[0]!r}. "
            f"Give the columns by number, from 1 to {len(data[0].cells)}"
        )
    titles = [
        t for t in titles if not (ANNOTATION.match(t.cells[0]) or _is_reading(t, titles))
    ] or titles
    best = max(titles or data, key=lambda title: (_likeness(wanted, title.cells), len(title.cells)))
    if _likeness(wanted, best.cells) < 0.6:
        best = max(titles or data, key=lambda title: sum(map(bool, title.cells)))
    absent = (name for name in columns.required if not columns.locate(name, best.cells, file))
    raise no_such_column(columns.spellings(next(absent, required[0]))[0], best.cells, file)


def _stacked(upper: Candidate, lower: Candidate, columns: Columns) -> list[Candidate]:
    """Two lines as one header, if that adds a wanted name to the lower line's, or parts its twins.

    `Air` over `Temp` is `Air Temp`, unless one of the two is asked for. A group's name holds until
    the next. Between spaces, a word belongs to the one below that it is nearest to.
    """
    tops = [cell.strip() for cell in upper.cells]
    if lower.delimiter == " " and len(lower.cells) + len(upper.text.split()) < _MAX_ALIGNED:
        below = [sum(word.span()) for word in re.finditer(r"\S+", lower.text)]
        tops = [""] * len(below)
        for word in re.finditer(r"\S+", upper.text):
            at = min(range(len(below)), key=lambda at: abs(below[at] - sum(word.span())))
            tops[at] = f"{tops[at]} {word[0]}".strip()
    if len(tops) != len(lower.cells) or _has_number(lower.cells):
        return []
    wanted = {fold(title) for name in columns.names for title in columns.spellings(name)}
    cells, group = [], ""
    for top, own in zip(tops, map(str.strip, lower.cells), strict=True):
        group = top or group
        forms = (own, f"{top} {own}".strip(), f"{group} {own}", f"{top} ({own})", top)
        cells.append(next((form for form in forms if fold(form) in wanted), forms[1]))
    both = lower._replace(line=upper.line, cells=cells)
    gained = any(_names(both, columns, n) > _names(lower, columns, n) for n in columns.names)
    own_names = [fold(cell) for cell in lower.cells if cell.strip()]
    parted = len(set(own_names)) < len(own_names) and len(set(cells)) == len(cells)
    return [both] if gained or parted else []


def _is_reading(line: Candidate, titles: Sequence[Candidate]) -> bool:
    """Where a row holds one reading, a column's name stands beside numbers, under full titles."""
    return sum(map(bool, map(take_apart, line.cells))) >= 2 and any(
        len(title.cells) == len(line.cells) and _all_named(title) and not _has_number(title.cells)
        for title in titles
    )


def _names(line: Candidate, columns: Columns, name: str) -> bool:
    try:
        return bool(columns.locate(name, line.cells, ""))
    except UserError:  # twice, which is said once this is known to be the header
        return True


def _by_number(
    lines: Iterator[Sequence[Candidate]], width: int, named: bool | None, file: str, live: bool
) -> Header:
    above: list[Candidate] = []
    narrow: list[Candidate] = []
    widest = 0
    for split, *_ in lines:
        cells = [cell.strip() for cell in split.cells]
        widest = max(widest, len(cells))
        if len(cells) < max(width, 2):
            narrow.append(split)
            continue
        if named is None and cells in ([str(i + n) for i in range(len(cells))] for n in (0, 1)):
            raise UserError(
                f"{file}, line {split.line} may be a header of numbers or a row of data. "
                "Say which with --header or --no-header (in agent.toml: input.header)"
            )
        if named is False or _has_number(cells):
            if named is None and not live and (later := _below_details(split, lines)):
                return later
            titles = [title for title in above if len(title.cells) == len(cells)]
            if titles and titles[-1] is above[-1]:  # of names, kinds and units, names differ most
                best = max(titles, key=lambda title: len(set(title.cells) - {""}))
                return Header(
                    titles[0] if _all_named(titles[0]) else best, True, last=titles[-1].line
                )
            return Header(split, named=False)
        above = [*above[-3:], split]
    if widest < width:
        raise UserError(f"{file} has no column {width}: they go from 1 to {widest}")
    rows = [at for at, line in enumerate(narrow) if _has_number(line.cells)]
    if widest == 1 and rows:  # The table has only one column.
        titled = named is None and rows[0] > 0
        return Header(narrow[rows[0] - titled], named=titled)
    raise (EmptyFile if len(above) + len(narrow) <= 3 else UserError)(
        f"{file} has no row with a number to show where the table starts. "
        "Say so with --header or --no-header (in agent.toml: input.header)"
    )


def _all_named(line: Candidate) -> bool:
    return all(cell.strip() for cell in line.cells[1:])


def _below_details(first: Candidate, lines: Iterator[Sequence[Candidate]]) -> Header | None:
    """A header further down, if the numbers above it are details, such as `Samples 40 40 40`.

    Each detail opens with its name, and the rows under the header do not.
    """
    if not _opens_with_word(first):
        return None
    title: Candidate | None = None
    for split, *_ in lines:
        if not _has_number(split.cells):
            distinct = len(set(split.cells) - {""}) >= max(2, len(split.cells) - 1)
            title = title or (split if distinct else None)
        elif _opens_with_word(split):
            title = None
        else:
            fits = title and len(split.cells) <= len(title.cells)
            return Header(title, named=True) if title and fits else None
    return None


def _opens_with_word(line: Candidate) -> bool:
    return line.cells[0].strip()[:1].isalpha() and not is_blank(line.cells[0])


def _has_number(cells: Sequence[str]) -> bool:
    return any(map(take_apart, cells))


def _holds_data(cells: Sequence[str]) -> bool:
    filled = [cell for cell in cells if not is_blank(cell)]
    numbers = sum(take_apart(cell) is not None for cell in filled)
    return len(cells) > 1 and 2 * numbers > len(filled)


def _likeness(wanted: set[str], cells: Sequence[str]) -> float:
    """How nearly `cells` name the wanted columns, from 0 to 1."""
    folded = {fold(cell)[:200] for cell in cells}
    scores = [1.0] * len(wanted & folded)
    for name in sorted(wanted - folded)[:5]:
        close = difflib.get_close_matches(name, folded, n=1)
        scores.append(difflib.SequenceMatcher(None, name, close[0]).ratio() if close else 0.0)
    return sum(scores) / max(len(scores), 1)
