"""What one kind of masked sum does on the coordinator. `masked_sums.py` does all the rest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Protocol

from driftbus_coordinator.core.records import PartWork
from driftbus_shared import masks
from driftbus_shared.masked_sums import Recipe, Samples, Subject
from driftbus_shared.model import Array


@dataclass(frozen=True)
class Group:
    """Devices by name, with the samples that each says it has."""

    members: Mapping[str, Samples]

    @property
    def new(self) -> int:
        return sum(min(samples) for samples in self.members.values())

    @property
    def total(self) -> int:
        return sum(samples.total for samples in self.members.values())


@dataclass(frozen=True)
class OpenedSum(Group):
    """`members` are those that contributed. Nobody can check a part: a broken member can make the
    numbers anything, up to 256 times the recipe's bound."""

    recipe: Recipe
    vector: bytes
    work: Mapping[str, PartWork] = field(default_factory=dict)

    @property
    def numbers(self) -> Array:
        return masks.doubles(self.vector, self.recipe)

    @property
    def exact(self) -> list[Fraction]:
        return masks.fractions(self.vector, self.recipe)


class Summation(Protocol):
    def plan(self, subject: Subject, groups: Sequence[Group]) -> Recipe | None:
        """The recipe for these groups, if a generation is due. Each has at least 30 new samples.

        It is asked often, also about groups that are never invited, so it must change nothing.
        A group with fewer new samples than the recipe's `least_new` is left out.
        """

    def take(self, subject: Subject, recipe: Recipe, sums: Sequence[OpenedSum]) -> None:
        """Called once for a generation, with the sums that could be opened, if there are any.

        They may have fewer members than was planned. No device is in two of them.
        """
