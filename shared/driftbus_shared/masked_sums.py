"""The terms of a masked sum, which both sides use. docs/protocol.md describes its steps.

The coordinator sees only the sum of a group's vectors. Each *subject* has one sum after another, in
*generations*. A generation has one public recipe, and a device is in at most one of its groups.
"""

import zlib
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Annotated, Any, Literal, NamedTuple, Self, TypeAlias, TypeVar

import msgpack
from pydantic import BaseModel, Field, model_validator

from driftbus_shared.config import Frozen
from driftbus_shared.model import Array
from driftbus_shared.spec import MIN_SAMPLES

MIN_MEMBERS = 3
MAX_MEMBERS = 64
MAX_PART = 2**20
"""Bytes of numbers in one part, and of terms in one recipe."""
MAX_SUBJECTS = 16
"""For one device at a time."""

_LARGEST_TERMS = 4 * MAX_PART
"""Once they are unpacked."""

T = TypeVar("T", bound=BaseModel)
_Count = Annotated[int, Field(ge=0, lt=2**53)]
Kind: TypeAlias = Literal["model", "scaling", "target", "normal", "noised", "weights"]
MODELS: tuple[Kind, ...] = ("model", "weights")
"""Under `privacy.mask_weights`, a device is never `alone` in a sum of these kinds."""


class BadInvitation(ValueError):
    """No part can be made for it, so the device declines."""


class Subject(NamedTuple):
    """Cluster 0 is the whole fleet, or for a model, the devices of a fleet that has no cluster."""

    kind: Kind
    cluster: _Count = 0

    def __str__(self) -> str:
        return f"{self.kind}/{self.cluster}"


class Samples(NamedTuple):
    """A device's numbers would rest on `total` samples. `new` ones are in no sum yet."""

    new: _Count
    total: _Count


class Recipe(Frozen):
    """How each member makes its `length` numbers. They are cut off at ±`bound`, and travel as
    integers of so many `bits`, in steps of at most `bound` / 2^(`bits` - 9).

    A group's sum is opened only if it has `least_new` new samples. `terms` are the kind's own.
    The coordinator's driver sets `seed`, which is fresh in each generation, and `alone`: the fleet
    has fewer than three devices, so each is a group by itself, and nothing hides its numbers.
    """

    length: Annotated[int, Field(ge=1)]
    bits: Annotated[int, Field(ge=32, le=1024, multiple_of=32)]
    bound: Annotated[float, Field(ge=1e-100, le=1e100)]
    least_new: Annotated[_Count, Field(ge=MIN_SAMPLES)] = MIN_SAMPLES
    terms: Annotated[bytes, Field(max_length=MAX_PART, strict=True)] = b""
    seed: _Count = 0
    alone: bool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.size > MAX_PART:
            raise ValueError(f"a part would have {self.size} bytes; the limit is {MAX_PART}")
        return self

    @property
    def size(self) -> int:
        """Of a part, in bytes."""
        return self.length * self.bits // 8

    def read(self, kind: type[T]) -> T:
        """The `terms`, as they were given to `pack_terms`."""
        try:
            packed = zlib.decompressobj().decompress(self.terms, _LARGEST_TERMS)
            return kind.model_validate(msgpack.unpackb(packed))
        except (ValueError, zlib.error, msgpack.UnpackException):
            raise BadInvitation(f"its terms are no {kind.__name__}") from None


def pack_terms(terms: BaseModel) -> bytes:
    """Compressed, since they are most of a sum's traffic, and a model's hold many zeros."""
    return zlib.compress(msgpack.packb(terms.model_dump(exclude_none=True)))


class Addend(NamedTuple):
    """What one device adds to a sum. Fractions keep more digits than a double has.

    `mark` says how far these samples reach, such as an index. It stays on the device, also through
    a restart, and comes back in `Summand.spent`. `fields` travel beside the numbers, unmasked.
    """

    numbers: Array | Sequence[Fraction]
    samples: Samples
    mark: int
    fields: Mapping[str, Any] = {}


def renewable(samples: Samples) -> bool:
    """Whether figures over a device's whole life have changed enough to go into another sum. If
    only one member's had, the difference of the two sums would be that member's."""
    return samples.new >= max(2, min(samples.total / 8, 64))


def enough_alone(samples: Samples) -> bool:
    """With no one to hide among, the floor is a device's own, and its count must have doubled."""
    return min(samples) >= MIN_SAMPLES and 2 * samples.new >= samples.total
