"""The networks that answer every sample, and the effort that goes into training the live one."""

from collections.abc import Callable

from driftbus_agent.learning.samples import Sample
from driftbus_agent.policies import Membership
from driftbus_agent.policies.guarded.prediction.mixture import Mixture
from driftbus_shared.model import Array
from driftbus_shared.spec import MIN_SAMPLES

LIVE, PERSONAL, FIRST_LABELS = -1, -2, -3
"""The names of the device's own models. A cluster's model is known by the cluster's id."""

_EFFORT, _MOST_EFFORT = 2.0, 16.0
"""Extra steps for each row while a model is new, and at most for each label."""
_YOUTH = 1500
"""The extra steps fall to none by this many labels."""


class Experts:
    """The rows of `outputs` are those of `names`:

    1. the clusters' models as last received: the device's own first, or the one that it borrows;
    2. the live model, which learns the samples that are cleared for the cluster;
    3. the personal model, which learns every sample at once and is never shared.

    Until the device first has a cluster, the last two are the same.
    """

    outputs: Callable[[Array], Array]

    def __init__(self, membership: Membership) -> None:
        self.names: tuple[int, ...] = ()
        self._live = self._personal = membership.live
        self._membership = membership
        self._rehearsed = 0

    def choose(self, borrowed: int | None, mixture: Mixture) -> bool:
        """Take up the present models, and say whether the live one is new.

        The personal model starts over from a challenger or a cluster's model that has outdone it.
        """
        membership, base = self._membership, self._membership.base
        personal_weight = mixture.weight(PERSONAL)
        if renewed := membership.live is not self._live:
            if base and self._live.free and mixture.weight(LIVE) > personal_weight:
                self._personal = self._live
            self._live, self._rehearsed = membership.live, 0
            if not self._personal.seen:
                self._personal = self._live
        if base:
            self._live.remember(membership.spec.policy.guarded.memory)
            if self._personal is self._live:
                self._personal = self._live.fork()
            elif mixture.weight(base.cluster) > personal_weight:
                self._personal.load(base.model)
            self._personal.shared = False
        models = membership.cache.models
        first = base or models.get(borrowed or 0)
        versions = [first] if first else []
        versions += [models[c] for c in membership.watched if not first or c != first.cluster]
        self.names = (*(version.cluster for version in versions), LIVE, PERSONAL)
        self.outputs = membership.backend.panel(
            [version.model for version in versions], [self._live.learner, self._personal.learner]
        ).predict
        return renewed and not base

    def learn(self, sample: Sample) -> None:
        if self._personal is not self._live:
            self._personal.add(sample)

    def rehearse(self, rows_per_label: float) -> None:
        """A young fleet is short of optimiser steps, not of data. So give the live model more."""
        live, base = self._live, self._membership.base
        if (new := live.seen - self._rehearsed) < self._membership.spec.training.batch:
            return
        self._rehearsed = live.seen
        age = max(live.seen, MIN_SAMPLES * base.version if base else 0)
        effort = min(_EFFORT * rows_per_label, _MOST_EFFORT) * (1 - age / _YOUTH)
        if (steps := round(new * effort)) > 0:
            live.rehearse(steps)
