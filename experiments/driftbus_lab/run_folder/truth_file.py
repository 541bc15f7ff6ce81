"""`truth.json`, in a run folder or beside an exported scenario. It holds no unseen data."""

from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import Field, NonNegativeInt, model_validator

from driftbus_lab.plan import Trace
from driftbus_lab.run_folder.stored import read_json, write_json
from driftbus_lab.truth import Truth
from driftbus_shared.config import Frozen
from driftbus_shared.errors import UserError, unknown

MAX_SAMPLES = 50_000_000


class _Device(Frozen):
    """`stretches` are pairs of a first index and the position of the concept from there on."""

    samples: int = Field(ge=0, le=MAX_SAMPLES)
    drifts: list[NonNegativeInt]
    stretches: list[tuple[NonNegativeInt, NonNegativeInt]]

    @property
    def edges(self) -> list[int]:
        return [*(first for first, _ in self.stretches), self.samples]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.edges[0] != 0 or any(a >= b for a, b in pairwise(self.edges)):
            raise ValueError("stretches must start at 0, rise, and end before samples")
        if any(a >= b for a, b in pairwise(self.drifts)):
            raise ValueError("drifts must rise")
        return self


class _File(Frozen):
    concepts: list[str] = Field(min_length=1)
    devices: dict[str, _Device]

    @model_validator(mode="after")
    def _check(self) -> Self:
        for name, device in self.devices.items():
            if any(concept >= len(self.concepts) for _, concept in device.stretches):
                raise ValueError(f"devices.{name}.stretches: a concept is not among concepts")
        return self


def write_truth(path: Path, truth: Truth) -> None:
    devices = {}
    for name, concept in truth.concept.items():
        firsts = np.flatnonzero(np.diff(concept.astype(int), prepend=-1))
        devices[name] = {
            "samples": len(concept),
            "drifts": [int(start) for start in truth.drifts.get(name, ())],
            "stretches": np.column_stack([firsts, concept[firsts].astype(int)]).tolist(),
        }
    write_json(path, {"concepts": list(truth.concepts), "devices": devices}, indent=None)


def read_truth(path: Path, traces: Mapping[str, Trace]) -> Truth:
    """Refuses a truth that does not cover all of `traces`."""
    file = read_json(path, _File)
    for name, trace in traces.items():
        if name not in file.devices:
            raise UserError(f"{path}: {unknown('device', name, file.devices)}")
        if len(trace.label) > (samples := file.devices[name].samples):
            raise UserError(
                f"{path} has {samples:,} samples of {name}, but its log reaches index "
                f"{len(trace.label) - 1:,}. Did the agent start with an empty state folder?"
            )
    return Truth(
        concepts=file.concepts,
        concept={
            name: np.repeat(np.array([c for _, c in d.stretches], np.int32), np.diff(d.edges))
            for name, d in file.devices.items()
        },
        drifts={name: device.drifts for name, device in file.devices.items()},
    )
