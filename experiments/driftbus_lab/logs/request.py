"""Which files to replay, and what the user has said about them."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from driftbus_agent.formats import Columns, ReadOptions, Table, long, read_table
from driftbus_agent.formats.fields import LOOK_AHEAD
from driftbus_agent.formats.header import EmptyFile
from driftbus_agent.formats.names import NoSuchColumn, fold, nearest, untagged
from driftbus_lab.logs.long import widen
from driftbus_lab.logs.parquet import is_parquet, read_parquet
from driftbus_lab.logs.workbook import is_workbook, read_workbook
from driftbus_shared.errors import UserError
from driftbus_shared.spec import ColumnKind, Task


@dataclass(frozen=True)
class Request:
    """What is None or empty is found out from the files. A `time` of "" says that there is none.

    Without a `target`, the logs are only monitored.
    `columns` has, for a name, the other titles under which a file may hold it.
    In `kinds`, None says that a column is a plain measurement.
    """

    files: tuple[Path, ...]
    target: str = ""
    features: tuple[str, ...] = ()
    device_column: str | None = None
    task: Task | None = None
    classes: tuple[str, ...] = ()
    options: ReadOptions = field(default_factory=ReadOptions)
    sheet: str | None = None
    time: str | None = None
    horizon: int | str | None = None
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    kinds: Mapping[str, ColumnKind | None] = field(default_factory=dict)
    optional: tuple[str, ...] = ()
    columns: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    @property
    def named(self) -> tuple[str, ...]:
        """The columns that the user has named, but for the time."""
        return tuple(filter(None, (self.target, *self.features, self.device_column)))

    def describes(self, name: str) -> bool:
        """Whether a flag such as `--kind` or `--range` speaks of this column as a feature."""
        return fold(name) in map(fold, (*self.kinds, *self.ranges, *self.optional))

    @property
    def in_header(self) -> tuple[str, ...]:
        """The columns that every file's header must have."""
        if self.options.long:
            return (*self.options.long, *filter(None, [self.device_column]))
        return tuple(name for name in self.named if name not in self.optional)

    def probe(self, others: Iterable[str] = (), raw: bool = False) -> Columns:
        """To look at the cells of columns whose kind is not yet known, for `open` or `open_raw`."""
        needed = self.in_header if raw else tuple(n for n in self.named if n not in self.optional)
        others = tuple(name for name in others if name not in needed)
        return Columns(texts=(*needed, *others), optional=others, probing=True)

    def other_columns(self, path: Path, unnamed: bool = False, raw: bool = False) -> list[str]:
        """A name for each column that the user has not named: its title, or else its number."""
        columns = replace(self.probe(self.named, raw), time=self.time or None)
        with (self.open_raw if raw else self.open)(path, columns) as table:
            titles, taken = table.columns, table.taken
        renamed = {fold(title): name for name, all_ in self.columns.items() for title in all_}
        short = [renamed.get(fold(title)) or untagged(title) for title in titles]
        uses = Counter(map(fold, short)), Counter(map(fold, titles))
        return [
            name
            if name and uses[0][fold(name)] == 1
            else title
            if title and uses[1][fold(title)] == 1
            else str(i + 1)
            for i, (name, title) in enumerate(zip(short, titles, strict=True))
            if i not in taken and (title or unnamed)
        ]

    def has_no_rows(self, path: Path) -> bool:
        """Whether the file is empty, or only a header. What else is wrong with it shows later."""
        # Default features are numbers, so a row of units below the names is no row for them.
        for columns in [self.probe(raw=True)] + [Columns(probing=True)] * (not self.features):
            try:
                with self.open_raw(path, columns) as table:
                    if next(table.records.rows, None) is None:
                        return True
            except UserError as error:
                if isinstance(error, EmptyFile):
                    return True
        return False

    def open(self, path: Path, columns: Columns) -> Table:
        """The file's samples."""
        columns = replace(columns, titles={n: (*others, n) for n, others in self.columns.items()})
        if not self.options.long:
            return self.open_raw(path, columns)
        columns = replace(columns, time=self.time or None, target=self.target or None)
        narrow = self.open_raw(path, long.narrow(columns, self.options.long, *self.in_header[2:]))
        return widen(narrow, columns, self.options, self.device_column)

    def open_raw(self, path: Path, columns: Columns) -> Table:
        """The file's rows, which in a long one are single readings."""
        if path.is_dir():
            raise UserError(f"{path} is a folder. Name the files in it, as in {path}/*.csv")
        if path.exists() and not path.is_file():
            raise UserError(f"{path} can be read only once. Save it to a file, and replay that")
        columns = replace(columns, titles={n: (*others, n) for n, others in self.columns.items()})
        try:
            return self._read(path, columns)
        except NoSuchColumn as error:
            raise UserError(f"{error}{self._long_hint(path, error.titles)}") from None

    def _read(self, path: Path, columns: Columns) -> Table:
        options = self.options.model_copy(update={"long": None})
        if is_workbook(path):
            return read_workbook(path, options, columns, self.sheet)
        return (read_parquet if is_parquet(path) else read_table)(path, options, columns)

    def _long_hint(self, path: Path, titles: Sequence[str]) -> str:
        """If a wanted name stands in a column's cells, a row may hold a single reading."""
        wanted = {*map(fold, self.named)}
        columns = Columns(texts=tuple(dict.fromkeys(titles)), probing=True)
        with contextlib.suppress(UserError), self._read(path, columns) as table:
            for cells in itertools.islice(table.cells(), LOOK_AHEAD):
                named = [t for t, cell in cells.items() if fold(str(cell)) in wanted]
                if named and not self.options.long:
                    value = nearest("value", titles) or "VALUE_COL"
                    return f'. If it has one reading to a row, add --long "{named[0]},{value}"'
        return ""
