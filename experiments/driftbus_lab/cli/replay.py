"""`driftbus-lab replay`"""

import csv
import dataclasses
import functools
import math
import os
from pathlib import Path
from typing import Any

import click

from driftbus_lab.cli._common import Common, common_options


def _names(value: str) -> tuple[str, ...]:
    """A list with commas, in which a name that holds a comma stands in double quotes."""
    cells = next(csv.reader([" ".join(value.splitlines())], skipinitialspace=True), [])
    if not (names := tuple(cell.strip() for cell in cells if cell.strip())):
        raise click.BadParameter("expected at least one name")
    return names


def duration(value: str) -> int | str:
    from driftbus_shared.durations import parse_duration

    try:
        rows, seconds = parse_duration(value)
    except ValueError as error:
        raise click.BadParameter(f"{error}, not {value!r}") from None
    return value.strip() if seconds else rows


def _range(value: str) -> tuple[str, tuple[float, float]]:
    name, _, limits = value.rpartition("=")
    try:
        low, high = map(float, limits.split(":"))
    except ValueError:
        low = high = math.nan
    if not (name.strip() and -math.inf < low < high < math.inf):
        raise click.BadParameter(f"expected a range such as rpm=0:8000, not {value!r}")
    return name.strip(), (low, high)


def _kind(value: str) -> tuple[str, str | None]:
    name, _, kind = (part.strip() for part in value.rpartition("="))
    if not name or (kind := kind.lower()) not in ("angle", "counter", "setting", "plain"):
        raise click.BadParameter(
            f"expected COL=angle, COL=counter, COL=setting or COL=plain, not {value!r}"
        )
    return name, None if kind == "plain" else kind


def _title(value: str) -> tuple[str, str]:
    name, _, title = (part.strip() for part in value.partition("="))
    if not (name and title):
        raise click.BadParameter(f"expected two names, as in rpm=ENGINE_RPM, not {value!r}")
    return name, title


@click.command()
@click.argument("files", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option(
    "--target", type=str.strip, metavar="COL", help="The column to predict. Default: only monitor."
)
@click.option(
    "--features", type=_names, metavar="A,B", help="Default: all other columns of numbers."
)
@click.option("--device-column", metavar="COL", help="One device per value. Default: one per file.")
@click.option(
    "--task",
    type=click.Choice(["binary", "multiclass", "regression"]),
    help="Default: inferred from the target.",
)
@click.option("--classes", type=_names, metavar="A,B", help="Default: the labels in the files.")
@click.option("--compare", is_flag=True, help="Rank Driftbus beside its rivals.")
@click.option(
    "--time",
    type=str.strip,
    metavar="COL",
    help="Each row's time. Default: the one column of dates or Unix times.",
)
@click.option("--horizon", type=duration, help="Predict this far ahead: rows, or 10min, 2h, 7d.")
@click.option(
    "--label-delay",
    type=duration,
    default="0",
    help="Each label arrives this long after its sample: rows, or 10min, 2h, 7d.",
)
@click.option(
    "--label-every",
    type=click.IntRange(min=1),
    default=1,
    metavar="N",
    help="Learn only every Nth label, and score them all.",
)
@click.option(
    "--history",
    type=click.Choice(["auto", "on", "off"]),
    default="auto",
    help="Inputs from earlier rows. Default: auto, by a trial.",
)
@click.option(
    "--range",
    "ranges",
    type=_range,
    metavar="COL=LOW:HIGH",
    multiple=True,
    help="What a column can read.",
)
@click.option(
    "--kind",
    "kinds",
    type=_kind,
    metavar="COL=KIND",
    multiple=True,
    help="angle, counter, setting or plain. Default: recognised from the values.",
)
@click.option("--long", type=_names, metavar="NAME_COL,VALUE_COL", help="One reading to a row.")
@click.option("--hold", metavar="TIME", help="With --long, how long a reading lasts: 90s, 2h.")
@click.option("--optional", type=_names, metavar="A,B", help="Features that a file may lack.")
@click.option(
    "--sensitivity",
    type=click.Choice(["low", "normal", "high"]),
    default="normal",
    help="How readily findings open.",
)
@click.option(
    "--confirm",
    type=duration,
    help="How long a deviation must last to be a finding: rows, or 10min, 2h. Default: 128 rows.",
)
@click.option(
    "--column",
    "titles",
    type=_title,
    metavar="NAME=COL",
    multiple=True,
    help="What some files call a column.",
)
@functools.partial(common_options, transport="memory")
@click.option("--delimiter", metavar="CHAR", help="One of , ; | tab or space. Default: found out.")
@click.option("--decimal", metavar="CHAR", help="The decimal mark, . or , for values like 1,234.")
@click.option("--encoding", metavar="NAME", help="If it is not UTF-8, UTF-16 or Latin-1.")
@click.option("--header/--no-header", default=None, help="Default: found out.")
@click.option("--skip", type=int, default=0, metavar="N", help="Pass over the first N lines.")
@click.option("--missing", multiple=True, metavar="VALUE", help="Means no value. Repeatable.")
@click.option("--timezone", metavar="ZONE", help="Of times that name none. Default: UTC.")
@click.option("--date-order", type=click.Choice(["dmy", "mdy", "ymd"]), help="For 01/02/2026.")
@click.option("--time-format", metavar="FORM", help="s, ms, us, ns, excel, or as %d.%m.%Y %H:%M.")
@click.option("--sheet", metavar="NAME", help="The sheet of a workbook.")
def command(
    ranges: tuple[tuple[str, tuple[float, float]], ...],
    kinds: tuple[tuple[str, Any], ...],
    titles: tuple[tuple[str, str], ...],
    common: Common,
    **values: Any,
) -> None:
    """Run a fleet on your own logs: CSV, TSV, JSON Lines, ARFF, gzip, xlsx or Parquet.

    Name a column as the header does, or give its number, counting from 1.
    """
    # Before NumPy is loaded. Its threads would only spin on the cores that the fleet works on.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from driftbus_agent.formats import ReadOptions
    from driftbus_lab.logs import Request
    from driftbus_lab.replaying import ReplayOptions, replay
    from driftbus_shared.config import parse

    if values["target"] == "":
        raise click.UsageError("--target is empty. Name a column, or leave it out to only monitor.")
    for flag, pairs in (("--range", ranges), ("--kind", kinds)):
        names = [name.casefold() for name, _ in pairs]
        if twice := next((name for name, _ in pairs if names.count(name.casefold()) > 1), None):
            raise click.UsageError(f"{flag} is given twice for {twice!r}. Give it once.")

    def take(kind: Any) -> dict[str, Any]:
        """The given flags that are named like a field of this dataclass."""
        own = {field.name: values.pop(field.name, None) for field in dataclasses.fields(kind)}
        return {name: value for name, value in own.items() if value is not None}

    options, named = ReplayOptions(**take(ReplayOptions)), take(Request)
    request = Request(
        **named,
        options=parse(values, ReadOptions, "wrong option"),
        ranges=dict(ranges),
        kinds=dict(kinds),
        columns={name: tuple(t for n, t in titles if n == name) for name, _ in titles},
    )
    replay(request, common, options)
