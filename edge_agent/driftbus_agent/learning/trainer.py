"""A model in training on a stream: batches, replay, and scaling that follows the samples."""

import numpy as np

from driftbus_agent.learning.learners import Backend
from driftbus_agent.learning.samples import Sample
from driftbus_shared import privacy, scaling
from driftbus_shared.medians import median
from driftbus_shared.model import Array, Model, Weights
from driftbus_shared.spec import MIN_SAMPLES, FleetSpec, Scaling
from driftbus_shared.sums import Sums

_DRAWS = 64
_RESCALE_EVERY = 64
_MOST_STEPS = 2000
"""Of a retraining, during which the device answers nothing."""
_HORIZON = 50_000
"""The past weighs as at most this many samples, so that the scaling follows a slow change."""


class Trainer:
    """Trains one model, and remembers the last `training.memory` samples for replay.

    A trainer that is `free` keeps its model's scaling in step with its own samples. One that works
    on a cluster's model does not, since that scaling belongs to the version.

    A failed sensor costs one column. Its stand-in lets the other inputs be learned, but it is left
    out of the scaling, and what it did to its own first-layer weights is taken back.

    A model that is `shared` may leave the device, so a target that has stood still through all the
    remembered samples is rounded before it is learned. If it has had its `own_scaling`, only a
    `retrained` copy may leave: a conversion would keep that scaling in the weights.
    """

    def __init__(
        self, spec: FleetSpec, backend: Backend, rng: np.random.Generator, model: Model
    ) -> None:
        self.learner = backend.learner(model)
        self.seen = 0
        self.free = self.own_scaling = False
        self._start: Model | None = None
        """The model as it was set free, if that was under no scaling of its own."""
        self._steps = 0
        """Since then."""
        self._initial: Weights | None = None
        """The random weights that it began with, if it did."""
        self.shared = spec.has_clusters
        self._still_label: float | None = None
        self._labels_checked = -_RESCALE_EVERY
        self._unread: list[int] = []
        self._failed: tuple[int, ...] = ()
        self._before_failure = model
        self._last_failed: dict[int, int] = {}
        """For each input, how many samples had been seen when it last held a stand-in."""
        self._spec, self._columns = spec, scaling.columns(spec)
        self._regression = spec.data.task == "regression"
        self._backend = backend
        self._rng = rng
        self._batch = spec.training.batch
        self._replay = spec.training.batch * spec.training.replay
        self._allot(max(spec.training.memory, self._batch))
        self._trained = 0
        self._measured = 0
        self._moments: Sums | None = None
        self.scaling = model.scaling
        self._untrained = False

    @classmethod
    def fresh(
        cls, spec: FleetSpec, backend: Backend, rng: np.random.Generator, like: Scaling | None
    ) -> "Trainer":
        """A free trainer with random weights. `like` is a first guess at the scaling."""
        start = like or scaling.starting_scaling(spec)
        trainer = cls(
            spec, backend, rng, Model(weights=backend.initial_weights(rng), scaling=start)
        )
        trainer._untrained = trainer.own_scaling = True
        trainer._initial = trainer.learner.model().weights
        trainer.set_free(trust=0 if like is None else 1000)
        return trainer

    def fork(self) -> "Trainer":
        """A free trainer that starts from this one's model, with an empty memory."""
        twin = Trainer(self._spec, self._backend, self._rng, self.learner.model())
        twin._untrained, twin.own_scaling = self._untrained and not self.seen, self.own_scaling
        twin.set_free(trust=0 if twin._untrained and not self._moments else 1000)
        return twin

    def set_free(self, trust: int = 1000) -> None:
        """From here on, scale by the samples. The present scaling weighs as `trust` of them."""
        self.free = self._spec.model.scaling == "auto" and (self._untrained or self._spec.rescales)
        self._moments = scaling.moments_of(self._spec, self.scaling, trust) if trust else None
        self._measured = self.seen
        if not self.own_scaling:
            self._start, self._steps = self.learner.model(), 0

    def retrained(self, under: Scaling, count: int, start: Model | None = None) -> "Trainer":
        """A trainer that has learned the `count` newest samples again, for as many steps."""
        if start := start or self._start:
            model = scaling.rescale(start, under)
        else:
            weights = self._initial or self._backend.initial_weights(self._rng)
            model = Model(weights=weights, scaling=under)
        twin = Trainer(self._spec, self._backend, self._rng, model)
        twin.remember(self.capacity)
        twin._unread = self._unread
        failed = tuple(at for at, seen in self._last_failed.items() if seen > self.seen - count)
        for x, y in zip(*self.recent(count), strict=True):
            twin.add(Sample(0, x, y, failed))
        twin.flush()
        twin.rehearse(max(min(self._steps, _MOST_STEPS) - twin._steps, 0))
        return twin

    def load(self, model: Model) -> None:
        self.learner.load(model)
        self.scaling, self._before_failure = model.scaling, model
        self._stand_in(slice(self._stored))

    def lacks(self, unread: list[int], x: Array) -> None:
        """The device has never had a reading for these inputs, up to its newest sample `x`.

        They are kept at the model's mean, so they teach nothing. An input's first reading then
        stands in for those that were lacking, since until then its size may not have been known.
        """
        if unread != self._unread:
            begun = [at for at in self._unread if at not in unread]
            self._x[: self._stored, begun], self._unread = x[begun], unread

    def _measure(self, count: int) -> Sums:
        """Of the `recent` samples."""
        failed = [at for at, seen in self._last_failed.items() if seen > self.seen - count]
        return scaling.measure_columns(self._columns, *self.recent(count), self._unread + failed)

    def remember(self, count: int) -> None:
        """From here on, keep at least `count` samples for replay."""
        if count > self.capacity:
            x, y = self.recent(self.capacity)
            self._allot(count)
            self._x[: len(y)], self._y[: len(y)], self._stored = x, y, len(y)

    def add(self, sample: Sample) -> None:
        if sample.failed != self._failed:
            self._unlearn_failed()
            self._failed, self._before_failure = sample.failed, self.learner.model()
        slot = self._stored % self.capacity
        self._x[slot] = sample.x
        self._y[slot] = sample.y
        if self._unread:
            self._stand_in(slot)
        self._stored += 1
        self.seen = seen = self.seen + 1
        if sample.failed:
            self._last_failed |= dict.fromkeys(sample.failed, seen)
        if seen - self._trained >= self._batch:
            self._step()

    def flush(self) -> None:
        """Bring the model up to date with all samples, so that it can be shared."""
        self._step()
        self._unlearn_failed()

    def _unlearn_failed(self) -> None:
        if self._failed and not self._spec.model.tensors:  # A custom module's layers are unknown.
            model, rows = self.learner.model(), list(self._failed)
            first = model.weights["w0"].copy()
            first[rows] = self._before_failure.weights["w0"][rows]
            self.learner.load(Model(weights={**model.weights, "w0": first}, scaling=model.scaling))

    def _step(self) -> None:
        if new := self.seen - self._trained:
            if self.free:
                self._follow_scale()
            if self.shared and self._regression:
                self._check_labels()
            self._train_batch(new)
            self._trained, self._steps = self.seen, self._steps + 1

    def rehearse(self, steps: int = 1) -> None:
        """Extra steps, on remembered samples alone."""
        if self._trained:
            held = min(self._stored, self.capacity)
            self._steps += steps
            rows = (self._rng.random((steps, self._batch + self._replay)) * held).astype(np.intp)
            for x, y in zip(self._x.take(rows, 0), self._labels(rows), strict=True):
                self.learner.step(x, y)

    def recent(self, count: int) -> tuple[Array, Array]:
        """Up to `count` of the newest samples, oldest first."""
        rows = self._newest(min(count, self._stored, self.capacity))
        return self._x.take(rows, axis=0), self._y.take(rows)

    def _allot(self, capacity: int) -> None:
        self.capacity, self._stored = capacity, 0
        self._x: Array = np.empty((capacity, self._spec.data.inputs))
        self._y: Array = np.empty(capacity)
        self._slots = np.tile(np.arange(capacity), 2)
        self._draws: list[Array] = []

    def _stand_in(self, rows: int | slice) -> None:
        if self._unread:
            self._x[rows, self._unread] = np.take(self.scaling.mean, self._unread)

    def _newest(self, count: int) -> Array:
        end = self._stored % self.capacity + self.capacity
        return self._slots[end - count : end]

    def _train_batch(self, new: int) -> None:
        if not self._replay:
            rows = self._newest(new)
        else:
            if not self._draws:
                shape = (_DRAWS, self._batch + self._replay)
                self._draws = list(self._rng.integers(self.capacity, size=shape))
            rows = self._draws.pop()
            if self._stored < self.capacity:
                rows %= self._stored
            rows[:new] = self._newest(new)
        self.learner.step(self._x.take(rows, 0), self._labels(rows))

    def _check_labels(self) -> None:
        if self._still_label is not None or self.seen - self._labels_checked >= _RESCALE_EVERY:
            labels, self._labels_checked = self._y[: self._stored], self.seen
            self._still_label = median(labels) if privacy.labels_still(labels) else None

    def _labels(self, rows: Array) -> Array:
        if self._still_label is None or not self.shared:
            return self._y.take(rows)
        return privacy.round_still_labels(self._y.take(rows), self._still_label, self.scaling)

    def _follow_scale(self) -> None:
        """Fewer than `MIN_SAMPLES` cannot show that a value is wild, so their sums are not kept."""
        new = self.seen - self._measured
        if new < _RESCALE_EVERY and new < self.capacity and self._moments is not None:
            return
        latest = self._measure(new)
        moments = (self._moments + latest).at_most(_HORIZON) if self._moments else latest
        if new >= MIN_SAMPLES:
            self._moments, self._measured = moments, self.seen
        scaling_for = privacy.blurred_scaling if self.shared else scaling.scaling_for
        wanted = scaling_for(self._spec, moments)
        if not scaling.outdated(self.scaling, wanted):
            return
        self._unlearn_failed()
        model, self.own_scaling = self.learner.model(), True
        if self._spec.rescales and not (self._untrained and not self._moments):
            self.load(scaling.rescale(model, wanted))
        else:  # Nearly random weights have nothing to preserve, and suit standardised inputs.
            self.load(Model(weights=model.weights, scaling=wanted))
