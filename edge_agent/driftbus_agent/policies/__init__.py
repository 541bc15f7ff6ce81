"""What a device does about drift. Each module here has a `policy` function of a `Membership`."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeAlias, runtime_checkable

import numpy as np

from driftbus_agent.learning.label_memory import LabelMemory
from driftbus_agent.learning.learners import Backend
from driftbus_agent.learning.model_cache import ModelCache
from driftbus_agent.learning.samples import Sample
from driftbus_agent.learning.trainer import Trainer
from driftbus_shared.messages import Reason, Version
from driftbus_shared.model import Array
from driftbus_shared.plugins import Choices
from driftbus_shared.policies import OUTSIDE_POLICIES
from driftbus_shared.shared_model import SharedModel
from driftbus_shared.spec import FleetSpec, Scaling

POLICIES = Choices("policy", __name__, OUTSIDE_POLICIES.group)


class Policy(Protocol):
    """The bus may change the membership between any two calls, so a policy looks before it acts.

    It may also have the methods of `Adapting`, `Reconsidering` or `Remembering`.
    """

    def predict(self, x: Array) -> tuple[Array, object]:
        """The output to serve, and a memo that comes back with the label. It is called once for
        each row, in order, so a policy may keep statistics of its inputs here."""

    def learn(self, sample: Sample, memo: object) -> None:
        """While a sample waited, the spec's inputs may have changed. `memo` is None if the policy
        or the classes did, or if it is not made of numbers, tuples and arrays and was on disk."""


@runtime_checkable
class Adapting(Protocol):
    def adapt(self, sample: Sample, memo: object) -> None:
        """Called in place of `learn` if the target's sensor had failed. Such a label must teach
        nothing that leaves the device."""


@runtime_checkable
class Reconsidering(Protocol):
    def reconsider(self, index: int) -> None:
        """Called while the device is in no cluster and gets no rows, as when it is parked, so that
        the policy can act on what the fleet has answered. `index` is that of the last row."""


PolicyState: TypeAlias = dict[str, tuple[float, ...]]


@runtime_checkable
class Remembering(Protocol):
    def state(self) -> PolicyState:
        """What to keep in the checkpoint."""

    def resume(self, state: PolicyState) -> None:
        """Called once after a restart. The spec's inputs may have changed since `state`."""


class Membership(Protocol):
    """The device's place in the fleet, as a policy acts on it. The agent handles rounds, retries
    and restarts, so a policy need not."""

    spec: FleetSpec
    backend: Backend
    rng: np.random.Generator
    cache: ModelCache
    cluster: int | None

    labels: LabelMemory
    """What the shared model is summed from. Only `guarded` has that model."""
    borrowed: Version | None
    """Set it to the model that is served while the device is in no cluster, if there is one."""
    holding: bool
    """Set it to keep the device's work out of rounds for now."""
    watched: Sequence[int]
    """The other clusters whose models are scored in updates."""
    dependence: float
    """How many of the device's samples are worth one independent sample."""
    follows_library: bool
    """Set it to be sent every cluster's model without asking."""

    @property
    def live(self) -> Trainer:
        """The model that the device is training: its cluster's, or its own while it has none."""

    @property
    def base(self) -> Version | None:
        """The model of the device's cluster, as last received.

        Under `privacy.mask_weights` a new cluster has none until three members have trained it.
        Meanwhile they keep their own `live` models, and may `join` another cluster.
        """

    @property
    def waiting(self) -> bool:
        """Whether the cache may be out of date, or a founding is still to be answered."""

    @property
    def can_found(self) -> bool:
        """Whether it has trained on 30 samples, knows the fleet's scaling and is not `waiting`."""

    def new_trainer(self, like: Scaling | None) -> Trainer: ...

    def train(self, *samples: Sample) -> None:
        """Train the live model. The samples may enter a round from now on."""

    def alarm(self, index: int, reason: Reason) -> None:
        """Report a drift and leave the cluster. Work that has not been sent is lost."""

    def start_over(self) -> None:
        """Replace the live model with a fresh one. Only for a device that is in no cluster."""

    def stable(self, index: int, reason: Reason) -> None:
        """Report that the device has seen enough to choose a cluster."""

    def refresh(self, only: int | None = None) -> None:
        """Fetch the current models. `waiting` holds until they are here."""

    def shared_model(self, cluster: int) -> SharedModel | None:
        """That of `cluster`, or with 0 of a fleet that has none, if the device holds it.

        It is kept current until another is asked for. `cache.revision` shows when one has come.
        """

    def join(self, cluster: int, index: int, reason: Reason) -> None:
        """Adopt the cached model of `cluster`."""

    def found(
        self, index: int, reason: Reason, best: int | None = None, loss: float | None = None
    ) -> None:
        """Offer the live model as a new cluster's, having tested every model in the cache."""


def load_policy(spec: FleetSpec) -> Callable[[Membership], Policy]:
    return POLICIES.factory(spec.policy.name, "policy", spec.policy.options)
