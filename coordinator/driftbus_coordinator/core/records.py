"""Every kind of record that the coordinator stores beside its clusters and devices.

A record is a JSON object under a kind and a key. Kinds, keys and fields are the store's format.
"""

import base64
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, Any, Generic, Literal, NotRequired, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, PlainSerializer, field_validator
from typing_extensions import TypedDict

from driftbus_coordinator.core.effects import Event
from driftbus_shared import codec
from driftbus_shared.finding_events import FindingEvent
from driftbus_shared.findings import Finding, Numbered, Symptom, Unjudged
from driftbus_shared.normal_sum import Opened
from driftbus_shared.shared_model import SharedModel
from driftbus_shared.spec import Scaling
from driftbus_shared.sums import Sums
from driftbus_shared.verdicts import Word

R = TypeVar("R")


@dataclass(frozen=True)
class Table(Generic[R]):
    """`time` names the field that is in Unix seconds, and so moves when the clock is set."""

    kind: str
    time: str | None = None
    from_json: Callable[[Any], R] = lambda record: record

    def of_route(self, id: str) -> Self:
        return replace(self, kind=f"{self.kind}/{id}")


class FindingEntry(BaseModel):
    """`number` is that of the finding's event, and None until there is one. It gets none while it
    is `excused`: the cluster that explains it has been judged normal."""

    finding: Finding
    number: int | None = None
    excused: bool = False


class DeviceFindings(BaseModel):
    """As of the report `seq`. `over` has the latest that closed, with their two indices."""

    boot: int = 0
    seq: int = 0
    stream: int | None = None
    entries: list[FindingEntry] = []
    over: list[tuple[Symptom, int, int]] = []
    unjudged: dict[str, Unjudged] | None = None

    @field_validator("entries", mode="before")
    @classmethod
    def _without_faint(cls, entries: list[Any]) -> list[Any]:
        """Release 0.2.0 also stored `faint` findings, which it published only as the fleet's."""
        return [e for e in entries if e["number"] is not None or not e["finding"].get("faint")]


class PastSum(BaseModel):
    """An opened sum of figures over its `members`' whole lives. Those that are `current` have been
    in no later one."""

    members: list[str]
    current: list[str]

    @property
    def share(self) -> float:
        return len(self.current) / len(self.members)


class NormalSum(PastSum):
    groups: list[Opened]


class NormalPool(BaseModel):
    """While it is `unsettled`, its references are on the move."""

    serial: int = 0
    sums: list[NormalSum] = []
    unsettled: bool = False


class ScalingSum(PastSum):
    rows: int
    sums: Sums


class ScalingPool(BaseModel):
    """`pooled` counts devices. `bounds` has the reach, widest and wide of each column that has any.
    While it is `unsettled`, they are on the move. `inherited` is from clusters older than it."""

    layout: int
    pooled: Sums
    history: list[ScalingSum] = []
    inherited: Sums | None = None
    bounds: dict[str, list[float]] = {}
    unsettled: bool = False


class ScalingRecord(BaseModel):
    layout: int
    scaling: Scaling


class DeviceNumbers(BaseModel):
    """`serial` counts the numbers that a device's findings were ever given."""

    serial: int = 0
    latest: list[Numbered] = []


class Noted(TypedDict):
    """The latest notes that were published of a device's stream."""

    stream: int | None
    checksums: list[int]


class Remark(TypedDict):
    """When the operator did something, and why."""

    time: float
    note: str | None


class Judgement(Remark):
    """A verdict on the finding whose `event` this is, as that stood then.

    `findings` has that of each device that it stands for. `id` and `seconds` are those of a
    `Verdict`, and `order` is the id of the event that gave it, or undid it.
    """

    verdict: Word
    id: int
    order: int
    seconds: float
    event: FindingEvent
    findings: dict[str, Finding]


def _judgement(record: Any) -> Any:
    return record | {"findings": {n: Finding(**one) for n, one in record["findings"].items()}}


class Enrolment(TypedDict):
    state: Literal["enrolled", "revoked"]
    time: float
    forgotten: NotRequired[bool]


class Entered(TypedDict):
    """A device joined a cluster that alerts, with the event of this id."""

    time: float
    event: int


class ClusterName(TypedDict):
    name: str
    alert: bool


class Rollback(TypedDict):
    version: int


def _from_text(model: object) -> object:
    is_text = isinstance(model, str)
    return codec.from_blob(base64.b64decode(str(model)), SharedModel) if is_text else model


def _to_text(model: SharedModel) -> str:
    return base64.b64encode(codec.to_blob(model)).decode()


class SharedRecord(BaseModel):
    """A cluster's latest shared models, each with the cluster's version when it came into force.

    None stands for a time without one. `serial` is that of the last, and `labels` have been new
    to its generations. The fewer those are, the sooner the next is due.
    """

    serial: int
    layout: int
    labels: int
    models: list[
        tuple[
            int,
            Annotated[SharedModel, BeforeValidator(_from_text), PlainSerializer(_to_text)] | None,
        ]
    ]

    @property
    def current(self) -> SharedModel | None:
        return self.models[-1][1]

    def before(self, version: int) -> SharedModel | None:
        """The one in force when `version` was made, if that is still kept."""
        return next((model for since, model in reversed(self.models) if since < version), None)


class Outage(TypedDict):
    since: float


class Uptime(TypedDict):
    """When the coordinator was last known to run, and the latest spans in which it did not."""

    time: float
    downtimes: list[tuple[float, float]]


class Scope(TypedDict):
    """None stands for any. The empty `device` is the fleet as a whole."""

    device: str | None
    kind: str | None
    column: str | None


class Mute(Scope):
    until: float
    note: str | None


class OpenAlert(TypedDict):
    alert: Event
    muted: bool


class RouteState(TypedDict):
    """Release 0.2.0 stored no `name` and no `server`."""

    problem: str | None
    dropped: int
    name: NotRequired[str]
    server: NotRequired[str]


class QueuedAlert(TypedDict):
    """`about` is the key of its condition."""

    about: str
    time: float
    alert: Event


class AlertGap(TypedDict):
    """From `since` until `time`, alerts may have opened that a restored store has no record of."""

    since: float
    time: float


class DeviceNews(TypedDict):
    """A device's public key, and its new and total samples by subject, under the spec `layout`.

    `revealed` has the group and the new samples of its latest revealed part. `repeats` says how
    many of its new samples may be in a sum already, as it forgot a reveal in a restart at `time`.
    """

    boot: int
    seq: int
    epoch: int
    layout: int
    key: str
    samples: dict[str, list[int]]
    revealed: dict[str, list[int]]
    repeats: dict[str, int]
    time: float


class SumGeneration(TypedDict):
    id: int
    recipe: str
    patient: bool


class SumSubject(TypedDict):
    """`failures` sets how long members that are offline are waited for. `taken` says whether any
    sum has been, under this spec's `layout` and in this `epoch`."""

    epoch: int
    layout: int
    taken: bool
    failures: int
    generation: SumGeneration | None


class PartWork(TypedDict):
    """The span and the scores that came with an update's part."""

    first: int
    last: int
    count: int
    scores: list[tuple[int, int, float, int]]


class UpdateLimit(TypedDict):
    """The `usual` length of a member's update in the last masked round."""

    usual: float


class BlankCluster(TypedDict):
    """Its founder's `losses` with the models of the trained clusters, by cluster."""

    losses: dict[str, float]


class SumGroup(TypedDict):
    """It has been at this `step` `since` then. `keys` are its members', and `parts` has the name
    and the new and total samples of each part in `total`, which is in base64."""

    subject: str
    step: Literal["collecting", "revealing", "opened"]
    since: float
    keys: dict[str, str]
    parts: dict[str, list[int]]
    revealed: list[str]
    total: str
    work: NotRequired[dict[str, PartWork]]


# By device.
SUM_NEWS = Table[DeviceNews]("sum news", "time")
HEALTH = Table[DeviceFindings]("health", from_json=DeviceFindings.model_validate)
NUMBERS = Table[DeviceNumbers]("numbers", from_json=DeviceNumbers.model_validate)
NOTED = Table[Noted]("noted")
QUARANTINED = Table[Remark]("quarantine", "time")
ENROLMENTS = Table[Enrolment]("enrolment", "time")
ENTERED = Table[Entered]("entered", "time")
ERROR_CURVES = Table[str]("error curve")  # Pairs of time and loss, as base64 of big-endian doubles.
# By cluster.
NAMES = Table[ClusterName]("name")
ROLLBACKS = Table[Rollback]("rollback")
BLANK = Table[BlankCluster]("blank cluster")
UPDATE_LIMITS = Table[UpdateLimit]("update limit")
SHARED = Table[SharedRecord]("shared model", from_json=SharedRecord.model_validate)  # Also 0.
# By the number of an open finding. Another condition is acknowledged under its key.
OPEN_FINDINGS = Table[FindingEvent]("finding", "time")
ACKNOWLEDGED = Table[Remark]("acknowledged", "time")
# By the number of a finding, open or closed.
VERDICTS = Table[Judgement]("verdict", "time", _judgement)
# Of masked sums.
SUM_SUBJECTS = Table[SumSubject]("sum subject")  # By subject.
SUM_GROUPS = Table[SumGroup]("sum group", "since")  # By id, while their generation is open.
SUM_COUNTER = Table[dict[str, int]]("sum counter")  # Under "group", the `last` id.
# Of the fleet.
NORMAL_POOL = Table[NormalPool]("normal pool", from_json=NormalPool.model_validate)
# By subject, and by cluster, where 0 is the fleet.
SCALING_POOLS = Table[ScalingPool]("scaling pool", from_json=ScalingPool.model_validate)
SCALING = Table[ScalingRecord]("scaling", from_json=ScalingRecord.model_validate)
UNDONE_VERDICTS = Table[Judgement]("undone verdict", "time", _judgement)  # By id.
FORMER_SPECS = Table[dict[str, Any]]("former spec")  # A `FleetSpec`, by its data's fingerprint.
OUTAGES = Table[Outage]("outage", "since")  # Under "broker", while that is lost.
UPTIME = Table[Uptime]("uptime", "time")  # Under "coordinator".
MUTES = Table[Mute]("mute", "until")  # By scope.
OPEN_ALERTS = Table[OpenAlert]("told")  # By the key of their condition.
ALERT_GAPS = Table[AlertGap]("unknown alerts")
ROUTES = Table[RouteState]("route")  # By id.
# One of each for every route.
OUTBOX = Table[QueuedAlert]("outbox", "time")  # By a running number.
DELIVERED = Table[QueuedAlert]("delivered")  # What the receiver holds as open, by `alert_id`.

_TABLES = {table.kind: table for table in list(globals().values()) if isinstance(table, Table)}


def table_of(kind: str) -> Table[Any]:
    """A kind that only an earlier release used is left as it is."""
    return replace(_TABLES.get(kind.partition("/")[0], Table(kind)), kind=kind)
