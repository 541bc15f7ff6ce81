"""What a scenario knows and the fleet must not: only the scorer and the oracle may read it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from driftbus_lab.plan import Stream
from driftbus_shared.model import Array


@dataclass(frozen=True)
class Truth:
    """The true concept of every sample, and where each drift starts.

    `concepts` holds the names. `concept[device]` has one integer per accepted sample, a position
    in `concepts`; during a gradual drift it is the concept that the sample was drawn from.
    `drifts[device]` lists, in rising order, the index of the first sample of each drift (of its
    ramp, if it is gradual). `unseen` holds noise-free samples of each concept, by name, that no
    device was given; it is empty where there are none, as with a fault injected into real data.
    """

    concepts: Sequence[str]
    concept: Mapping[str, Array]
    drifts: Mapping[str, Sequence[int]]
    unseen: Mapping[str, Stream] = field(default_factory=dict)
