"""Printing each measured figure beside its target, and failing on a miss."""

from dataclasses import dataclass, field
from typing import NamedTuple

import click

from driftbus_shared.errors import DriftbusError


class Figure(NamedTuple):
    """`met` is None for a figure that is only reported."""

    name: str
    measured: str
    target: str
    met: bool | None


@dataclass
class Scorecard:
    figures: list[Figure] = field(default_factory=list)

    def add(self, name: str, measured: str, target: str = "", met: bool | None = None) -> None:
        self.figures.append(Figure(name, measured, target, met))
        mark = {True: "ok", False: "MISS", None: ""}[met]
        mark = click.style(f"{mark:<4}", fg="green" if met else "red")
        click.echo(f"{mark}  {name:<52} {measured:>12}  {target}".rstrip())

    def close(self) -> None:
        """Raise if any target was missed, so that the command exits 1."""
        judged = [figure for figure in self.figures if figure.met is not None]
        if missed := [figure.name for figure in judged if not figure.met]:
            raise DriftbusError(f"missed {len(missed)} of {len(judged)}: {'; '.join(missed)}")
        click.echo(f"Targets met: {len(judged)} of {len(judged)}.")
