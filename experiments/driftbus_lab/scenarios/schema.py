"""What a scenario file holds."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    AwareDatetime,
    Field,
    NonNegativeInt,
    PlainValidator,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from driftbus_lab.scenarios.concepts import Concept, concept_kind
from driftbus_lab.scenarios.schedule import Schedule
from driftbus_shared.config import Frozen, explain
from driftbus_shared.errors import UserError, unknown
from driftbus_shared.spec import (
    DataSpec,
    ModelSpec,
    PolicySpec,
    PrivacySpec,
    RoundSpec,
    Task,
    TrainingSpec,
)

FORMAT = 1
MAX_VALUES = 200_000_000
"""Streams are generated whole: 1.6 GB of inputs and labels at most."""

Range = tuple[float, float]


def _concept(table: Any) -> Concept:
    if isinstance(table, Concept):
        return table
    if not isinstance(table, dict) or not isinstance(table.get("kind"), str):
        raise ValueError('expected a table with a kind, such as { kind = "sine1" }')
    try:
        return concept_kind(table["kind"]).model_validate(table, extra="forbid")
    except UserError as error:
        raise ValueError(str(error)) from None


class Target(Frozen):
    """A regression target is `offset + scale ·` its concept's score."""

    name: str = "label"
    task: Task = "binary"
    classes: tuple[Annotated[str, Field(coerce_numbers_to_str=True)], ...] = ()
    offset: float = 0.0
    scale: PositiveFloat = 1.0


class Shift(Frozen):
    """A virtual drift: `concept` labels as before, but these inputs come from other ranges."""

    concept: str
    inputs: dict[str, Range]


class SensorFault(Frozen):
    """From the sample `start` until before `end`. An offset adds `size`, and a gain multiplies."""

    device: str
    column: str
    kind: Literal["stuck", "missing", "offset", "gain"]
    start: NonNegativeInt
    end: PositiveInt | None = None
    size: float = 1.0


class FedDriftSettings(Frozen):
    step: int = Field(500, ge=10)
    delta: PositiveFloat = 0.1


class Scenario(Frozen):
    """Inputs are uniform on their ranges. The fleet starts with a model trained on `pretrain`
    samples of the first concept, or with none. `detectors` holds options by detector.

    With `wander`, an input moves from sample to sample by about that share of its range. With a
    `start`, samples have times, `rate` to a second.
    """

    format: Literal[1]
    name: str = "scenario"
    description: str = ""
    samples: PositiveInt
    noise: float = Field(0.0, ge=0, le=1)
    pretrain: NonNegativeInt = Field(0, le=1_000_000)
    rate: PositiveFloat = 10.0
    label_delay: NonNegativeInt = 0
    start: AwareDatetime | None = None
    wander: float | None = Field(None, gt=0, le=1)
    units: dict[str, str] = Field(default_factory=dict)
    unlabelled: tuple[str, ...] = ()
    faults: tuple[SensorFault, ...] = ()
    inputs: dict[str, Range] = Field({"x1": (0.0, 1.0), "x2": (0.0, 1.0)}, min_length=1)
    target: Target = Target()
    concepts: dict[str, Annotated[Concept, PlainValidator(_concept)]] = Field(min_length=1)
    shifts: dict[str, Shift] = Field(default_factory=dict)
    schedule: Schedule
    model: ModelSpec = ModelSpec()
    training: TrainingSpec = TrainingSpec()
    rounds: RoundSpec = RoundSpec()
    policy: PolicySpec = PolicySpec()
    privacy: PrivacySpec = PrivacySpec()
    detectors: dict[str, dict[str, float]] = Field(default_factory=dict)
    feddrift: FedDriftSettings = FedDriftSettings()

    @property
    def data(self) -> DataSpec:
        target = self.target
        classes = target.classes or (("0", "1") if target.task == "binary" else ())
        return DataSpec(
            features=tuple(self.inputs),
            target=target.name,
            task=target.task,
            classes=classes,
            time=self.start and "time",
            units=self.units,
        )

    @property
    def first(self) -> str:
        """The concept or shift that the first device starts in."""
        return next(iter(self.schedule.timelines().values()))[0][1]

    def concept_of(self, entry: str) -> str:
        """The concept behind a name in the schedule."""
        return self.shifts[entry].concept if entry in self.shifts else entry

    @model_validator(mode="after")
    def _check_concepts(self) -> Self:
        try:
            data = self.data
        except ValidationError as error:
            raise ValueError(f"target: {explain(error)}") from None
        for name, concept in self.concepts.items():
            if problem := concept.problem(data):
                raise ValueError(f"concepts.{name}: {problem}")
        ranges = {f"inputs.{column}": limits for column, limits in self.inputs.items()}
        for name, shift in self.shifts.items():
            if name in self.concepts:
                raise ValueError(f"shifts.{name}: a concept has the same name")
            if shift.concept not in self.concepts:
                raise ValueError(
                    f"shifts.{name}: {unknown('concept', shift.concept, self.concepts)}"
                )
            for column, limits in shift.inputs.items():
                if column not in self.inputs:
                    raise ValueError(f"shifts.{name}: {unknown('input', column, self.inputs)}")
                ranges[f"shifts.{name}.inputs.{column}"] = limits
        for key, (low, high) in ranges.items():
            if low >= high:
                raise ValueError(f"{key}: expected [low, high] with low below high")
        if self.model.tensors:
            raise ValueError("model.tensors: scenarios run the built-in MLP")
        return self

    @model_validator(mode="after")
    def _check_schedule(self) -> Self:
        known, timelines = [*self.concepts, *self.shifts], self.schedule.timelines()
        for device, timeline in timelines.items():
            for start, entry in timeline:
                if entry not in known:
                    raise ValueError(f"schedule: {unknown('concept', entry, known)}")
                if start >= self.samples:
                    raise ValueError(
                        f"schedule: {device} changes at {start}, but samples is {self.samples}"
                    )
        for device in (*self.unlabelled, *(fault.device for fault in self.faults)):
            if device not in timelines:
                raise ValueError(str(unknown("device", device, timelines)))
        for fault in self.faults:
            if fault.column not in (columns := [*self.inputs, self.target.name]):
                raise ValueError(f"faults: {unknown('column', fault.column, columns)}")
            if not fault.start < min(fault.end or self.samples, self.samples):
                raise ValueError(
                    f"faults: {fault.device}'s must start before it and the samples end"
                )
            if (
                fault.column == self.target.name
                and self.data.classes
                and fault.kind in ("offset", "gain")
            ):
                raise ValueError(f"faults: a class can have no {fault.kind}")
        if (values := len(timelines) * self.samples * (len(self.inputs) + 1)) > MAX_VALUES:
            raise ValueError(f"samples: {values:,} values in all; the limit is {MAX_VALUES:,}")
        return self
