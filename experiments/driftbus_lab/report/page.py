"""Rendering the parts of a report as one HTML page that needs no other file."""

import base64
import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from driftbus_lab.report.table import Table, show
from driftbus_shared.palette import colour, ink

MAX_ROWS = 1500
"""Of one table on the page. Its CSV file has them all."""


class Headline(NamedTuple):
    label: str
    value: str
    detail: str


class Plot(NamedTuple):
    """One without `png` does not apply to the run. `data` are the tables of what it shows."""

    name: str
    caption: str
    png: bytes | None
    data: Sequence[Table] = ()


class Section(NamedTuple):
    """`lead` is a finding, shown above the parts."""

    title: str
    parts: Sequence[Plot | Table]
    lead: str = ""

    @property
    def shown(self) -> list[Plot | Table]:
        return [part for part in self.parts if (part.png if isinstance(part, Plot) else part.rows)]


def write_page(
    folder: Path,
    sections: Sequence[Section],
    config: Mapping[str, Any],
    **head: object,
) -> None:
    """Write `report.html`, `plots/` and `tables/`. `head` fills the rest of the template.

    The files of an earlier report are replaced, or removed if their part does not apply any more.
    """
    page = _template().render(
        **{"overview": None, "headlines": (), "glossary": (), "evidence": {}, "devices": {}} | head,
        sections=[section for section in sections if section.shown or section.lead],
        settings=dict(flatten(config)),
        max_rows=MAX_ROWS,
    )
    for part in (part for section in sections for part in section.parts):
        if isinstance(part, Plot):
            path = _vacate(folder / "plots" / f"{part.name}.png", needed=bool(part.png))
            if part.png:
                path.write_bytes(part.png)
        for table in part.data if isinstance(part, Plot) else [part]:
            path = _vacate(folder / "tables" / f"{table.name}.csv", needed=bool(table.rows))
            if table.rows:
                table.write_csv(path)
    _vacate(folder / "report.html", needed=True).write_text(page, "utf-8", errors="replace")


def _vacate(path: Path, *, needed: bool) -> Path:
    """Unlinking first also keeps us from writing through a link, into a file that is not ours."""
    with contextlib.suppress(FileNotFoundError):
        path.unlink()
    if needed:
        path.parent.mkdir(exist_ok=True)
    return path


def _template() -> Template:
    environment = Environment(
        loader=PackageLoader("driftbus_lab.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        show=show, colour=colour, ink=ink, base64=lambda data: base64.b64encode(data).decode()
    )
    environment.tests["plot"] = lambda part: isinstance(part, Plot)
    return environment.get_template("report.html")


def flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Nested settings under dotted keys, without the empty ones."""
    for key, value in values.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{key}.")
        elif value not in (None, []):
            yield (
                prefix + key,
                ", ".join(map(show, value)) if isinstance(value, list) else show(value),
            )
