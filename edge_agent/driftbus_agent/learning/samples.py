"""What a policy learns from."""

from dataclasses import dataclass

from driftbus_shared.model import Array


@dataclass(slots=True)
class Sample:
    """A labelled sample. `y` is a class's position in the spec, or the target in raw units.

    `failed` are the positions in `x` that hold a stand-in for a failed sensor's reading.
    """

    index: int
    x: Array
    y: float
    failed: tuple[int, ...] = ()
