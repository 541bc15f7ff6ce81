"""`evidence.jsonl`: the readings around each finding's onset, one finding to a line."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import Field, FiniteFloat, ValidationError, model_validator

from driftbus_lab.excerpts import Excerpt, Outline
from driftbus_lab.run_folder.logs import Note, Skipped, lines
from driftbus_shared.config import Frozen, explain
from driftbus_shared.findings import Kind
from driftbus_shared.messages import Count
from driftbus_shared.model import Array

_Values = list[FiniteFloat | None]


class _Outline(Frozen):
    low: _Values = Field(min_length=1)
    high: _Values
    peers: tuple[FiniteFloat, FiniteFloat] | None


class _Line(Frozen):
    device: str
    kind: Kind
    column: str | None
    since_index: Count
    opened_index: Count
    rows: list[Count]
    read: dict[str, _Values]
    expected: _Values | None
    outline: _Outline | None

    @model_validator(mode="after")
    def _check(self) -> Self:
        series = [*self.read.values(), self.rows if self.expected is None else self.expected]
        if any(len(values) != len(self.rows) for values in series):
            raise ValueError("expected one value for each row")
        if self.column is not None and (self.column not in self.read or self.expected is None):
            raise ValueError("the finding's own column is missing")
        if self.outline and len(self.outline.low) != len(self.outline.high):
            raise ValueError("the outline's two bounds differ in length")
        return self


def write_evidence(path: Path, excerpts: Iterable[Excerpt]) -> None:
    with path.open("w", encoding="utf-8") as file:
        for one in excerpts:
            values = one._asdict() | {"outline": one.outline and one.outline._asdict()}
            file.write(f"{json.dumps(values, default=_listed, separators=(',', ':'))}\n")


def _listed(values: Array) -> list[float | None]:
    return list(np.where(np.isfinite(values), values.astype(object), np.array(None)).tolist())


def read_evidence(path: Path, note: Note) -> list[Excerpt]:
    """A run without findings has no such file, and nor has one of a release before 0.3.0."""
    excerpts, skipped = [], Skipped()
    for number, text in enumerate(lines(path) if path.exists() else (), 1):
        try:
            line = _Line.model_validate_json(text)
        except ValidationError as error:
            skipped.add(path, number, explain(error))
            continue
        whole = line.outline
        excerpts.append(
            Excerpt(
                *(line.device, line.kind, line.column, line.since_index, line.opened_index),
                rows=np.array(line.rows, int),
                read={name: np.array(values, float) for name, values in line.read.items()},
                expected=None if line.expected is None else np.array(line.expected, float),
                outline=Outline(
                    np.array(whole.low, float), np.array(whole.high, float), whole.peers
                )
                if whole
                else None,
            )
        )
    skipped.report(note)
    return excerpts
