"""What a fleet run takes and what it gives back, whatever the transport."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from driftbus_agent.policies import Membership, Policy
from driftbus_coordinator.core.settings import CoordinatorSettings
from driftbus_lab.excerpts import Excerpt
from driftbus_shared.findings import Unjudged
from driftbus_shared.messages import Version
from driftbus_shared.model import Array, Model
from driftbus_shared.shared_model import SharedModel
from driftbus_shared.spec import FleetSpec

Event: TypeAlias = dict[str, Any]
"""One line of `events.jsonl`."""

NO_CLUSTER = -1


class Stream(NamedTuple):
    """One device's accepted rows, as its `Encoder` reads them, with NaN for what is missing.

    `x` has a column for each feature, `time` is in Unix seconds, and `y` is the target: all NaN
    if there is none.
    """

    x: Array
    y: Array
    time: Array | None = None


@dataclass(frozen=True)
class Plan:
    """Devices advance together, `rate` samples to a second of the fleet's virtual clock.

    Streams with times advance in time order. Each label arrives `label_delay` after its sample,
    in rows or as a duration such as "2h". Only every `label_every`th does, and none on the devices
    in `unlabelled`, but all are scored. `policy` builds a device's policy from its name, in place
    of the one that the spec names.
    """

    spec: FleetSpec
    streams: Mapping[str, Stream]
    seed: int = 0
    learner: str = "auto"
    initial: Model | None = None
    settings: CoordinatorSettings = field(default_factory=CoordinatorSettings)
    rate: float = 10.0
    label_delay: int | str = 0
    label_every: int = 1
    unlabelled: frozenset[str] = frozenset()
    policy: Callable[[str, Membership], Policy] | None = None


class Trace(NamedTuple):
    """One value per accepted sample of a device, in the terms of `Stream.y`.

    `width` reaches from a prediction to either end of its interval, and is NaN where it had none.
    The labels and predictions of a `circular` trace are angles.
    """

    label: Array
    prediction: Array
    cluster: Array
    time: Array | None = None
    width: Array | None = None
    circular: bool = False

    def since(self, start: int) -> "Trace":
        arrays = (None if part is None else part[start:] for part in self[:5])
        return Trace._make([*arrays, self.circular])


@dataclass
class Record:
    """`versions` holds every model that was made, and `clusters` the ids live at the end.

    Bytes are topics plus payloads, as all devices together sent and received them. `unjudged` has
    the columns that each device could not judge at the end, if that is known. `evidence` has the
    readings around each finding that a device opened. `uninformed` counts the answers that no
    label stood behind. `shared` has the last shared models.
    """

    traces: dict[str, Trace]
    events: list[Event]
    versions: list[Version]
    clusters: list[int]
    bytes_up: int = 0
    bytes_down: int = 0
    unjudged: dict[str, dict[str, Unjudged]] | None = None
    evidence: list[Excerpt] = field(default_factory=list)
    uninformed: int = 0
    shared: dict[int, SharedModel] = field(default_factory=dict)


class Observer:
    """Follows a run while it goes. Override what you need.

    On a broker, one that `wants_page` gets the live page, and a `pace` holds each device to that
    many samples a real second. At the end, the page says where the `report` will be.
    """

    wants_page = False
    pace: float | None = None
    report: str | None = None

    def on_broker(self, host: str, port: int, product: str) -> None:
        """The fleet is about to connect to `product`: Mosquitto, amqtt or a given broker."""

    def on_page(self, url: str) -> None:
        """The coordinator's live page is up."""

    async def on_last_sample(self) -> None:
        """The page has been looked at, and stays up until this returns."""

    def on_progress(self, done: int, total: int) -> None:
        """`done` of `total` samples have been fed."""

    def on_event(self, event: Event) -> None:
        """The coordinator has published `event`."""
