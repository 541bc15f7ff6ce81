"""What the coordinator knows. The fields above each `# Not stored` line survive a restart."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from driftbus_coordinator.aggregation.pending_update import PendingUpdate
from driftbus_coordinator.core.token_bucket import TokenBucket
from driftbus_shared.member_state import MemberEvent, MemberState, Patience
from driftbus_shared.model import Model
from driftbus_shared.shared_model import SharedModel
from driftbus_shared.spec import Scaling

FIGURES = (
    "origin",
    "rows",
    "rejected",
    "rejected_run",
    "loss",
    "release",
    "layout",
    "other_protocol",
    "cloned",
    "uncounted_since",
    "borrowed",
    "failed",
    "arrivals",
    "scored",
)
"""What a device last said of itself. These JSON values are stored too, up to a minute late."""


@dataclass(slots=True)
class DeviceRecord:
    """`moved`, `founded` and `reports` are `seq` numbers of the device's present `boot`."""

    name: str
    boot: int | None = None
    stream: int | None = None
    cluster: int | None = None
    moved: int = 0
    founded: int = 0
    reports: list[int] = field(default_factory=list)
    spent: int = 0
    online: bool = False
    heard: float = 0.0
    origin: int | None = None
    """The `stream` that the device names, once a rewind has given it another here."""
    rows: int = 0
    rejected: int = 0
    """Since its agent started."""
    rejected_run: int = 0
    """How many were rejected since the last heartbeat that showed new rows, over all restarts."""
    loss: float | None = None
    release: str | None = None
    layout: int | None = None
    other_protocol: int | None = None
    """The version that its agent speaks, if not ours. Only its presence is known meanwhile."""
    cloned: float | None = None
    """When another agent's hello under this name was last refused."""
    uncounted_since: float | None = None
    """Since when it has had work for a round that has not counted, once that is too long."""
    attendance: MemberState = MemberState.PROMPT
    """Only whether it is `slow` is stored."""
    borrowed: int | None = None
    """The cluster whose model it serves while it is in none."""
    failed: int = 0
    """How many messages its agent has had to take back since it started."""
    arrivals: Sequence[tuple[int, int]] = ()
    """The latest clusters that it has been in, each with the index at which it arrived."""
    scored: int = 0
    """How many of its stream's labels are in the error by day. It is stored with them."""
    # Not stored
    withholding: bool = False
    """It demands more privacy than the spec offers, and so sends nothing of its rows."""
    booted: float = -math.inf
    former_boots: dict[int, bool] = field(default_factory=dict)
    """Boots that a later one replaced, and whether each has been reported as a clone."""
    messages: TokenBucket = field(default_factory=TokenBucket)
    foundings: TokenBucket = field(default_factory=TokenBucket)
    notes: TokenBucket = field(default_factory=TokenBucket)
    contributed: float = -math.inf
    """When its work last counted, or when it joined its cluster."""
    on_the_way: dict[tuple[str, int], bool] = field(default_factory=dict)
    """By kind and serial, large messages that may yet arrive, and if a heartbeat came since."""

    def note(self, event: MemberEvent) -> None:
        self.attendance = self.attendance.after(event)

    @property
    def slow(self) -> bool:
        return self.attendance is MemberState.SLOW

    @property
    def reachable(self) -> bool:
        """Whether it can be expected to answer."""
        return self.online and self.other_protocol is None


@dataclass(slots=True)
class Round:
    """`silent` are the awaited members that have yet to answer."""

    id: int
    opened: float
    called: float
    silent: set[str]
    updates: dict[str, PendingUpdate] = field(default_factory=dict)


@dataclass(slots=True)
class Cluster:
    """`samples` counts all that went into it, and `used` is when a device last came or went."""

    id: int
    version: int
    model: Model
    loss: float | None = None
    samples: int = 0
    rounds: int = 0
    used: float = 0.0
    # Not stored
    members: set[str] = field(default_factory=set)
    round: Round | None = None
    requested: float = math.inf
    """From when a round is wanted."""
    last_round: float = -math.inf
    kept: dict[str, PendingUpdate] = field(default_factory=dict)
    """Updates that came while no round was open."""
    scalings: dict[int, Scaling] = field(default_factory=dict)
    """Those of the earlier versions whose updates may still count."""
    patience: Patience = field(default_factory=Patience)

    @property
    def updates(self) -> dict[str, PendingUpdate]:
        """What there is so far for the next version."""
        return self.round.updates if self.round else self.kept


class InitialCluster(NamedTuple):
    """One that was trained before the fleet began. Devices judge its maturity by its `version`.

    Without a `model`, it founds nothing, and its `shared` model is that of cluster 0.
    """

    model: Model | None
    loss: float | None = None
    samples: int = 0
    version: int = 0
    shared: SharedModel | None = None


@dataclass(slots=True)
class FleetState:
    """`serial` is the catalog's. `merged` maps each recently merged cluster to a live one."""

    epoch: int
    serial: int = 0
    next_cluster: int = 1
    next_event: int = 1
    merged: dict[int, int] = field(default_factory=dict)
    clusters: dict[int, Cluster] = field(default_factory=dict)
    devices: dict[str, DeviceRecord] = field(default_factory=dict)
    records: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By kind and key. `records.py` has their types."""
