"""What passes between a device's input and its core."""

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


@dataclass(slots=True)
class Prediction:
    """What the agent answered for its sample number `index`. Hand it back with the label.

    `value` is in the terms of `Sample.y`, and `output` is as the learners give it. `memo` is the
    policy's own note on how it got there.
    """

    index: int
    x: Array
    value: float
    output: Array
    cluster: int | None
    version: int | None
    adapting: bool
    memo: object
