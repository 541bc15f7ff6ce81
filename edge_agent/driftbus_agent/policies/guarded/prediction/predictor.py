"""The models that answer every sample, and their training. A blend of their outputs is served.

1. The clusters' models as last received: the device's own first, or the one that it borrows.
2. The live model, which learns the samples that the drift test has released.
3. The personal model, which learns every sample at once and is never shared. Until the device
   first has a cluster, it is the live model.
4. The shared model of the device's cluster, or of the one that suits it best so far.
5. In regression, that model with a correction from the device's first labels.

Each is judged by what it really predicted, so labels may be late, sparse or absent.
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from driftbus_agent.learning.samples import Sample
from driftbus_agent.policies import Membership, PolicyState
from driftbus_agent.policies.guarded.prediction import first_labels, held_inputs
from driftbus_agent.policies.guarded.prediction.borrowing import TRAINED_VERSION, Borrowing
from driftbus_agent.policies.guarded.prediction.classes import ClassBlend
from driftbus_agent.policies.guarded.prediction.values import ValueBlend
from driftbus_shared import angles
from driftbus_shared.masked_sums import MIN_MEMBERS
from driftbus_shared.model import Array
from driftbus_shared.shared_model import SharedModel
from driftbus_shared.spec import MIN_SAMPLES

LIVE, PERSONAL, FIRST_LABELS, SHARED = -1, -2, -3, -4
"""A cluster's network is known by the cluster's id."""

_EXTRA_STEPS, _MOST_EXTRA_STEPS = 2.0, 16.0
"""Extra training steps for each row while a model is new, and at most for each label."""
_EXTRA_STEPS_UNTIL = 1500
"""The extra steps fall to none by this many labels."""
_LEADER_WEIGHT = 0.9
"""At the first label, the model that is expected to be best gets this weight."""
_FIRST_LABELS_WEIGHT = 0.5
"""What the first labels' model enters with."""
_TELLING_LABELS = 30
"""A new shared model leads, until the device's labels can judge the models. Its weight is halved by
so many that differ from the one before, since a run of one class tells no models apart. In
regression it shares that weight with its correction, by how each does on the first labels."""
_NETWORK_WEIGHT = 0.3
"""Without labels, a trained network gets this weight beside the shared model."""
_DROP_WEIGHT = 0.01
"""Once it learns no more, the first labels' model is dropped when its weight falls to this."""


Memo: TypeAlias = tuple[int, tuple[int, ...], Any, Any]
"""How many labels the device had had, the models' names and outputs, and the blend's details."""


class Predictor:
    def __init__(self, membership: Membership) -> None:
        spec = membership.spec
        without, self._regression = spec.policy.guarded.without, spec.data.task == "regression"
        self.ranking: list[int] = []
        """The clusters by how they suit the device's labels, if those have been reviewed."""
        self._membership, self._batch = membership, spec.training.batch
        self._multiclass, self._circular = spec.data.task == "multiclass", spec.data.circular
        self._shared: SharedModel | None = None
        self._predict_shared: Callable[[Array], Array] | None = None
        self._live = self._personal = membership.live
        self._borrowing, self._inputs = Borrowing(membership), held_inputs.HeldInputs()
        self._first = first_labels.FirstLabels(spec) if self._regression else None
        corrects, circular = "last-label" not in without, self._circular
        self._blend: Any = (
            ValueBlend(corrects, circular) if self._regression else ClassBlend(corrects)
        )
        self._mixes = "mixture" not in without
        self._rows = self._labels = self._labels_before = self._rehearsed = 0
        self._changes, self._last_label = 0, math.nan
        self._seen_before = 0
        """The labels before a restart. They count towards the age of the model that it kept."""
        self._judged = False
        """Whether the models' weights rest on labels."""
        self._newest: Memo | None = None

    def follow(self) -> None:
        """Take up the present models."""
        membership, mixture = self._membership, self._blend.models
        unlabelled = not (self._labels or membership.base)
        if self._borrows:
            self._borrowing.review()
        renewed, newly_shared = self._choose_networks(), self._choose_shared()
        names = self._networks + (SHARED,) * bool(self._shared)
        names += (FIRST_LABELS,) * bool(self._first and self._first.count)
        mixture.choose(names, LIVE if renewed else None)
        membership.borrowed = membership.cache.models.get(names[0]) if unlabelled else None
        if not (self._mixes or membership.borrowed):
            mixture.set_weight(LIVE, 1.0)
        elif not self._judged:
            mixture.set_weight(names[0] if membership.base or unlabelled else LIVE, 1.0)
            if self._shared and self._has_few_labels and not self._shared_left_behind:
                served = membership.base or membership.borrowed
                trained = served is not None and served.version >= TRAINED_VERSION
                mixture.raise_weight(SHARED, 1 - _NETWORK_WEIGHT * trained)
            if FIRST_LABELS in names:
                mixture.raise_weight(FIRST_LABELS, _FIRST_LABELS_WEIGHT)
        elif newly_shared:
            lead = _LEADER_WEIGHT / (1 + self._changes / _TELLING_LABELS)
            belief = self._first.belief if self._first else 1.0
            mixture.raise_weight(SHARED, lead * belief)
            mixture.raise_weight(FIRST_LABELS, lead * (1 - belief))
        self._newest = None

    def predict(self, x: Array) -> tuple[Array, Memo]:
        self._rows += 1
        if self._inputs.active:
            self._inputs.see(x)
        if self._first and self._first.count < first_labels.LABELS:
            self._first.see(x)
        if self._labels < MIN_SAMPLES and self._borrows and self._borrowing.see(x):
            self.follow()
        outputs = self._outputs(x)
        served, details = self._blend.serve(outputs)
        self._newest = memo = self._labels, self._blend.models.names, outputs, details
        return served, memo

    def learn(self, sample: Sample, memo: Any) -> float:
        """Gives the first model's present answer. In a cluster, that model is the cluster's."""
        blend, first = self._blend, self._first
        fresh = memo is not None and memo is self._newest
        if self._inputs.active:
            fresh &= not self._inputs.learn(sample.x, max(self._labels - memo[0], 0) if memo else 0)
        now = memo[2] if fresh else self._outputs(sample.x)
        labels, names, then, details = memo or (self._labels, blend.models.names, now, None)
        given, self._newest = self._first_answer(now), None
        if self._personal is not self._live:
            self._personal.add(sample)
        if self._regression and blend.is_lone_outlier(sample.y):
            return given
        weights, delay = blend.models.weights, self._labels - labels
        blend.learn(sample.y, names, then, details, now, delay if delay > 0 else 0)
        self._labels += 1
        self._changes, self._last_label = self._changes + (sample.y != self._last_label), sample.y
        if not self._mixes:
            blend.models.weights = weights
        if first:
            first.learn(sample.x, sample.y)
        if self._labels == self._labels_before + 1:
            self._take_first_label()
        elif (
            first
            and first.count > first_labels.LABELS
            and blend.models.weight(FIRST_LABELS) < _DROP_WEIGHT
        ):
            self._first = None
            self.follow()
        return given

    def rehearse(self) -> None:
        """A new fleet is short of optimiser steps, not of data. So give the live model more."""
        live = self._live
        if live.seen >= _EXTRA_STEPS_UNTIL or (new := live.seen - self._rehearsed) < self._batch:
            return
        self._rehearsed, base = live.seen, self._membership.base
        rows_per_label = self._rows / max(self._labels - self._labels_before, 1)
        age = max(live.seen + self._seen_before, MIN_SAMPLES * base.version if base else 0)
        each = min(_EXTRA_STEPS * rows_per_label, _MOST_EXTRA_STEPS)
        if (steps := round(new * (each * (1 - age / _EXTRA_STEPS_UNTIL)))) > 0:
            live.rehearse(steps)

    def state(self) -> PolicyState:
        state, models = {"labels": (self._labels,), **self._blend.state()}, self._blend.models
        if self._judged:
            state |= {"blend_models": models.names, "blend_weights": tuple(models.weights)}
        return state

    def resume(self, state: PolicyState) -> None:
        """The first labels come back from those that are kept for the shared model."""
        self._labels = self._labels_before = int(state.get("labels", (0,))[0])
        self._changes = self._seen_before = self._labels
        self._blend.resume(state)
        if "blend_weights" in state:
            self._judged, models = True, self._blend.models
            models.names = tuple(map(int, state["blend_models"]))
            models.weights = list(state["blend_weights"])
        if not self._has_few_labels:
            self._first = None
        elif self._first:
            table = self._membership.labels.table(first_labels.LABELS)
            whole = table[~np.isnan(table).any(axis=1)]
            rows = [row for row in whole if not self._blend.is_lone_outlier(row[-1])]
            self._first.resume([row[:-1] for row in rows], [float(row[-1]) for row in rows])

    @property
    def _borrows(self) -> bool:
        """Whether the device has too few labels to choose a cluster by."""
        return self._labels < MIN_SAMPLES and not self._membership.base

    @property
    def _has_few_labels(self) -> bool:
        """Otherwise a restarted device has trained its networks, and leads with those."""
        return self._labels < first_labels.LABELS

    @property
    def _shared_left_behind(self) -> bool:
        """Whether the borrowed cluster has too few members to renew its shared model, and its
        network has been trained anew since."""
        served = self._membership.borrowed
        if not served or served.members >= MIN_MEMBERS:
            return False
        shared = self._membership.cache.shared.get(served.cluster)
        return shared is not None and served.version >= shared.version + TRAINED_VERSION

    def _choose_shared(self) -> bool:
        """Says whether it is another one than before."""
        membership = self._membership
        if not membership.spec.has_shared_models:
            return False
        live = membership.cache.clusters if membership.spec.has_clusters else ()
        liked = (membership.cluster, *self.ranking, self._borrowing.cluster, *live)
        membership.labels.guest_of = cluster = next((c for c in liked if c in live), None) or 0
        shared = membership.shared_model(cluster)
        if shared is self._shared:
            return False
        self._shared, self._predict_shared = shared, shared.predictor() if shared else None
        if self._first:
            self._first.correct(self._predict_shared)
        return shared is not None

    def _choose_networks(self) -> bool:
        """Says whether the live model is a new challenger.

        The personal model starts over from a challenger or a cluster's model that has more weight.
        """
        membership, base = self._membership, self._membership.base
        weight = self._blend.models.weight
        personal_weight = weight(PERSONAL)
        if renewed := membership.live is not self._live:
            if base and self._live.free and weight(LIVE) > personal_weight:
                self._personal = self._live
            self._live, self._rehearsed, self._seen_before = membership.live, 0, 0
            if not self._personal.seen:
                self._personal = self._live
        if base:
            self._live.remember(membership.spec.policy.guarded.memory)
            if self._personal is self._live:
                self._personal = self._live.fork()
            elif weight(base.cluster) > personal_weight:
                self._personal.load(base.model)
            self._personal.shared = False
        models = membership.cache.models
        first = base or models.get(self._borrowing.cluster or 0)
        versions = [first] if first else []
        versions += [models[c] for c in membership.watched if not first or c != first.cluster]
        self._networks = (*(version.cluster for version in versions), LIVE, PERSONAL)
        self._panel = membership.backend.panel(
            [version.model for version in versions], [self._live.learner, self._personal.learner]
        )
        return renewed and not base

    def _outputs(self, x: Array) -> Any:
        """Each model's row of probabilities, or else one number for each: a value, or the second
        class's probability."""
        outputs = self._panel.predict(x)
        shared = self._predict_shared(x) if self._predict_shared else None
        if self._inputs.active and (held := self._inputs.held(x)) is not x:
            outputs = held_inputs.safer(outputs, self._panel.predict(held), shared)
        if self._multiclass:
            return outputs if shared is None else np.concatenate([outputs, shared[None]])
        values = outputs.ravel().tolist()
        if shared is not None:
            values += shared.tolist()
        if self._first and self._first.count:
            first = self._first.predict(x).tolist()
            if shared is not None:
                for at, value in enumerate(values[-len(first) :]):
                    first[at] += self._first.share * value
            values += first
        return list(map(angles.direction, values[::2], values[1::2])) if self._circular else values

    def _first_answer(self, outputs: Any) -> float:
        if self._multiclass:
            return float(outputs[0].argmax())
        return float(outputs[0] if self._regression else outputs[0] > 0.5)

    def _take_first_label(self) -> None:
        """Lead with the shared model and its correction. Without one, lead with the cluster's
        network if it has had enough rounds, else with the device's own model. Weights that have
        outlived a restart stay."""
        membership, mixture = self._membership, self._blend.models
        served = membership.base or membership.borrowed
        resumed, self._judged = self._judged, True
        self.follow()
        if resumed:
            return
        if self._shared and self._mixes and self._has_few_labels:
            mixture.set_weight(SHARED, _LEADER_WEIGHT)
            if self._first:
                mixture.raise_weight(FIRST_LABELS, _FIRST_LABELS_WEIGHT)
            return
        if served and (served.version >= TRAINED_VERSION or not self._first):
            leader = served.cluster
        else:
            leader = FIRST_LABELS if self._first else LIVE
        if self._mixes and leader in mixture.names:
            mixture.set_weight(leader, _LEADER_WEIGHT)
            if leader == FIRST_LABELS:
                mixture.raise_weight(leader, _FIRST_LABELS_WEIGHT)
