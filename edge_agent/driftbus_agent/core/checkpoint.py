"""What the agent's core needs to carry on after a restart."""

import functools
from typing import Annotated

from pydantic import BeforeValidator, Field

from driftbus_agent.core.error_reporter import ErrorState
from driftbus_agent.core.interval import IntervalState
from driftbus_agent.core.noised_summand import BudgetState
from driftbus_agent.core.recent_loss import BlockState
from driftbus_agent.core.scaling_summand import Statistics
from driftbus_agent.core.sum_client import SumState
from driftbus_agent.features.model_input import InputState
from driftbus_agent.features.signals import SignalState
from driftbus_agent.features.timeline import TimelineState
from driftbus_agent.learning.label_memory import LabelState
from driftbus_agent.monitor.monitor import MonitorState
from driftbus_agent.policies import PolicyState
from driftbus_shared import migration, shared_model
from driftbus_shared.config import Frozen
from driftbus_shared.masked_sums import Subject
from driftbus_shared.messages import Catalog, Count, SharedVersion, Version
from driftbus_shared.model import Model, model_problem
from driftbus_shared.spec import DataSpec, FleetSpec


def _with_layout(version: object) -> object:
    """Release 0.1.0 stored none. `TaskState.converted` sets it before a version is used."""
    return {"layout": 0} | version if isinstance(version, dict) else version


class TaskState(Frozen):
    """It holds only the last few `samples`: replay memory and drift statistics fill again within
    a round or two."""

    activation: str
    cluster: Count | None = None
    live: Model
    has_initial: bool = False
    catalog: Catalog
    library: tuple[Annotated[Version, BeforeValidator(_with_layout)], ...] = ()
    shared: tuple[SharedVersion, ...] = ()
    samples: LabelState = Field(default_factory=LabelState)
    personal: PolicyState = Field(default_factory=dict)
    statistics: tuple[tuple[Subject, Statistics], ...] = ()
    inputs: InputState | None = None
    interval: IntervalState | None = None
    labels: int = 0
    last_label: float | None = None
    last_labelled: int = -1
    block: BlockState = Field(default_factory=BlockState)
    errors: ErrorState = Field(default_factory=ErrorState)

    def converted(self, old: DataSpec, spec: FleetSpec) -> "TaskState":
        """With its models converted as the coordinator converts its own."""
        convert = functools.partial(migration.convert_model, old=old, spec=spec)
        layout = migration.fingerprint(spec.data)
        relearns = migration.relearns_target(old, spec.data)
        library = tuple(
            version.model_copy(update={"model": convert(version.model), "layout": layout})
            for version in self.library
        )
        shared = tuple(
            one.model_copy(
                update={"model": shared_model.convert(one.model, old, spec), "layout": layout}
            )
            for one in (() if relearns else self.shared)
        )
        last = migration.convert_label(self.last_label, old, spec.data)
        changes: dict[str, object] = {"live": convert(self.live), "library": library}
        changes["last_label"] = last
        if migration.needed(old, spec.data):
            changes["samples"] = self.samples.model_copy(update={"rows": b""})
        if self.inputs:
            stale = migration.recounted(old, spec.data)
            past = {name: one for name, one in self.inputs.past.items() if name not in stale}
            changes["inputs"] = self.inputs.model_copy(update={"past": past})
        if relearns:  # The labels and errors so far were in other terms.
            changes |= {"personal": {}, "interval": None, "last_label": None, "block": BlockState()}
            changes["library"] = tuple(one.model_copy(update={"loss": None}) for one in library)
            changes["catalog"] = self.catalog.model_copy(update={"shared": ()})
        return self.model_copy(update=changes | {"shared": shared})


class Checkpoint(Frozen):
    data: DataSpec
    epoch: Count
    stream: Count
    rows: Count
    timeline: TimelineState | None = None
    signals: SignalState | None = None
    monitor: MonitorState | None = None
    task: TaskState | None = None
    sums: SumState | None = None
    budget: BudgetState | None = None

    def problem(self, spec: FleetSpec) -> str | None:
        """Why this cannot be resumed under `spec`, if it cannot. Without a target, the task is
        left behind and the rest goes on."""
        if (task := self.task) is None or not spec.data.target:
            return None
        if migration.obstacles(self.data, spec):
            return "it was made for other features, classes or another target"
        if task.activation != spec.model.activation:
            return "it was made for another activation"
        made_for = spec.model_copy(update={"data": self.data})
        models = (task.live, *(version.model for version in task.library))
        return next(filter(None, (model_problem(made_for, model) for model in models)), None)
