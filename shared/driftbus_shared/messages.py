"""Every message on the bus. docs/protocol.md describes how they fit together.

A *loss* is the error rate in classification, and the mean absolute error in raw units in
regression. An *index* counts a device's accepted samples from 0.
"""

from typing import Annotated, ClassVar, Literal, NamedTuple, Self

from pydantic import Field, StringConstraints, model_validator

from driftbus_shared.config import Frozen
from driftbus_shared.findings import Findings, Normals, Numbers, Symptom, Symptoms, UnjudgedColumns
from driftbus_shared.masked_sums import (
    MAX_MEMBERS,
    MAX_PART,
    MAX_SUBJECTS,
    Recipe,
    Samples,
    Subject,
)
from driftbus_shared.model import Change, Model
from driftbus_shared.shared_model import SharedModel
from driftbus_shared.spec import MIN_SAMPLES, FleetSpec, Scaling
from driftbus_shared.verdicts import Verdicts

RELEASE = "0.3.0"
MAX_CLUSTERS = 1024
MAX_LOSS = 1e30
MAX_TIME = 6e10
"""Seconds from 1970, either way. Every calendar can show that."""
LONGEST_WORD = 64
EVIDENCE_PART = 2**15
"""Bytes of readings in one message. Every coordinator takes a message of twice that."""
MAX_PERIODS = 256
LATE_HEARTBEATS = 3
"""For this many heartbeats at most, a late update waits for another member to ask for a round."""

Count = Annotated[int, Field(ge=0, lt=2**53)]
"""Fits SQLite's integers and JSON's numbers."""
Loss = Annotated[float, Field(ge=0, le=MAX_LOSS)]
Time = Annotated[float, Field(ge=-MAX_TIME, le=MAX_TIME)]
Age = Annotated[float, Field(ge=0, le=MAX_TIME)]
Word = Annotated[str, StringConstraints(max_length=LONGEST_WORD)]
ClusterIds = Annotated[tuple[Count, ...], Field(max_length=MAX_CLUSTERS, fail_fast=True)]
Held = Annotated[tuple[tuple[Count, Count], ...], Field(max_length=MAX_CLUSTERS, fail_fast=True)]
"""Pairs of cluster and version."""
Key = Annotated[bytes, Field(min_length=32, max_length=32, strict=True)]
Withheld = Literal["not_shared", "not_kept", "gone"]


class Reason(Frozen):
    """Why a device acted: the test that fired, and the figures that it compared."""

    test: Word
    values: dict[Word, float] = Field(default_factory=dict, max_length=32)


class Span(Frozen):
    """The `count` samples behind a piece of work, with indices from `first` to `last` inclusive."""

    first: Count
    last: Count
    count: Count

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not 1 <= self.count <= self.last - self.first + 1:
            raise ValueError("count does not fit between first and last")
        return self


class Score(NamedTuple):
    """The loss of one version on samples that it has not seen, worth `count` independent ones.

    It travels as an array, since every update has one for each watched cluster.
    """

    cluster: Count
    version: Count
    loss: Loss
    count: Count  # type: ignore[assignment]


class Message(Frozen):
    """`epoch` identifies the coordinator's store. It is 0 from a device that has never met one."""

    kind: ClassVar[str]
    epoch: Count


# From a device


class Up(Message):
    """`boot` is drawn anew each time the agent starts, and `seq` counts messages within it."""

    boot: Count
    seq: Count


class Rewind(Frozen):
    """The device's state has gone back in time, and its samples from `index` on are new ones.

    `spent` is the coordinator's figure as the device last heard it.
    """

    index: Count
    spent: Count


class Hello(Up):
    """`stream` changes only when the device's indices start again from 0.

    `release` is the agent's, and `layout` its spec's fingerprint. A device is `withholding` if it
    demands more privacy than the spec offers. It then sends nothing of its rows.
    """

    kind = "hello"
    stream: Count
    cluster: Count | None = None
    release: Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9.+!_-]{1,64}$")]
    layout: Count
    rewind: Rewind | None = None
    withholding: bool | None = None


class Heartbeat(Up):
    """Also says what the device holds, so that the coordinator can repair what was lost.

    `offered` is the `seq` of an update whose receipt it awaits. `uncounted` is for how many seconds
    it has had work due that has not counted, once that is too long. A device in no cluster may
    serve the model of a `borrowed` one. `failed` counts the messages that it had to take back.
    `congested` says that the broker has yet to confirm the heartbeat before this one.
    `fleet_normal`, `verdicts` and `numbers` are the serials of those that it holds.
    `withholding` is as in `hello`.
    """

    kind = "heartbeat"
    cluster: Count | None = None
    version: Count | None = None
    catalog: Count = 0
    rows: Count = 0
    rejected: Count = 0
    loss: Loss | None = None
    offered: Count | None = None
    uncounted: Annotated[Age, Field(gt=0)] | None = None
    borrowed: Count | None = None
    failed: Count | None = None
    fleet_normal: Count | None = None
    congested: bool | None = None
    verdicts: Count = 0
    numbers: Count | None = None
    withholding: bool | None = None


class Period(NamedTuple):
    """The loss on some labels, and the `baseline`: that of repeating the last label. The first of
    them came `ago` seconds earlier, by the device's steady clock."""

    labels: Annotated[int, Field(ge=MIN_SAMPLES, lt=2**32)]
    loss: Loss
    baseline: Loss
    ago: Annotated[int, Field(ge=0, lt=2**31)]


class Errors(Up):
    """For the error by day. It is repeated until answered, and was first sent `ago`.

    The device has `scored` so many labels before these.
    """

    kind = "errors"
    scored: Count
    periods: tuple[Period, ...] = Field(max_length=MAX_PERIODS, fail_fast=True)
    ago: Annotated[float, Field(ge=0, lt=2**31)] | None = None


class Offline(Up):
    kind = "offline"


class Report(Up):
    """Something that the policy decided at the sample `index`. It is repeated until answered.

    `at` is the data time of the device's newest sample then, if that had one. `ago` is how many
    seconds before this copy was sent it decided, by its steady clock.
    """

    index: Count
    reason: Reason
    at: Time | None = None
    ago: Age | None = None


class Drift(Report):
    """The device has raised an alarm and left its cluster."""

    kind = "drift"


class Stable(Report):
    """The device has seen enough of its new concept to choose a cluster."""

    kind = "stable"


class Join(Report):
    kind = "join"
    cluster: Count


class Found(Report):
    """None of the `tested` clusters fits. `best` is the one to join if no more can be founded.

    Under `privacy.mask_weights` the model is untrained, and there are `scores` of the clusters.
    """

    kind = "found"
    model: Model
    span: Span
    loss: Loss | None = None
    tested: ClusterIds = ()
    best: Count | None = None
    scores: tuple[Score, ...] | None = Field(None, max_length=65)


class Fetch(Up):
    """Asks for each current model that is newer than `held`, or just for that of `only`."""

    kind = "fetch"
    held: Held = ()
    only: Count | None = None


class FetchShared(Up):
    """Asks for a shared model that the catalog lists."""

    kind = "fetch_shared"
    cluster: Count


class Request(Up):
    kind = "request"
    cluster: Count
    version: Count


class Update(Up):
    """What training on `span` changed in the version `base`, in that version's scaling.

    A slow member sends it unasked, as `round` 0.
    """

    kind = "update"
    cluster: Count
    round: Count
    base: Count
    delta: Change
    span: Span
    scores: tuple[Score, ...] = Field((), max_length=65)


class Abstain(Up):
    """An `idle` device has learned nothing lately, so no version should wait for its work."""

    kind = "abstain"
    cluster: Count
    round: Count
    idle: bool = False


class Health(Up):
    """The open findings, and those that closed since the last `ack`. It is repeated until answered.

    If they do not fit one message, there is `more`. The closed ones come first, and the open ones
    in their `Symptom.order`. A later page lists the open ones `after` the last that was answered.

    `signs` are what the device shows at present on less evidence than a finding needs. An `idle`
    device's input has ended or stopped, so it has no vote in a poll. `notes` are repeated until
    answered, like closed findings. `unjudged` is complete in every report.
    `fleet_normal` and `verdicts` are the serials of those that it holds. The first is None while it
    wants no normal.
    """

    kind = "health"
    findings: Findings = ()
    after: Symptom | None = None
    more: bool = False
    signs: Symptoms = ()
    idle: bool = False
    notes: Findings = ()
    unjudged: UnjudgedColumns = Field(default_factory=dict)
    fleet_normal: Count | None = None
    verdicts: Count = 0


class EvidencePart(Up):
    """Answers `get_evidence` with a part of the packed `evidence.Readings`, which have `size` bytes
    and `rows` in all. Or it says why they are `withheld`. No other message holds a reading."""

    kind = "evidence"
    fetch: Count
    start: Count
    readings: Annotated[bytes, Field(max_length=EVIDENCE_PART, strict=True)] | None = None
    size: Count = 0
    rows: Count = 0
    withheld: Withheld | None = None


class LatestPart(NamedTuple):
    subject: Subject
    group: Count
    revealed: bool


class News(Up):
    """What the device has for masked sums. It is repeated until answered.

    `parts` are those that it remembers, until the first `news` since its start has been answered.
    Its public `key` is there until one has been answered since its last `hello`.
    """

    kind = "news"
    key: Key | None = None
    news: tuple[tuple[Subject, Samples], ...] = Field(max_length=MAX_SUBJECTS, fail_fast=True)
    parts: tuple[LatestPart, ...] | None = Field(None, max_length=MAX_SUBJECTS, fail_fast=True)


class GroupAnswer(Up):
    subject: Subject
    group: Count


class Part(GroupAnswer):
    """Masked `numbers`, under the random name `part`. It is repeated until answered.

    A member that has nothing to add masks zeros, so that the others need not start again.
    An update's part has the `span` and `scores` that an `update` would.
    """

    kind = "part"
    part: Count
    samples: Samples
    numbers: Annotated[bytes, Field(max_length=MAX_PART, strict=True)]
    span: Span | None = None
    scores: tuple[Score, ...] | None = Field(None, max_length=65)


class Reveal(GroupAnswer):
    """The `seed` of the own mask of `part`. `samples` are those that the device has from now on."""

    kind = "reveal"
    part: Count
    seed: Key
    samples: Samples


class Decline(GroupAnswer):
    """It has `refused` the invitation, has `lost` the part's seed, or is `uninvited`: the reminder
    with this `copy_number` came, and no invitation."""

    kind = "decline"
    reason: Literal["refused", "lost", "uninvited"]
    copy_number: Count | None = None


# From the coordinator


class Spec(Message):
    kind = "spec"
    spec: FleetSpec


class Catalog(Message):
    """The live clusters, and pairs of a merged cluster and where it went. `serial` only grows.

    `names` pairs a cluster with what the operator calls it, and `shared` with the serial of its
    shared model. There, cluster 0 stands for a fleet that has no cluster yet.
    """

    kind = "catalog"
    serial: Count
    clusters: ClusterIds = ()
    merged: Held = ()
    scaling: Scaling | None = None
    """The fleet's, which a founder trains its model under."""
    few_devices: bool | None = None
    """The fleet is too small to hide a device, so a founder keeps its own rounded scaling."""
    shared: Held | None = None
    names: tuple[tuple[Count, Word], ...] = Field((), max_length=MAX_CLUSTERS, fail_fast=True)


class Version(Message):
    """A cluster's model, with the loss that its members expect of it.

    `rolled_back` is the version that its last rollback made. Work on earlier ones is void.
    """

    kind = "model"
    cluster: Count
    version: Count
    model: Model
    loss: Loss | None = None
    rolled_back: Count | None = None
    members: Count = 0
    """How many devices were in the cluster when this copy was sent."""
    foreign_scaling: bool | None = None
    """Its scaling is that of a larger fleet, and does not say which inputs the model has seen."""
    blank: bool | None = None
    """Its weights are untrained, and wait for a first masked sum."""
    layout: Count
    """The fingerprint of the spec that the model is for."""


class SharedVersion(Message):
    """A cluster's shared model. Within an epoch, a later one has a higher `serial`."""

    kind = "shared"
    cluster: Count
    serial: Count
    layout: Count
    model: SharedModel
    version: Count = 0
    """That of the cluster's network when it was solved."""
    labels: Count = 0
    """Behind all its generations."""


class Collect(Message):
    kind = "collect"
    cluster: Count
    round: Count
    base: Count


class Poll(Message):
    """Asks a device that has sent `health` before to send it now."""

    kind = "poll"


class FleetNormal(Message):
    """What is normal in the fleet. It answers a `health` or `heartbeat` with another `serial`."""

    kind = "normal"
    serial: Count
    normals: Normals


class VerdictList(Message):
    """All the verdicts that concern a device. It answers a `heartbeat` with another `serial`, and
    is sent when they change. Within an epoch, a later list has no lower `order`."""

    kind = "verdicts"
    serial: Count
    order: Count = 0
    verdicts: Verdicts


class NumberList(Message):
    """The numbers given to a device's findings that follow the serial `after`, up to `serial`.
    If `after` is 0, they start with the oldest that the coordinator still has."""

    kind = "numbers"
    after: Count
    serial: Count
    numbers: Numbers


class GetEvidence(Message):
    """Asks for the readings of `finding`, from the byte `start`. All requests of one fetch have the
    same `fetch`. `numbers` says which finding that is, in case the device has not heard."""

    kind = "get_evidence"
    fetch: Count
    finding: Count
    start: Count
    numbers: Numbers = ()


class GroupCall(Message):
    """To a member of a masked sum's `group`. Within an epoch, a later group has a higher number."""

    subject: Subject
    group: Count


class Invitation(GroupCall):
    """Asks for a `part`. It is the same for all members, whose public `keys` it has."""

    kind = "invitation"
    generation: Count
    keys: tuple[Key, ...] = Field(min_length=1, max_length=MAX_MEMBERS, fail_fast=True)
    recipe: Recipe


class Reminder(GroupCall):
    """The member's part has not come, after `copy_number` copies of the invitation."""

    kind = "reminder"
    copy_number: Count


class AllIn(GroupCall):
    """Every member's part has come. Asks for the seed of this member's."""

    kind = "all_in"
    part: Count


class Reply(Message):
    """Answers the message `seq` of the device's `boot`."""

    boot: Count
    seq: Count


class Ack(Reply):
    """Answers `drift`, `stable`, `health`, `errors`, `news` and `part`."""

    kind = "ack"


class Assignment(Reply):
    """Answers `hello`, `join` and `found` with where the device now stands.

    `current` is its cluster's model, if it has a cluster. `founded` says that this very message
    founded it. Samples below the index `spent` have been aggregated, and cannot count again.
    `rows` is how many samples the device last said it had.
    After a `found` that failed, `untested` names the clusters to test before trying again.
    `initial` is the model to start from, for a new device of a fleet that shares nothing.
    A `welcome` is the answer to `hello`. Only that has `findings`, the device's open ones, and
    `scored`, how many of its labels are in the error by day.
    """

    kind = "assignment"
    catalog: Catalog
    current: Version | None = None
    founded: bool = False
    spent: Count = 0
    rows: Count = 0
    untested: ClusterIds = ()
    initial: Model | None = None
    welcome: bool = False
    scored: Count | None = None
    findings: Findings = ()


class Listing(Reply):
    """The versions that the device should hold by now. It answers `fetch`, or says it is behind."""

    kind = "listing"
    catalog: Catalog
    versions: Held = ()


class Receipt(Reply):
    """Whether an update counted. One that counts at once is answered by the new version alone.

    `spent` is as in an assignment. With `patience`, the answer was late: an update is kept for the
    next version, and another receipt follows. Rounds wait for answers within that many seconds.
    """

    kind = "receipt"
    counted: bool
    spent: Count = 0
    detail: str = ""
    patience: Age | None = None


class Refusal(Reply):
    """`stranger`: say hello first. `invalid`: it will never be taken.

    After any other reason, such as `busy`, `cloned` or `behind`, the message is repeated as if
    unanswered.
    """

    kind = "refusal"
    reason: Word
    detail: str = ""


UP: dict[str, type[Up]] = {
    m.kind: m
    for m in (
        Hello,
        Heartbeat,
        Errors,
        Offline,
        Drift,
        Stable,
        Join,
        Found,
        Fetch,
        FetchShared,
        Request,
        Update,
        Abstain,
        Health,
        EvidencePart,
        News,
        Part,
        Reveal,
        Decline,
    )
}
DOWN: dict[str, type[Message]] = {
    m.kind: m
    for m in (
        Spec,
        Catalog,
        Version,
        SharedVersion,
        Collect,
        Ack,
        Assignment,
        Listing,
        Receipt,
        Refusal,
        Poll,
        FleetNormal,
        VerdictList,
        NumberList,
        GetEvidence,
        Invitation,
        Reminder,
        AllIn,
    )
}
