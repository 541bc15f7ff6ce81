"""The fleet spec: all that a device needs to know about the job, published by the coordinator."""

import functools
import math
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import (
    Field,
    PositiveFloat,
    PositiveInt,
    StringConstraints,
    field_validator,
    model_validator,
)

from driftbus_shared.config import Frozen, Options
from driftbus_shared.durations import RowsOrTime, TimeLength
from driftbus_shared.policies import PolicyTraits, traits_of
from driftbus_shared.reading import MissingCodes, ReadingSpec
from driftbus_shared.topics import NAME_PATTERN

MAX_INPUTS = 4096
MAX_CLASSES = 256
MAX_WEIGHTS = 4_000_000
MAX_BUDGET_INPUTS = 128
MAX_MASKED_WEIGHTS = 250_000
"""They fit in one part of a masked sum."""
LONGEST_UNIT = 32
MIN_SAMPLES = 30
"""Nothing leaves a device that was computed from fewer samples than this."""

Name = Annotated[str, StringConstraints(pattern=NAME_PATTERN)]
Task = Literal["binary", "multiclass", "regression"]
ColumnKind = Literal["angle", "counter", "setting"]
InputKind = Literal[
    "value", "category", "change", "from mean", "sin", "cos",
    "rate", "change of rate", "rate from mean", "turn", "turn from mean",
]  # fmt: skip
GuardedPart = Literal["novel", "clearance", "mixture", "merging", "calibration", "last-label"]


class HistorySpec(Frozen):
    """Inputs derived from the rows before, for each of `columns`: by default all with numbers.

    `changes` adds the step from the last row, and each of `means` the distance from a running mean
    over that many rows. `clock` adds the time of day or week. All start afresh after a `gap`.
    """

    columns: tuple[str, ...] | None = None
    changes: bool = True
    means: tuple[Annotated[int, Field(ge=2, le=1_000_000)], ...] = Field((4, 32), max_length=8)
    clock: tuple[Literal["day", "week"], ...] = ()
    gap: TimeLength | None = None


class ModelInput(NamedTuple):
    """One value that a model takes, and the `column` that it comes from.

    `detail` is the category, the rows of the running mean, or `day` or `week`. The inputs of a
    counter and of an angle have kinds of their own, so none is taken for a plain column's.
    """

    kind: InputKind
    column: str | None
    detail: str = ""

    def __str__(self) -> str:
        if self.kind in ("value", "category"):
            return f"{self.column}={self.detail}" if self.kind == "category" else str(self.column)
        return f"{self.kind}({', '.join(filter(None, (self.column, self.detail)))})"

    @property
    def is_reading(self) -> bool:
        """Whether it is one of a column's present values, and not from its past or the clock."""
        return self.column is not None and self.kind in ("value", "category", "rate", "sin", "cos")

    @property
    def is_of_one_row(self) -> bool:
        """Whether a row's own values and time give it."""
        return self.kind in ("value", "category", "sin", "cos")


_PAST_INPUTS: dict[ColumnKind | None, tuple[InputKind, InputKind]] = {
    None: ("change", "from mean"),
    "counter": ("change of rate", "rate from mean"),
    "angle": ("turn", "turn from mean"),
}


class DataSpec(Frozen):
    """The columns of a sample. A feature listed in `categories` is text, and is one-hot encoded.

    Without a `target` and its `task`, the fleet only monitors. With a `horizon`, the label is the
    target's value that much later, and its present value is an input. A reading outside its
    column's `ranges` is a sensor's fault. A column that is not in `kinds` is a plain measurement.

    `missing` and `reading` say how the devices' logs are written, and nothing of what a model
    means. A spec that has neither is written without their keys.
    """

    features: tuple[str, ...]
    target: str = ""
    task: Task | None = None
    classes: tuple[Annotated[str, Field(coerce_numbers_to_str=True)], ...] = Field(
        (), max_length=MAX_CLASSES
    )
    categories: dict[str, Annotated[tuple[str, ...], Field(min_length=1)]] = Field(
        default_factory=dict
    )
    time: str | None = None
    horizon: RowsOrTime | None = None
    ranges: dict[str, tuple[float, float]] = Field(default_factory=dict)
    optional: tuple[str, ...] = ()
    units: dict[str, Annotated[str, Field(max_length=LONGEST_UNIT)]] = Field(default_factory=dict)
    kinds: dict[str, ColumnKind] = Field(default_factory=dict, exclude_if=lambda kinds: not kinds)
    history: HistorySpec | None = None
    missing: MissingCodes = Field((), exclude_if=lambda codes: not codes)
    reading: ReadingSpec = Field(
        default_factory=ReadingSpec, exclude_if=lambda reading: reading == ReadingSpec()
    )

    @property
    def columns(self) -> tuple[str, ...]:
        """The features, and then the target if there is one."""
        return (*self.features, self.target) if self.target else self.features

    @property
    def sources(self) -> tuple[str, ...]:
        """The columns that a prediction is made from."""
        return self.columns if self.horizon else self.features

    @property
    def target_unit(self) -> str:
        """Of the predictions, or empty. A counter's are rates."""
        unit = self.units.get(self.target, "")
        if self.kinds.get(self.target) != "counter":
            return unit
        return f"{unit} per {'hour' if self.time else 'row'}".strip()

    def words(self, column: str) -> tuple[str, ...]:
        """A column's categories or classes. A column of numbers has none."""
        return self.classes if column == self.target else self.categories.get(column, ())

    def form(self, column: str) -> ColumnKind | None:
        """Its kind, if that matters to a model. A setting is a plain number to it."""
        kind = self.kinds.get(column)
        return None if kind == "setting" else kind

    @property
    def circular(self) -> bool:
        """Whether the target is an angle."""
        return self.kinds.get(self.target) == "angle"

    @property
    def scales_target(self) -> bool:
        """Classes have no scale, and an angle's sine and cosine need none."""
        return self.task == "regression" and not self.circular

    @property
    def remembered(self) -> tuple[str, ...]:
        """The columns whose past gives inputs."""
        if self.history is None:
            return ()
        if self.history.columns is not None:
            return self.history.columns
        return tuple(name for name in self.sources if not self.words(name))

    @property
    def layout(self) -> tuple[ModelInput, ...]:
        """A model's inputs, in order: the `sources`, each remembered column's past, the clock."""
        inputs: list[ModelInput] = []
        for name in self.sources:
            if words := self.words(name):
                inputs += [ModelInput("category", name, word) for word in words]
            elif self.form(name) == "angle":
                inputs += [ModelInput("sin", name), ModelInput("cos", name)]
            else:
                inputs.append(ModelInput("rate" if self.form(name) else "value", name))
        if history := self.history:
            for name in self.remembered:
                change, from_mean = _PAST_INPUTS[self.form(name)]
                inputs += [ModelInput(change, name)] * history.changes
                inputs += [ModelInput(from_mean, name, str(rows)) for rows in history.means]
            for cycle in history.clock:
                inputs += [ModelInput("sin", None, cycle), ModelInput("cos", None, cycle)]
        return tuple(inputs)

    @property
    def inputs(self) -> int:
        """The length of `layout`. Every message is checked against this, so it is counted."""
        count = len(self.features) + sum(map(len, self.categories.values())) - len(self.categories)
        if self.horizon:
            count += len(self.classes) or 1
        if self.kinds:
            count += sum(self.form(name) == "angle" for name in self.sources)
        if history := self.history:
            count += len(self.remembered) * (history.changes + len(history.means))
            count += 2 * len(history.clock)
        return count

    @property
    def outputs(self) -> int:
        """One per class for multiclass, and an angle's sine and cosine. Else one: the second
        class's probability, or the value."""
        return len(self.classes) if self.task == "multiclass" else 1 + self.circular

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._check_target()
        if not self.sources:
            raise ValueError("features needs at least one column, unless there is a horizon")
        if len(set(self.columns)) != len(self.columns):
            raise ValueError("features and target must all be different columns")
        if len(set(self.classes)) != len(self.classes):
            raise ValueError("classes must all be different")
        if self.task == "regression" and self.classes:
            raise ValueError("a regression task has no classes")
        if self.task == "binary" and len(self.classes) != 2:
            raise ValueError('a binary task needs two classes, such as classes = ["0", "1"]')
        if self.task == "multiclass" and len(self.classes) < 2:
            raise ValueError("a multiclass task needs at least two classes")
        if stray := self.categories.keys() - set(self.features):
            raise ValueError(f"categories names {min(stray)!r}, which is not a feature")
        self._check_references()
        if self.inputs > MAX_INPUTS:
            raise ValueError(f"{self.inputs} inputs after encoding; the limit is {MAX_INPUTS}")
        return self

    def _check_target(self) -> None:
        if self.target and not self.task:
            raise ValueError('a target needs a task: "binary", "multiclass" or "regression"')
        for key in () if self.target else ("task", "classes", "horizon", "history"):
            if getattr(self, key):
                raise ValueError(f"{key} needs a target. Name one, or remove {key} to only monitor")

    def _check_references(self) -> None:
        numbers = {name for name in self.columns if not self.words(name)}
        if self.time in self.columns:
            raise ValueError(f"time names {self.time!r}, which is a feature or the target")
        if stray := set(self.optional) - set(self.features):
            raise ValueError(f"optional names {min(stray)!r}, which is not a feature")
        if stray := self.units.keys() - numbers:
            raise ValueError(f"units names {min(stray)!r}, which is not a column of numbers")
        if stray := self.ranges.keys() - numbers:
            raise ValueError(f"ranges names {min(stray)!r}, which is not a column of numbers")
        for name, kind in self.kinds.items():
            if name not in self.columns:
                raise ValueError(f"kinds names {name!r}, which is not a feature or the target")
            if kind != "setting" and name not in numbers:
                raise ValueError(f"kinds: {name!r} is not a column of numbers, so it is no {kind}")
        for name, (low, high) in self.ranges.items():
            if low >= high:
                raise ValueError(f"ranges: {name!r} needs [LOW, HIGH], with LOW below HIGH")
        if stray := set(self.remembered) - numbers.intersection(self.sources):
            raise ValueError(
                f"history.columns names {min(stray)!r}, which is not a feature of numbers"
            )
        if self.history:
            lists = self.remembered, self.history.means, self.history.clock
            if any(len(set(values)) < len(values) for values in lists):
                raise ValueError("history names a column, a mean or a clock twice")


class Scaling(Frozen):
    """A model sees `clip((x - mean) / scale, ±limit)`, and predicts the target scaled likewise."""

    mean: tuple[float, ...]
    scale: tuple[PositiveFloat, ...]
    target_mean: float = 0.0
    target_scale: PositiveFloat = 1.0
    limit: PositiveFloat = 6.0


class ModelSpec(Frozen):
    """The built-in MLP, or with `tensors` the floating-point tensors of a custom torch module."""

    hidden: tuple[PositiveInt, ...] = Field((16, 16), max_length=8)
    activation: Literal["relu", "tanh"] = "relu"
    tensors: dict[str, tuple[PositiveInt, ...]] = Field(default_factory=dict)
    scaling: Literal["auto", "off", "fixed"] = "auto"
    fixed: Scaling | None = None
    precision: Literal["half", "single"] = "half"

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.scaling == "fixed") != (self.fixed is not None):
            raise ValueError('scaling = "fixed" and the table model.fixed go together')
        return self


class TrainingSpec(Frozen):
    """An Adam step every `batch` samples: on those, and `replay` of the last `memory` for each."""

    learning_rate: PositiveFloat = 0.01
    batch: int = Field(4, ge=1, le=1024)
    replay: int = Field(7, ge=0, le=64)
    memory: int = Field(1024, ge=MIN_SAMPLES, le=100_000)


class RetrainSpec(Frozen):
    """The staggered-drift thesis's parameters: D, M, N, W and τ."""

    detector: Name = "mddm-g"
    detector_options: Options = Field(default_factory=dict)
    retraining_window: PositiveInt | None = None
    stability_window: PositiveInt = 25
    evaluation_window: PositiveInt = 25
    stability_ratio: float = Field(0.8, gt=0, le=1)
    max_wait: PositiveInt = 1000


class GuardedSpec(Frozen):
    """Parameters of the guarded policy. All lengths are in labelled samples."""

    threshold: PositiveFloat = 13.0
    clearance: int = Field(40, ge=0, le=1000)
    probation: int = Field(1000, ge=100, le=10_000)
    watched: int = Field(6, ge=0, le=64)
    memory: int = Field(8192, ge=MIN_SAMPLES, le=100_000)
    without: tuple[GuardedPart, ...] = ()

    @field_validator("without", mode="before")
    @classmethod
    def _drop_known(cls, parts: object) -> object:
        """Specs stored by 0.1.0 and 0.2.0 may name `known`, a part that no longer exists."""
        return tuple(p for p in parts if p != "known") if isinstance(parts, list | tuple) else parts


class PolicySpec(Frozen):
    """`options` are those of a policy from another package."""

    name: Name = "guarded"
    options: Options = Field(default_factory=dict)
    retrain: RetrainSpec = RetrainSpec()
    guarded: GuardedSpec = GuardedSpec()

    @property
    def traits(self) -> PolicyTraits:
        return traits_of(self.name)


class RoundSpec(Frozen):
    """A member asks for a round after `samples` (T) new samples. The rest is in seconds."""

    samples: int = Field(300, ge=MIN_SAMPLES)
    min_interval: float = Field(1.0, ge=0)
    deadline: PositiveFloat = 8.0
    retry: PositiveFloat = 3.0
    heartbeat: PositiveFloat = 20.0


class HealthSpec(Frozen):
    """A deviation must last for `confirm` to be a finding. A gross one needs less."""

    sensitivity: Literal["low", "normal", "high"] = "normal"
    confirm: RowsOrTime = 128


class PrivacySpec(Frozen):
    """With `mask_weights`, updates travel in masked sums. `epsilon` and `delta` are each row's
    budget of differential privacy, over the device's whole life."""

    mask_weights: bool = False
    epsilon: float | None = Field(None, ge=0.01, le=100)
    delta: float | None = Field(None, ge=1e-30, le=1e-3)

    @property
    def budget(self) -> tuple[float, float]:
        """Epsilon, which is infinite without a budget, and delta."""
        return self.epsilon or math.inf, self.delta or 1e-9

    def unmet_by(self, offer: "PrivacySpec") -> str | None:
        """What `offer` lacks of these demands. Under a budget, no weights are sent at all."""
        (epsilon, delta), offered = self.budget, offer.budget
        if self.epsilon and (offered[0] > epsilon or offered[1] > delta):
            has = "epsilon {:g} and delta {:g}".format(*offered) if offer.epsilon else "no budget"
            return f"it demands epsilon {epsilon:g} and delta {delta:g}, and the fleet has {has}"
        if self.mask_weights and not (offer.mask_weights or offer.epsilon):
            return "it demands privacy.mask_weights, and the fleet's spec lacks that"
        return None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.delta and not self.epsilon:
            raise ValueError("delta needs an epsilon")
        return self


class FleetSpec(Frozen):
    fleet: Name
    data: DataSpec
    model: ModelSpec = ModelSpec()
    training: TrainingSpec = TrainingSpec()
    policy: PolicySpec = PolicySpec()
    rounds: RoundSpec = RoundSpec()
    health: HealthSpec = HealthSpec()
    privacy: PrivacySpec = Field(PrivacySpec(), exclude_if=lambda privacy: privacy == PrivacySpec())

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Each tensor of a model. The MLP's layer i computes `x @ w{i} + b{i}`."""
        return self.model.tensors or mlp_shapes(
            self.data.inputs, *self.model.hidden, self.data.outputs
        )

    @property
    def has_clusters(self) -> bool:
        """Whether there are models, and devices share their weights."""
        return bool(self.data.target) and self.policy.traits.shares and not self.privacy.epsilon

    @property
    def has_noised_sums(self) -> bool:
        """Whether devices learn together under a privacy budget."""
        return bool(self.data.target and self.privacy.epsilon) and self.policy.traits.shares

    @property
    def masks_weights(self) -> bool:
        return self.privacy.mask_weights and self.has_clusters

    @property
    def weight_count(self) -> int:
        return sum(math.prod(shape) for shape in self.shapes.values())

    @property
    def has_shared_models(self) -> bool:
        """Whether a cluster has a second model, from masked sums. It must fit in an invitation."""
        size = (self.data.inputs + 256) * (self.data.outputs + 128)
        return bool(self.data.target) and self.policy.name == "guarded" and size <= 200_000

    @property
    def rescales(self) -> bool:
        """Whether a model's scaling keeps following the data. Only the MLP can absorb a change."""
        return self.model.scaling == "auto" and not self.model.tensors

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key, default in ("model", ModelSpec()), ("training", TrainingSpec()):
            if not self.data.target and getattr(self, key) != default:
                raise ValueError(f"[{key}] needs data.target: without one there is no model")
        fixed, inputs = self.model.fixed, self.data.inputs
        if fixed and not len(fixed.mean) == len(fixed.scale) == inputs:
            raise ValueError(f"model.fixed: mean and scale need {inputs} values each")
        if fixed and self.data.circular and (fixed.target_mean, fixed.target_scale) != (0, 1):
            raise ValueError("model.fixed: an angle target takes no target_mean or target_scale")
        if (size := self.weight_count) > MAX_WEIGHTS:
            raise ValueError(f"model: {size:,} weights; the limit is {MAX_WEIGHTS:,}")
        if self.has_noised_sums and (problem := self._budget_problem()):
            raise ValueError(f"privacy.epsilon {problem}")
        if size > MAX_MASKED_WEIGHTS and self.masks_weights:
            limit = f"the limit under privacy.mask_weights is {MAX_MASKED_WEIGHTS:,}"
            raise ValueError(f"model: {size:,} weights; {limit}")
        return self

    def _budget_problem(self) -> str | None:
        data = self.data
        if self.policy.name != "guarded":
            return f"needs the policy guarded or local, since {self.policy.name} shares weights"
        if data.horizon:
            return "does not go with data.horizon, which puts a row into several samples"
        if counters := [name for name in data.kinds if data.form(name) == "counter"]:
            return f"does not go with the counter {counters[0]!r}: its rate has no public range"
        plain = (name for name in data.columns if not (data.words(name) or data.form(name)))
        if lacking := [name for name in plain if name not in data.ranges]:
            return f"needs data.ranges for {', '.join(map(repr, lacking))}"
        if (count := sum(one.is_of_one_row for one in data.layout)) > MAX_BUDGET_INPUTS:
            return f"takes {MAX_BUDGET_INPUTS} inputs besides history, and there are {count}"
        return None if self.has_shared_models else "needs fewer inputs from history, or classes"


@functools.lru_cache(maxsize=8)
def mlp_shapes(*sizes: int) -> dict[str, tuple[int, ...]]:
    """Every message is checked against this. It is shared, so never change it."""
    shapes: dict[str, tuple[int, ...]] = {}
    for layer in range(len(sizes) - 1):
        shapes[f"w{layer}"] = sizes[layer : layer + 2]
        shapes[f"b{layer}"] = (sizes[layer + 1],)
    return shapes
