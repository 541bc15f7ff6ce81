"""Printing each measured figure beside its target, and failing on a miss."""

import click

from driftbus_shared.errors import DriftbusError


class Scorecard:
    def __init__(self) -> None:
        self._judged: list[tuple[str, bool]] = []

    def add(self, name: str, measured: str, target: str = "", met: bool | None = None) -> None:
        """`met` is None for a figure that is only reported."""
        if met is not None:
            self._judged.append((name, met))
        mark = {True: "ok", False: "MISS", None: ""}[met]
        mark = click.style(f"{mark:<4}", fg="green" if met else "red")
        click.echo(f"{mark}  {name:<52} {measured:>12}  {target}".rstrip())

    def close(self) -> None:
        """Raise if any target was missed, so that the command exits 1."""
        total = len(self._judged)
        if missed := [name for name, met in self._judged if not met]:
            raise DriftbusError(f"missed {len(missed)} of {total}: {'; '.join(missed)}")
        click.echo(f"Targets met: {total} of {total}.")
