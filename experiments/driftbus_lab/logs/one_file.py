"""Reading one file into arrays. Files do not depend on each other, so they can be read at once."""

import math
from array import array
from collections import Counter
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from driftbus_agent.features.encoder import Encoder
from driftbus_agent.formats import Columns
from driftbus_agent.serving.losses import LostCells
from driftbus_lab.logs.devices import MAX_DEVICES
from driftbus_lab.logs.request import Request
from driftbus_shared.errors import UserError
from driftbus_shared.spec import DataSpec

MAX_PROBLEMS = 10_000


@dataclass
class FileRows:
    """`tables` has each device's rows by its cell in the device column, or else under None: each
    row's readings, label and time, end to end. `places` says where its first row stands."""

    titles: dict[str, str]
    tables: dict[object, "array[float]"] = field(default_factory=dict)
    places: dict[object, str] = field(default_factory=dict)
    rejected: int = 0
    problems: list[str] = field(default_factory=list)
    lost: LostCells = field(default_factory=LostCells)
    counts: Counter[str] = field(default_factory=Counter)
    zone_assumed: bool = False
    decimals: set[str] = field(default_factory=set)
    units: dict[str, str] = field(default_factory=dict)


def read_file(request: Request, data: DataSpec, path: Path) -> FileRows:
    columns, column, encoder = Columns.of(data), request.device_column, Encoder(data)
    if column:
        columns = replace(columns, texts=(*columns.texts, column))
    with request.open(path, columns) as table:
        read = FileRows({name: table.title(name) for name in columns.numbers})
        for file, line, values, problem, lost in table:
            cell = values.get(column) if column else None
            if problem or (column and cell is None):
                read.rejected += 1
                if len(read.problems) < MAX_PROBLEMS:
                    unnamed = f"{file}, line {line}, column {column!r}: no device is named"
                    read.problems.append(problem or unnamed)
                continue
            if cell not in read.tables:
                if len(read.tables) > MAX_DEVICES:  # They are refused when they get their names.
                    break
                read.tables[cell], read.places[cell] = array("d"), f"{file}, line {line}"
            row = encoder.readings(values)
            label = encoder.label(values.get(data.target)) if data.target else None
            time = values.get(data.time or "")
            row += math.nan if label is None else label, time if type(time) is float else math.nan
            read.tables[cell].fromlist(row)
            read.lost.add(values, lost, f"{file}, line {line}" if lost else "")
    if not read.tables:
        first = f" The first that cannot: {read.problems[0]}" if read.problems else ""
        raise UserError(f"{path} has no row that can be read.{first}")
    read.counts.update(asdict(encoder.counts))
    read.zone_assumed = table.times.zone_assumed
    read.decimals, read.units = table.fields.inferred_decimals, table.fields.units
    return read
