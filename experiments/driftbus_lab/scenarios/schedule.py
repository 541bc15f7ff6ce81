"""The `[schedule]` table: which concept each device has, from which sample on."""

from itertools import pairwise
from typing import Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from driftbus_shared.config import Frozen
from driftbus_shared.spec import Name

Timeline = tuple[tuple[NonNegativeInt, str], ...]
"""Pairs of a first sample and the concept or shift that starts there."""


class Staggered(Frozen):
    """Device i has its drift k, to `order[k + 1]`, at `first + stagger · i + period · k`."""

    devices: int = Field(ge=1, le=10_000)
    order: tuple[str, ...] = Field(min_length=1)
    first: PositiveInt = 1000
    stagger: NonNegativeInt = 0
    period: PositiveInt = 1000

    def timelines(self) -> dict[str, Timeline]:
        return {
            name: tuple(
                (self.first + self.stagger * i + self.period * (k - 1) if k else 0, concept)
                for k, concept in enumerate(self.order)
            )
            for i, name in enumerate(_names(self.devices))
        }


class Grid(Frozen):
    """A row per `step` samples. Each character is one device's concept."""

    step: PositiveInt
    rows: tuple[str, ...] = Field(min_length=1)

    def timelines(self) -> dict[str, Timeline]:
        return {
            name: tuple(
                (t * self.step, row[i])
                for t, row in enumerate(self.rows)
                if t == 0 or row[i] != self.rows[t - 1][i]
            )
            for i, name in enumerate(_names(len(self.rows[0])))
        }

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.rows[0] or any(len(row) != len(self.rows[0]) for row in self.rows):
            raise ValueError("all rows must have one character per device")
        return self


class Schedule(Frozen):
    """A change takes `ramp` samples. `mix` draws each of them from the old or the new concept,
    with a chance that moves linearly; `morph` moves the rule itself."""

    ramp: NonNegativeInt = 0
    transition: Literal["mix", "morph"] = "mix"
    staggered: Staggered | None = None
    grid: Grid | None = None
    devices: dict[Name, Timeline] = Field(default_factory=dict)

    def timelines(self) -> dict[str, Timeline]:
        """By device. An entry of `devices` adds a device, or replaces its generated timeline."""
        pattern = self.staggered or self.grid
        return (pattern.timelines() if pattern else {}) | self.devices

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.staggered and self.grid:
            raise ValueError("give either staggered or grid, not both")
        if not (timelines := self.timelines()):
            raise ValueError("needs one of the tables staggered, grid and devices")
        for device, timeline in timelines.items():
            if not timeline or timeline[0][0] != 0:
                raise ValueError(f"{device} needs a concept that starts at sample 0")
            for (before, _), (start, _) in pairwise(timeline):
                if start <= before:
                    raise ValueError(f"{device}: starts must rise, but {start} follows {before}")
                if before and start < before + self.ramp:
                    raise ValueError(f"{device}: the change at {start} begins within the last ramp")
        return self


def _names(count: int) -> list[str]:
    return [f"device-{i:0{len(str(count - 1))}}" for i in range(count)]
