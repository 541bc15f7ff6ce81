"""What the agent's core needs to carry on after a restart."""

import functools

from pydantic import Field

from driftbus_agent.core.lifetime import Lifetime
from driftbus_agent.health.monitor import MonitorState
from driftbus_agent.policies import PolicyState
from driftbus_shared import migration
from driftbus_shared.config import Frozen
from driftbus_shared.messages import Catalog, Count, Version
from driftbus_shared.model import Model, model_problem
from driftbus_shared.spec import DataSpec, FleetSpec


class Checkpoint(Frozen):
    """It holds no samples: replay memory and drift statistics fill again within a round or two."""

    data: DataSpec
    activation: str
    stream: Count
    rows: Count
    cluster: Count | None = None
    live: Model
    catalog: Catalog
    library: tuple[Version, ...] = ()
    health: MonitorState | None = None
    personal: PolicyState = Field(default_factory=dict)
    lifetimes: tuple[tuple[Count, Lifetime], ...] | None = None
    """By cluster. None up to release 0.2.0."""

    def problem(self, spec: FleetSpec) -> str | None:
        """Why this cannot be resumed under `spec`, if it cannot."""
        if migration.obstacles(self.data, spec):
            return "it was made for other features, classes or another target"
        if self.activation != spec.model.activation:
            return "it was made for another activation"
        made_for = spec.model_copy(update={"data": self.data})
        models = (self.live, *(version.model for version in self.library))
        return next(filter(None, (model_problem(made_for, model) for model in models)), None)

    def under(self, spec: FleetSpec) -> "Checkpoint":
        """With its models converted as the coordinator converts its own. It has no `problem`."""
        convert = functools.partial(migration.convert_model, old=self.data, spec=spec)
        layout = migration.fingerprint(spec.data)
        library = tuple(
            version.model_copy(update={"model": convert(version.model), "layout": layout})
            for version in self.library
        )
        changes = {"data": spec.data, "live": convert(self.live), "library": library}
        lifetimes = self.lifetimes and tuple(
            (cluster, lifetime.under(self.data, spec.data)) for cluster, lifetime in self.lifetimes
        )
        return self.model_copy(update={**changes, "lifetimes": lifetimes})
