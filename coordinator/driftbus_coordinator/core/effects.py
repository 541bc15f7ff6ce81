"""What the core wants done. A shell stores the changes first, and only then publishes."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from driftbus_shared.model import Model
from driftbus_shared.topics import Publication

Event: TypeAlias = dict[str, Any]

DAY = 86_400


class DayError(NamedTuple):
    """To add to a `day`, counted from 1970 in UTC. The losses are sums over the labels."""

    day: int
    device: str
    labels: int
    loss: float
    baseline: float


class NewVersion(NamedTuple):
    """`origin` is initial, founding, round or rollback."""

    cluster: int
    version: int
    time: float
    origin: str
    devices: int
    samples: int
    model: Model


@dataclass(slots=True)
class Effects:
    """`devices`, `clusters` and `records` name what changed, including what is gone.

    `losses` holds cluster, version and the loss that its members reported for it.
    """

    devices: set[str] = field(default_factory=set)
    clusters: set[int] = field(default_factory=set)
    records: set[tuple[str, str]] = field(default_factory=set)
    catalog: bool = False
    versions: list[NewVersion] = field(default_factory=list)
    losses: list[tuple[int, int, float]] = field(default_factory=list)
    days: list[DayError] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    publications: list[Publication] = field(default_factory=list)

    def add(self, later: "Effects") -> None:
        self.devices |= later.devices
        self.clusters |= later.clusters
        self.records |= later.records
        self.catalog |= later.catalog
        self.versions += later.versions
        self.losses += later.losses
        self.days += later.days
        self.events += later.events
        self.publications += later.publications

    @property
    def changes_state(self) -> bool:
        return bool(self.devices or self.clusters or self.records or self.catalog or self.events)
